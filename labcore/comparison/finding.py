"""How some runs stand, in one sentence, while they train and afterwards."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from labcore.comparison.labels import naming_of, shown_names, some_of, told_apart
from labcore.config.dotted import table_of
from labcore.store.derived.health import GAP
from labcore.store.derived.scores import summarise
from labcore.store.run import RunFolder
from labcore.store.schema.events import Probe, TaskEnd
from labcore.store.schema.run import Status


@dataclass(frozen=True)
class _Standing:
    """A run at the end of a task."""

    name: str
    accuracy: float
    forgetting: float | None
    top_eigenvalue: float | None
    probed: str
    """The model, samples and parameters. Eigenvalues compare only where this is the same."""


def finding(runs: Sequence[RunFolder]) -> str:
    """Compares the healthy runs at the end of the last task that all of them have learnt."""
    names = dict(zip(runs, told_apart(shown_names(runs)), strict=True))
    healthy = [run for run in runs if _is_healthy(run)]
    if not healthy:
        return "Training went wrong. Click a run below for the cause and the setting to change."
    matrices = {run: rows for run in healthy if (rows := run.state().results.accuracy_matrix)}
    if not matrices:
        probed = [f"{said} for {names[run]}" for run in healthy if (said := _latest_top(run))]
        return f"λmax is {some_of(probed, 3, ', ')}." if probed else "No task has been scored yet."
    if len({_data_of(run) for run in matrices}) > 1:
        return "These runs learn from different data, so their numbers do not compare."

    task = min(map(len, matrices.values()))
    standings = [_standing(run, names[run], rows[:task]) for run, rows in matrices.items()]
    said = _alone(standings[0], task) if len(standings) == 1 else _compared(standings)
    counted = f" ({len(standings)} of {len(runs)} runs count)" if len(standings) < len(runs) else ""
    return f"After task {task}{counted}, {said}."


def _data_of(run: RunFolder) -> str:
    """With the keys that are newer than the run, such as the class order's seed."""
    keys = sorted(table_of(naming_of(run).config, "data").items())
    return repr((keys, run.manifest.data_fingerprint))


def _is_healthy(run: RunFolder) -> bool:
    """A wrecked network may be flat and forget nothing, which must not be praised."""
    ended_well = run.status not in (Status.DIVERGED, Status.FAILED)
    return ended_well and all(text.startswith(GAP) for text in run.warnings())


def _latest_top(run: RunFolder) -> str:
    """What can be said of a run without accuracies, such as a tracked regression."""
    probes = run.history().events(Probe)
    if probes and probes[-1].converged and (top := probes[-1].eigenvalues[0]) is not None:
        return f"{_digits(top)} at step {probes[-1].step:,}"
    return ""


def _standing(run: RunFolder, name: str, matrix: list[list[float]]) -> _Standing:
    scores = summarise(matrix, [task.test_size for task in run.manifest.tasks])
    assert scores.last_accuracy is not None
    history = run.history()
    ends = {end.step for end in history.events(TaskEnd) if end.task == len(matrix)}
    probe = next((p for p in history.events(Probe)[::-1] if p.step in ends and p.converged), None)
    top = probe.eigenvalues[0] if probe else None
    sizes = probe and (probe.measured_on.samples, probe.measured_on.parameters)
    return _Standing(
        name,
        scores.last_accuracy,
        scores.forgetting,
        top if top is not None and math.isfinite(top) else None,
        repr((run.config["model"], sizes)),
    )


def _alone(run: _Standing, task: int) -> str:
    said = f"{run.name} is {run.accuracy:.1f}% accurate"
    if run.forgetting is not None:
        verb = "lost" if run.forgetting >= 0 else "gained"
        which = "the average" if task > 2 else "an"
        said += f" and has {verb} {abs(run.forgetting):.1f} points on {which} old task"
    return (
        said if run.top_eigenvalue is None else f"{said}, with λmax {_digits(run.top_eigenvalue)}"
    )


def _compared(runs: list[_Standing]) -> str:
    worst, *_, best = sorted(runs, key=lambda run: run.accuracy)
    low, high = f"{worst.accuracy:.1f}%", f"{best.accuracy:.1f}%"
    # One seed cannot rank accuracies, so this gives their range and praises nobody.
    accuracy = (
        f"accuracy is {low} in each run"
        if low == high
        else f"accuracy runs from {low} ({worst.name}) to {high} ({best.name})"
    )
    tops = sorted((run.top_eigenvalue, run.name) for run in runs if run.top_eigenvalue is not None)
    if len(tops) < len(runs) or len({run.probed for run in runs}) > 1:
        return accuracy
    (least, flattest), *_, (most, sharpest) = tops
    if _digits(least) == _digits(most):
        return f"λmax is {_digits(least)} and {accuracy}"
    return (
        f"{flattest} is flattest (λmax {_digits(least)}, against {_digits(most)} for {sharpest}), "
        f"and {accuracy}"
    )


def _digits(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e6 else f"{value:.3g}"
