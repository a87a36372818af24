from math import exp, sqrt

import pytest

from labcore.claims.claim import Check
from labcore.claims.verdicts import Verdict, interval, judge, overall, slope

HOLDS, FAILS, OPEN, UNMEASURED = Verdict
# Student's t at 97.5% with two degrees of freedom, from a printed table.
T = 4.303
BASE = {0: 50.0, 1: 70.0, 2: 90.0}


def check(kind, **bounds):
    against = None if kind == "level" else "b"
    return Check(name="", kind=kind, metric="trace", arm="a", against=against, why="", **bounds)


def arms(kind, values):
    """Arms whose measure is `values`, on a baseline that varies far more than they do."""
    make = {"difference": lambda v, b: b + v, "ratio": lambda v, b: b * v, "level": lambda v, b: v}
    return {"a": {s: make[kind](values[s], BASE[s]) for s in reversed(BASE)}, "b": BASE}


@pytest.mark.parametrize(
    ("kind", "bounds", "values", "expected"),
    [
        ("difference", {"above": 0}, [2, 3, 4], HOLDS),
        ("difference", {"above": 0}, [1, 2, 3], OPEN),
        ("difference", {"above": 0}, [-2, -3, -4], FAILS),
        ("difference", {"above": 0}, [0, 0, 0], OPEN),
        ("difference", {"below": 0}, [-2, -3, -4], HOLDS),
        ("difference", {"below": 0}, [2, 3, 4], FAILS),
        ("difference", {"above": -1}, [-0.4, -0.5, -0.6], HOLDS),
        ("difference", {"above": -1}, [-1, 0, 1], OPEN),
        ("difference", {"above": -1}, [-1.4, -1.5, -1.6], FAILS),
        ("difference", {"above": -1, "below": 1}, [-0.1, 0, 0.1], HOLDS),
        ("difference", {"above": -1, "below": 1}, [-1, 0, 1], OPEN),
        ("difference", {"above": -1, "below": 1}, [1.4, 1.5, 1.6], FAILS),
        ("level", {"above": 20, "below": 35}, [24, 25, 26], HOLDS),
        ("level", {"above": 20, "below": 35}, [20, 21, 22], OPEN),
        ("level", {"above": 20, "below": 35}, [16, 17, 18], FAILS),
        ("level", {"above": 20, "below": 35}, [38, 39, 40], FAILS),
        ("ratio", {"below": 1}, [0.4, 0.5, 0.6], HOLDS),
        ("ratio", {"below": 1}, [0.7, 0.9, 1.0], OPEN),
        ("ratio", {"below": 0.1}, [0.4, 0.5, 0.6], FAILS),
        ("ratio", {"below": 1}, [0.0, 0.5, 0.6], OPEN),
    ],
)
def test_a_check_is_judged_by_where_its_interval_lies(kind, bounds, values, expected):
    asked = check(kind, **bounds)
    assert judge(asked, interval(asked, arms(kind, values))) is expected


@pytest.mark.parametrize(
    ("kind", "back"), [("difference", float), ("level", float), ("ratio", exp)]
)
def test_intervals_match_a_hand_worked_case(kind, back):
    found = interval(check(kind, above=0), arms(kind, [back(1), back(2), back(3)]))
    expected = [back(2 - T / sqrt(3)), back(2), back(2 + T / sqrt(3))]
    assert [found.low, found.mean, found.high] == pytest.approx(expected, rel=1e-3)


def test_one_seed_resolves_nothing():
    asked = check("difference", above=0)
    assert judge(asked, interval(asked, {"a": {0: 99.0}, "b": {0: 1.0}})) is OPEN


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        ([HOLDS, HOLDS], HOLDS),
        ([HOLDS, OPEN], OPEN),
        ([HOLDS, OPEN, FAILS], FAILS),
        ([FAILS, UNMEASURED], UNMEASURED),
        ([], UNMEASURED),
    ],
)
def test_a_claim_needs_all_its_checks(verdicts, expected):
    assert overall(verdicts) is expected


def test_a_slope_credits_nothing_to_what_only_goes_with_the_cause():
    moves, curvatures = [1, 2, 4, 8], [1, 4, 4, 16]
    forgetting = [5, 8, 11, 14]  # three points for each doubling of the move
    assert slope(forgetting, [[c] for c in curvatures]) == pytest.approx(18 / 8)
    assert slope(forgetting, list(zip(curvatures, moves, strict=True))) == pytest.approx(0)
    assert slope(forgetting, list(zip(moves, curvatures, strict=True))) == pytest.approx(3)
    assert slope(forgetting, [[m, m * m] for m in moves]) is None
    assert slope(forgetting, [[m - 1] for m in moves]) is None
