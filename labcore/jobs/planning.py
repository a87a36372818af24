"""Checking many experiments, and how long they will take together."""

from collections.abc import Sequence

from labcore.config.experiment import Experiment
from labcore.config.naming import run_names
from labcore.errors import UserError
from labcore.jobs.attendance import ENDED
from labcore.jobs.capacity import MOST_AT_ONCE, need_of, usable_cores
from labcore.store.run import RunFolder
from labcore.training.estimate import Plan, plan


def plan_all(experiments: Sequence[Experiment], elsewhere: bool = False) -> list[Plan]:
    """Raises a UserError that names the first that cannot run.

    `elsewhere` is for a cluster, whose GPUs this machine may lack: the plans are for a CPU.
    """
    known: dict[str, Plan] = {}
    plans = []
    for index, experiment in enumerate(experiments):
        key = experiment.model_dump_json(exclude={"seed"})
        if key not in known:
            try:
                known[key] = plan(
                    experiment.model_copy(update={"device": "cpu"}) if elsewhere else experiment
                )
            except UserError as error:
                if len(experiments) == 1:
                    raise
                raise UserError(f"{run_names(experiments)[index]}: {error}") from None
        plans.append(known[key])
    return plans


def to_train(found: Sequence[RunFolder | None]) -> list[int]:
    """The positions of the experiments that have no run that has ended."""
    return [index for index, run in enumerate(found) if run is None or run.status not in ENDED]


def estimate_seconds(
    experiments: Sequence[Experiment], plans: Sequence[Plan], jobs: int | None = None
) -> float:
    """Until the last of these runs is done, if the machine has nothing else to do."""
    lanes, cores = [0.0] * min(jobs or MOST_AT_ONCE, len(plans)), [0.0] * len(usable_cores())
    gpus: dict[str, float] = {}
    for experiment, planned in zip(experiments, plans, strict=True):
        need = need_of(experiment.model_dump(include={"device", "train"}))
        gpu = min(need.gpus, key=lambda gpu: gpus.get(gpu, 0.0), default="")
        end = max(lanes[0], cores[need.cores - 1], gpus.get(gpu, 0.0)) + planned.seconds
        lanes = sorted([*lanes[1:], end])
        cores = sorted([*cores[need.cores :], *[end] * need.cores])
        if gpu:
            gpus[gpu] = end
    return max(cores)
