"""What a figure declares: its function, and what it needs of the runs."""

from collections.abc import Callable
from dataclasses import dataclass

from labcore.figures.description import Figure
from labcore.figures.plotted_run import PlottedRun

Draw = Callable[..., Figure]
"""Gets the runs; and its options too, if the figure is declared with `settings`."""


@dataclass(frozen=True)
class Recipe:
    """What the registry holds for a figure."""

    draw: Draw
    analysis: str = ""
    """The kind of record that it draws; empty for a figure of training."""
    applies: Callable[[PlottedRun], bool] = lambda run: True
    fewest: int = 1
    """How many of the runs it must apply to."""
    needs: str = ""
    hint: str = ""
    command: str = ""
    """The command and flags that make its analysis, such as `hessian --density`."""
    variant_of: str = ""
    """A figure whose name also draws this one, if this one's analysis is the newer."""
    grouped: bool = False
    """Whether it gets groups of seeds in place of runs."""


def of_training(
    applies: Callable[[PlottedRun], bool], *, needs: str, hint: str, fewest: int = 1
) -> Callable[[Draw], Recipe]:
    """The function gets the runs for which `applies` holds. `needs` and `hint` explain if none."""
    return lambda draw: Recipe(draw, applies=applies, fewest=fewest, needs=needs, hint=hint)


def of_analysis(kind: str, command: str = "", variant_of: str = "") -> Callable[[Draw], Recipe]:
    """The function gets an `AnalysedRun` for each run, with a record of this kind."""
    return lambda draw: Recipe(draw, analysis=kind, command=command or kind, variant_of=variant_of)


def of_groups(draw: Draw) -> Recipe:
    """The function gets the runs grouped by what differs, and its options. It is never live."""
    return Recipe(draw, applies=lambda run: False, grouped=True)
