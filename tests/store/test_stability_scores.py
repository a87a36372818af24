import pytest
from pydantic import ValidationError

from labcore.store.derived.stability import (
    Gap,
    gap_at,
    min_accuracy,
    recovered_gap,
    worst_case_accuracy,
)
from labcore.store.schema.events import Stability


def reading(step, *accuracy, samples=100):
    task = len(accuracy)
    return Stability(task=task, step=step, accuracy=list(accuracy), samples=[samples] * task)


FIRST = [reading(0, 50), reading(10, 98)]
SECOND = [
    reading(10, 97, 0),
    *(reading(11, 60, 30), reading(12, 40, 70), reading(13, 85, 90), reading(14, 90, 96)),
]
THIRD = [reading(14, 10, 10, 0), reading(15, 70, 50, 40), reading(16, 80, 80, 90)]


def figures(events):
    return [figure(events) for figure in (min_accuracy, worst_case_accuracy, recovered_gap)]


def test_the_check_worked_by_hand():
    assert figures(FIRST + SECOND) == [40, 68, 50]
    assert gap_at(FIRST + SECOND, 2, 1) == Gap(98, 97, 40, 2, 90, 100)


def test_minima_reach_back_over_tasks_and_leave_out_the_reading_before_a_first_step():
    assert figures(FIRST + SECOND + THIRD) == pytest.approx([45, (40 + 50 + 90) / 3, 20])
    assert figures(FIRST + SECOND + THIRD[:1]) == figures(FIRST + SECOND)


@pytest.mark.parametrize("events", [[], FIRST, FIRST + SECOND[:1], SECOND])
def test_there_is_no_gap_without_both_sides_of_a_switch(events):
    assert figures(events) == [None] * 3
    assert gap_at(events, 2, 1) is None


def test_no_minimum_is_given_over_a_missed_task_or_other_samples():
    assert min_accuracy(FIRST + THIRD) is None
    assert min_accuracy(SECOND + THIRD) is None
    assert recovered_gap(SECOND + THIRD) == 20
    resampled = [event.replace(samples=[8, 8]) for event in SECOND]
    assert figures(FIRST + resampled) == [None] * 3


def test_a_reading_must_cover_the_tasks_seen():
    with pytest.raises(ValidationError, match="each task seen"):
        Stability(task=2, step=0, accuracy=[1.0], samples=[8])
