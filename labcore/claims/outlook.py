"""What running a claim's sweep would take, whether it is under way, and stopping it."""

from collections.abc import Sequence
from dataclasses import dataclass

from labcore.claims.findings import DONE, UNMEASURED, Finding, Slot
from labcore.config.experiment import Experiment
from labcore.data.dataset import load_dataset
from labcore.jobs import control
from labcore.jobs.overview import estimate_bytes, estimate_seconds
from labcore.jobs.queue import runs_in_queue
from labcore.models.network import SourcedSettings
from labcore.store.schema.run import Status
from labcore.training.estimate import Plan, plan

_COSTS: dict[tuple[str, str], tuple[Plan, int]] = {}


def data_needed(finding: Finding) -> list[str]:
    return sorted({slot.experiment.data.name for slot in finding.slots})


@dataclass(frozen=True)
class WorkLeft:
    runs: int
    seconds: float
    """Of training, on this machine."""
    disk_bytes: int


def work_left(findings: Sequence[Finding]) -> WorkLeft | None:
    """A run that claims share counts once. Raises a UserError if a run cannot start.

    None for a pretrained model: planning one may fetch its config, which looking must not do.
    """
    trained = (DONE, UNMEASURED, Status.DIVERGED)
    slots = (slot for finding in findings for slot in finding.slots if slot.state not in trained)
    left = list({slot.experiment.model_dump_json(): slot.experiment for slot in slots}.values())
    if any(isinstance(each.model, SourcedSettings) for each in left):
        for name in {each.data.name for each in left}:
            load_dataset(name)
        return None
    costs = [_cost(each) for each in left]
    seconds = estimate_seconds(left, [planned for planned, _ in costs])
    return WorkLeft(len(left), seconds, sum(size for _, size in costs))


def _cost(experiment: Experiment) -> tuple[Plan, int]:
    """Remembered, since planning all the claims takes a second and their page refreshes in two."""
    data = load_dataset(experiment.data.name).fingerprint
    if (key := (experiment.model_dump_json(exclude={"seed"}), data)) not in _COSTS:
        planned = plan(experiment)
        _COSTS[key] = planned, estimate_bytes(experiment, planned)
    return _COSTS[key]


def can_stop(findings: Sequence[Finding]) -> bool:
    states = {slot.state for finding in findings for slot in finding.slots}
    return bool(states & {Status.QUEUED, Status.RUNNING})


def stop(findings: Sequence[Finding]) -> None:
    control.pause_all([run for finding in findings for run in finding.runs])


def under_way(findings: Sequence[Finding]) -> bool:
    return any(_in_progress(findings))


def can_start(finding: Finding) -> bool:
    """Whether anything is left that nobody is seeing to."""
    return not all(_in_progress([finding]))


def _in_progress(findings: Sequence[Finding]) -> list[bool]:
    """For each run with work left, whether some process is going to do it."""
    queued = runs_in_queue()

    def is_in_progress(slot: Slot) -> bool:
        if slot.state in (Status.QUEUED, UNMEASURED):
            return slot.run is not None and slot.run.id in queued
        return slot.state == Status.RUNNING

    slots = (slot for finding in findings for slot in finding.slots)
    return [is_in_progress(slot) for slot in slots if slot.state not in (DONE, Status.DIVERGED)]
