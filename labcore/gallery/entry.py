"""An entry of the gallery: a sweep file, with its words and its figures under `[about]`."""

from functools import cache, cached_property
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, model_validator

from labcore import registry
from labcore.config.experiment import Experiment
from labcore.config.sweep_files import SweepOptions, expand
from labcore.config.toml import read_toml
from labcore.errors import UserError, unknown
from labcore.paths import ASSETS
from labcore.store.schema.base import Table


class Part(BaseModel):
    """One registered figure, or a toy's, and the panels that are taken from it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    figure: str = ""
    toy: str = ""
    options: Table = {}
    analysis: Table = {}
    """The keys of the analysis that the figure draws."""
    set: Table = {}
    """A further layer of the entry's sweep, which gives this part's runs."""
    panels: tuple[PositiveInt, ...] = ()
    """Empty: all of them."""
    title: str = ""
    linear: bool = False
    share_y: bool = False

    @model_validator(mode="after")
    def _draws_one_thing(self) -> Self:
        if bool(self.figure) == bool(self.toy):
            raise ValueError("a part needs either 'figure' or 'toy'")
        return self

    @property
    def kind(self) -> str:
        """The analysis that it draws; empty if there is none."""
        return registry.get("figure", self.figure).target.analysis if self.figure else ""


class Entry(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    """Ends in the figure's number in the paper, as in `cold-5`."""
    source: str
    title: str
    draws: str
    scale: str
    """How it departs from the paper. It gives no result: the figures compute their findings."""
    parts: tuple[Part, ...] = Field(min_length=1)
    columns: PositiveInt
    downward: bool = False
    height: PositiveInt = 240
    """Of a panel, in pixels."""
    labels: dict[str, str] = {}
    """New wording for legend entries and axis labels, by their old wording."""
    layers: tuple[Table, ...]
    """Its protocol's sweep, and then its own."""

    @property
    def place(self) -> str:
        return f"Figure {self.name.rpartition('-')[2]}"

    @property
    def heading(self) -> str:
        return f"After {self.source}'s {self.place}: {self.title}"

    @property
    def options(self) -> SweepOptions:
        return SweepOptions(name=f"Gallery: {self.source}, {self.place}")

    @cached_property
    def part_experiments(self) -> list[list[Experiment]]:
        return [expand(*self.layers, part.set) if part.figure else [] for part in self.parts]

    @cached_property
    def experiments(self) -> dict[str, Experiment]:
        """Those of all its parts, each once, by their JSON."""
        return {each.model_dump_json(): each for own in self.part_experiments for each in own}


def read_entry(path: Path) -> Entry:
    """It starts from the keys and words of its `about.protocol`, a file in `protocols`."""
    layers = [read_toml(path)]
    if protocol := layers[0].get("about", {}).pop("protocol", ""):
        layers.insert(0, read_toml(path.parent / "protocols" / f"{protocol}.toml"))
    about = {key: value for layer in layers for key, value in layer.pop("about", {}).items()}
    try:
        return Entry.model_validate(about | {"name": path.stem, "layers": layers})
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, ["about", *first["loc"]]))
        raise UserError(f"{path} is not a valid entry. Correct {key}: {first['msg']}.") from None


@cache
def entries() -> dict[str, Entry]:
    return {path.stem: read_entry(path) for path in sorted((ASSETS / "gallery").glob("*.toml"))}


def entry_named(name: str) -> Entry:
    if name not in entries():
        raise unknown("gallery entry", name, entries())
    return entries()[name]
