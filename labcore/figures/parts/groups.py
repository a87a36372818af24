"""Pieces that the figures of groups of seeds share."""

from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np
from pydantic import field_validator

from labcore.comparison.cautions import pooling_notes, troubles, unlike_conditions
from labcore.comparison.differences import number_text
from labcore.comparison.groups import Group
from labcore.comparison.labels import naming_of, told_apart
from labcore.comparison.metrics import METRICS
from labcore.comparison.statistics import Estimate, Seed
from labcore.comparison.sweeps import is_number
from labcore.comparison.tables import require_split
from labcore.errors import UserError
from labcore.figures.palette import DASHES, LONGEST_LABEL, RUN_COLOURS, shorten
from labcore.figures.parts.notes import count_range
from labcore.figures.plotted_run import Details, Look, numbers
from labcore.figures.scales import Array
from labcore.settings import Choice, setting


class GroupOptions(Choice):
    cautions: bool = setting(
        True,
        "Note runs' warnings, which runs are left out, and what else differs between the groups.",
        label="Cautions",
    )
    over: list[str] = setting(
        [],
        "Keys to pool and pair over as well as the seed, such as data.order_seed.",
        label="Pool over",
        max_length=20,
    )

    @field_validator("over", mode="before")
    @classmethod
    def _one_key_needs_no_list(cls, given: object) -> object:
        return [given] if isinstance(given, str) else given


class SplitOptions(GroupOptions):
    split: Literal["test", "validation"] = setting("test", "The samples that are scored.")


def numbered_look(index: int, label: str, colours: Sequence[str] = RUN_COLOURS) -> Look:
    """The look of a line that is no single run's. Once colours repeat, the dash changes."""
    repeats, place = divmod(index, len(colours))
    return Look(run=None, label=label, colour=colours[place], dash=DASHES[repeats % len(DASHES)])


def looks(groups: Sequence[Group]) -> dict[Group, Look]:
    """Each group's legend entry, colour and dash. Once colours repeat, labels are numbered."""
    labels = told_apart([shorten(group.label, LONGEST_LABEL) for group in groups])
    numbered = len(groups) > len(RUN_COLOURS)
    return {
        group: numbered_look(index, f"{index + 1}: {label}" if numbered else label)
        for index, (group, label) in enumerate(zip(groups, labels, strict=True))
    }


def require_results(groups: Sequence[Group], split: str = "test") -> None:
    if not any(group.finished for group in groups):
        raise UserError("This figure compares finished runs, and none of these has finished yet.")
    require_split(groups, split)


def group_notes(groups: Sequence[Group], options: GroupOptions, *own: str) -> tuple[str, ...]:
    unlike = unlike_conditions(groups) if options.cautions else ()
    return (*filter(None, own), *pooling_notes(groups), *unlike)


def group_cautions(
    groups: Sequence[Group], options: GroupOptions, missing: int = 0
) -> tuple[str, ...]:
    return tuple(troubles(groups, missing)) if options.cautions else ()


def means(estimates: Sequence[Estimate | None]) -> Array:
    return numbers([each and each.mean for each in estimates])


def means_finding(groups: Sequence[Group], key: str, subject: str, split: str = "test") -> str:
    """A sentence with the least and the greatest of the groups' means, if they differ."""
    fair = (group for group in groups if not group.is_flattered(key))
    found = sorted((each.mean, g.label) for g in fair if (each := g.estimate(key, split)))
    if not found or found[0][0] == found[-1][0]:
        return ""
    ends = (found[0], found[-1])
    low, high = (f"{number_text(mean, METRICS[key])} ({label})" for mean, label in ends)
    return f"{subject} from {low} to {high}."


def errors(estimates: Sequence[Estimate | None]) -> Array | None:
    halves = [each.half_width if each else None for each in estimates]
    return numbers(halves) if any(halves) else None


def seed_columns(group: Group, seeds: Collection[Seed]) -> Details:
    """The CSV columns that tell these runs of a group apart: the seed, and each pooled key."""
    runs = dict(zip(group.outcomes, group.runs, strict=True))
    configs = [naming_of(runs[seed]).config for seed in seeds]
    pooled = {key: value_column([own.get(key) for own in configs]) for key in group.over}
    return {"seed": numbers(list(seeds)), **pooled}


def value_column(values: Sequence[object]) -> np.ndarray:
    """A key's values as a CSV column."""
    return np.array(values if all(map(is_number, values)) else [str(value) for value in values])


def seed_counts(estimates: Sequence[Estimate | None], intervals: bool = True) -> str:
    counts = {each.count for each in estimates if each}
    if counts <= {1}:
        return "One seed, which has no interval."
    return f"Means of {count_range(counts)} seeds{', with 95% t intervals' * intervals}."


def spans_decades(values: Sequence[float]) -> bool:
    return bool(values) and 0 < 10 * min(values) <= max(values) * (1 + 1e-9)
