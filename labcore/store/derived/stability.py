"""The stability gap, from a run's `Stability` events in their order. All figures are percent.

The definitions are those of De Lange, van de Ven and Tuytelaars (arXiv:2205.13452). A task's first
reading comes before any of its steps, so no minimum counts it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from labcore.store.schema.events import Stability


@dataclass(frozen=True)
class Gap:
    """An old task's accuracy while a later one is trained."""

    before: float
    """At the end of the task before the later one."""
    at_start: float
    """Before the first step, once the new classes can be predicted."""
    lowest: float
    lowest_step: int
    """The steps into the later task at which it was first that low."""
    end: float
    """At the later task's end, or at its last reading so far."""
    samples: int


class Minima:
    """Each old task's lowest accuracy since it was learnt, kept up as the readings come."""

    def __init__(self, events: Iterable[Stability] = ()) -> None:
        self.last: Stability | None = None
        self._lowest: dict[int, float] = {}
        self._unbroken = True
        for event in events:
            self.add(event)

    def add(self, event: Stability) -> None:
        last, self.last = self.last, event
        # A fork can turn the probe on late, or change its samples.
        self._unbroken &= _follows(event, last) if last else event.task == 1
        if last and last.task == event.task:
            for old, accuracy in enumerate(event.accuracy[:-1]):
                self._lowest[old] = min(accuracy, self._lowest.get(old, accuracy))

    @property
    def mean(self) -> float | None:
        """min-ACC. None in the first task, and unless every task was scored on the same samples."""
        return fmean(self._lowest.values()) if self._lowest and self._unbroken else None


def min_accuracy(events: Sequence[Stability]) -> float | None:
    """min-ACC: the mean over old tasks of their lowest accuracy since they were learnt."""
    return Minima(events).mean


def worst_case_accuracy(events: Sequence[Stability]) -> float | None:
    """WC-ACC: the mean over all tasks, with each old one at its lowest and the newest as it is."""
    events = _trained(events)
    if (lowest := min_accuracy(events)) is None:
        return None
    last = events[-1]
    return last.accuracy[-1] / last.task + (1 - 1 / last.task) * lowest


def recovered_gap(events: Sequence[Stability]) -> float | None:
    """What the old tasks have won back since their lowest within the newest task, on average."""
    events = _trained(events)
    task = events[-1].task if events else 0
    recent = [event for event in events if event.task >= task - 1]
    gaps = [gap for old in range(1, task) if (gap := gap_at(recent, task, old))]
    return fmean(gap.end - gap.lowest for gap in gaps) if gaps else None


def gap_at(events: Sequence[Stability], task: int, old: int) -> Gap | None:
    """Of task `old` while `task` is trained. None unless both sides of the switch were scored."""
    earlier, own = ([event for event in events if event.task == n] for n in (task - 1, task))
    if not (1 <= old < task and earlier and len(own) > 1 and _follows(own[0], earlier[-1])):
        return None
    lowest = min(own[1:], key=lambda event: event.accuracy[old - 1])
    return Gap(
        before=earlier[-1].accuracy[old - 1],
        at_start=own[0].accuracy[old - 1],
        lowest=lowest.accuracy[old - 1],
        lowest_step=lowest.step - own[0].step,
        end=own[-1].accuracy[old - 1],
        samples=own[0].samples[old - 1],
    )


def _follows(event: Stability, last: Stability) -> bool:
    return event.task - last.task in (0, 1) and event.samples[: last.task] == last.samples


def _trained(events: Sequence[Stability]) -> Sequence[Stability]:
    """Without a task that has only just begun."""
    return events[:-1] if len(events) > 1 and events[-1].task != events[-2].task else events
