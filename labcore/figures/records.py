"""Which of the runs' stored analyses a figure draws."""

from collections.abc import Callable, Sequence

from labcore import registry
from labcore.errors import UserError
from labcore.figures.recipe import Recipe
from labcore.store.run import FROM_PYTHON, RunFolder
from labcore.store.schema.analyses import AnalysisRecord

Records = Sequence[AnalysisRecord | None]
"""One for each run. A run that has None is left out, and the figure says so."""
NO_RECORD = "none"
"""Among keys, it leaves out the runs that were not measured like the records named."""
# What the runs' records should have in common, from the most to the least.
_LIKENESSES: tuple[Callable[[AnalysisRecord], object], ...] = (
    lambda record: record.request,
    lambda record: (record.request.get("adaptive"), record.request.get("task")),
    lambda record: record.request.get("adaptive"),
    lambda record: None,
)


def find_records(name: str, runs: Sequence[RunFolder], keys: Sequence[str] = ()) -> Records:
    """Each run's record among `keys`, or else the one that is most like the other runs'.

    It is empty for a figure of training.
    """
    recipe: Recipe = registry.get("figure", name).target
    stored = [run.analyses.records(recipe.analysis) if recipe.analysis else [] for run in runs]
    known = {NO_RECORD, *(record.key for own in stored for record in own)}
    if unknown := [key for key in keys if key not in known]:
        raise UserError(
            f"These runs have no record '{unknown[0]}' that the figure '{name}' draws. Leave it "
            "out to draw the newest that they share."
        )
    if not recipe.analysis:
        return []
    lacking = [run for run, own in zip(runs, stored, strict=True) if not own]
    if lacking and (NO_RECORD not in keys or not any(stored)):
        raise _not_measured(lacking[0], recipe)

    # Runs with the same weights have the same keys, so a key's own place comes first.
    named = [
        next((r for key in (*keys[place : place + 1], *keys) for r in own if r.key == key), None)
        for place, own in enumerate(stored)
    ]
    first = next(filter(None, named), None)
    model = first or _newest_shared([own for own in stored if own])
    likenesses = _LIKENESSES[:1] if first and NO_RECORD in keys else _LIKENESSES

    def most_alike(own: list[AnalysisRecord]) -> AnalysisRecord | None:
        alike = ([record for record in own if of(record) == of(model)] for of in likenesses)
        return next((max(found, key=_preference) for found in alike if found), None)

    return [record or most_alike(own) for record, own in zip(named, stored, strict=True)]


def keys_of(records: Records) -> list[str]:
    """The keys from which `find_records` finds these again."""
    return [record.key if record else NO_RECORD for record in records]


def _newest_shared(stored: list[list[AnalysisRecord]]) -> AnalysisRecord:
    """The newest record whose like every run has. Previews count only if a run has no other."""
    usable = [[record for record in own if record.complete] or own for own in stored]
    every = [record for own in usable for record in own]
    shared = (
        [record for record in every if all(of(record) in map(of, own) for own in usable)]
        for of in _LIKENESSES
    )
    return max(next(filter(None, shared)), key=_preference)


def _preference(record: AnalysisRecord) -> tuple[bool, float]:
    return record.complete, record.time


def _not_measured(run: RunFolder, recipe: Recipe) -> UserError:
    command, _, flags = recipe.command.partition(" ")
    hint = f"Make one with '{f'flatlab {command} {run.id} {flags}'.strip()}'."
    if run.manifest.tracked:
        hint = f"{FROM_PYTHON}\n{run.lines_to_measure(recipe.analysis)}"
    return UserError(f"Run {run.id} has no stored {recipe.analysis} analysis. {hint}")
