"""What a fork may change at a checkpoint, and the experiment that results."""

from collections.abc import Mapping
from typing import Any

from labcore import registry
from labcore.config.dotted import Flat, flatten
from labcore.config.experiment import Experiment, parse_experiment
from labcore.config.sweep_files import nest
from labcore.errors import UserError
from labcore.store.forks import ForkPoint
from labcore.store.schema.run import Changes

_SWITCHABLE = ("step", "optimizer")
# These place a task's samples in its steps.
_FIXED_IN_TASK = ("seed", "train.batch_size", "train.epochs", "train.first_epochs")
_OF_WHOLE_TASKS = ("probe.stability", "probe.stability_samples")
_OF_FIRST_TASK = (
    "train.first_epochs",
    "optimizer.first_milestones",
    "optimizer.first_weight_decay",
)


def why_fixed(key: str, experiment: Experiment, point: ForkPoint) -> str | None:
    """Why a fork at `point` cannot change `key`, and what to do instead."""
    method = experiment.declaration("method").target
    table, _, name = key.partition(".")

    def among(keys: tuple[str, ...]) -> bool:
        return table == "method" and name in keys

    if table in ("data", "model") or among(("name", *method.built_from)):
        return (
            f"A fork cannot change {key}, since the checkpoint's weights and state were made for "
            "it. Train a new run instead."
        )
    if point.task and among(method.fixed_in_run):
        return (
            f"{key} shapes what the method has kept so far, so it cannot change {point.words}. "
            "Fork from task 0, the initialisation."
        )
    if key in _OF_FIRST_TASK and point.task - point.within_task >= 1:
        return f"{key} applies to task 1, which is over {point.words}. Fork from task 0."
    if point.within_task and (key in _FIXED_IN_TASK or among(method.fixed_in_task)):
        return (
            f"{key} cannot change within a task, whose steps are laid out by it. Fork from task "
            f"{point.task - 1}, the checkpoint before task {point.task} began."
        )
    if point.within_task and key in _OF_WHOLE_TASKS:
        return (
            f"{key} cannot change within a task, since the gap opens at its start. Fork from task "
            f"{point.task - 1} or an earlier one."
        )
    return None


def switched(flat: Flat, kind: str, name: Any) -> Flat:
    """With another step or optimizer, which takes over the keys that it shares with the old one.

    A key whose default differs between the two, as the learning rates of SGD and Adam do, is on
    another scale, so it is left to the new default.
    """
    old, new = (
        registry.get(kind, each).settings.model_fields for each in (flat[f"{kind}.name"], name)
    )
    dropped = {
        f"{kind}.{key}" for key in old if key not in new or new[key].default != old[key].default
    }
    return {key: flat[key] for key in flat if key not in dropped} | {f"{kind}.name": name}


def changed(experiment: Experiment, wanted: Mapping[str, Any], point: ForkPoint) -> Experiment:
    """`wanted` has dotted keys or tables. None puts a key back to its default."""
    flat, wanted = flatten(experiment.to_table()), flatten(wanted)
    for key in ("data.name", "model.name", "method.name"):  # before their keys are found foreign
        if wanted.get(key, flat[key]) != flat[key]:
            raise UserError(why_fixed(key, experiment, point))
    for kind in _SWITCHABLE:
        flat = switched(flat, kind, wanted.get(f"{kind}.name", flat[f"{kind}.name"]))
    nest(wanted)  # refuses an unknown key, even one that is being unset
    return parse_experiment(nest({k: v for k, v in (flat | wanted).items() if v is not None}))


def checked_changes(before: Experiment, after: Experiment, point: ForkPoint) -> Changes:
    """Raises a UserError for a change that could not take effect at `point`."""
    old, new = flatten(before.to_table()), flatten(after.to_table())
    changes = {k: [old.get(k), new.get(k)] for k in old | new if old.get(k) != new.get(k)}
    for key in changes:
        if reason := why_fixed(key, before, point):
            raise UserError(reason)
    if reason := before.declaration("method").target.fork_refusal(before, after):
        raise UserError(reason)
    return changes


def undone(experiment: Experiment, changes: Changes) -> Experiment:
    flat = flatten(experiment.to_table()) | {key: old for key, (old, _) in changes.items()}
    return parse_experiment(nest({key: flat[key] for key in flat if flat[key] is not None}))
