"""What a page needs to know of a toy."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from labcore.figures.description import Figure
from labcore.settings import Settings, validate


@dataclass(frozen=True)
class Toy:
    name: str
    label: str
    description: str
    about: str
    """The problem and its equations, in Markdown."""
    settings: type[Settings]
    stops: Mapping[str, Sequence[float]]
    """The keys that have a slider, with its positions."""
    draw: Callable[[Any], Figure]
    """Gets an instance of `settings`."""
    clicked: tuple[str, ...] = ()
    """The keys that a click on the chart sets to its x and y."""

    def figure(self, values: Mapping[str, Any]) -> Figure:
        return self.draw(validate(self.settings, values))
