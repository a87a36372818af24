"""What running a claim's sweep would take, and whether it is under way."""

from collections.abc import Sequence

from labcore.claims.findings import AWAITING_CURVATURE, DONE, Finding, Slot
from labcore.data.dataset import load_dataset
from labcore.jobs.overview import estimate_seconds
from labcore.jobs.queue import runs_in_queue
from labcore.jobs.runs import plan_all
from labcore.models.network import SourcedSettings
from labcore.store.schema.run import Status


def data_needed(finding: Finding) -> list[str]:
    return sorted({slot.experiment.data.name for slot in finding.slots})


def seconds_left(finding: Finding) -> float | None:
    """Of training, on this machine. Raises a UserError if a run cannot start.

    None for a pretrained model: planning one may fetch its config, which looking must not do.
    """
    trained = (DONE, AWAITING_CURVATURE, Status.DIVERGED)
    left = [slot.experiment for slot in finding.slots if slot.state not in trained]
    if any(isinstance(each.model, SourcedSettings) for each in left):
        for name in data_needed(finding):
            load_dataset(name)
        return None
    return estimate_seconds(left, plan_all(left)) if left else 0.0


def under_way(findings: Sequence[Finding]) -> bool:
    return any(_in_progress(findings))


def can_start(finding: Finding) -> bool:
    """Whether anything is left that nobody is seeing to."""
    return not all(_in_progress([finding]))


def _in_progress(findings: Sequence[Finding]) -> list[bool]:
    """For each run with work left, whether some process is going to do it."""
    queued = runs_in_queue()

    def is_in_progress(slot: Slot) -> bool:
        if slot.state in (Status.QUEUED, AWAITING_CURVATURE):
            return slot.run is not None and slot.run.id in queued
        return slot.state == Status.RUNNING

    slots = (slot for finding in findings for slot in finding.slots)
    return [is_in_progress(slot) for slot in slots if slot.state not in (DONE, Status.DIVERGED)]
