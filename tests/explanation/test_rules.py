"""Each verdict, on numbers that were chosen to give it."""

import pytest

from labcore.explanation.accuracy import at_the_switch, difference_error, was_it_forgotten
from labcore.explanation.head_or_features import head_or_features
from labcore.explanation.move import long_or_sharp
from labcore.store.derived.stability import Gap
from labcore.store.schema.analyses import ForgettingResult, ForgottenTask
from labcore.store.schema.representations import FeaturesResult, ProbedTask


def test_the_error_of_a_difference_does_not_vanish_at_the_ends():
    assert difference_error(50, 50, 198) == pytest.approx(5)
    assert difference_error(100, 0, 2) == pytest.approx(100 * (2 * 0.75 * 0.25 / 4) ** 0.5)


@pytest.mark.parametrize(
    ("accuracies", "samples", "verdict", "words"),
    [
        ([98, 90], 1000, "Forgotten", "from 98.0% to 90.0% during task 2, by 8.0 ± 1.1 points"),
        ([98, 90], 20, "Not resolved", "may be chance"),
        ([98, 10], None, "Not resolved", "does not say on how many samples"),
        ([90, 92], 1000, "Not forgotten", "lost nothing during task 2"),
        ([98, 90, 0, 0], 1000, "Forgotten earlier", "largest fall during task 3"),
        ([98, 50, 98], 1000, "Not forgotten", "already lost 48.0 points"),
        ([90, 88, 86], 1000, "Not resolved", "has lost 4.0 points in all"),
    ],
)
def test_was_it_forgotten(accuracies, samples, verdict, words):
    answer = was_it_forgotten(accuracies, 1, samples)
    assert answer.verdict == verdict and words in answer.text


@pytest.mark.parametrize(
    ("readings", "verdict", "words"),
    [
        ((98, 98, 40, 97), "A dip, won back", "won back 57.0"),
        ((98, 90, 40, 85), "A fall, partly won back", "lost 8.0 points, only by the new classes"),
        ((98, 98, 0, 0), "A lasting fall", "Nothing was won back"),
        ((98, 60, 59, 60), "A fall before training", "may be chance"),
        ((98, 60, 65, 97), "A dip, won back", "Training cost nothing"),
        ((90, 90, 86, 89), "Not resolved", "at its step 7, which may be chance"),
        ((90, 90, 90, 90), "No fall", "lost nothing before the first step"),
    ],
)
def test_at_the_switch(readings, verdict, words):
    before, start, lowest, end = readings
    gap = Gap(before, start, lowest, 7, end, samples=256)
    answer = at_the_switch(gap, new_classes=True)
    assert answer.verdict == verdict and words in answer.text
    assert "new classes" not in at_the_switch(gap, new_classes=False).text


def probed(head, features, crowding=0, error=1.0, cka=(0.99, 0.95), lost=True, **more):
    row = ProbedTask.model_construct(
        task=1,
        accuracy_before=90,
        accuracy=90 - head - features - crowding,
        probe_before=95,
        probe_before_all=95 - crowding,
        probe=95 - crowding - features,
        **{f"switch_{part}_stderr": error for part in ("head", "features", "probe")},
        cka=list(cka),
    )
    fields = {"layers": list("ABCDE"[: len(cka)]), "converged": True, "caveat": ""} | more
    return head_or_features(FeaturesResult.model_construct(**fields), row, lost)


@pytest.mark.parametrize(
    ("parts", "verdict"),
    [
        ((60, 1), "The head"),
        ((-1, 30), "The features"),
        ((0, 0, 20), "Crowding"),
        ((60, 10), "Mostly the head"),
        ((20, 22), "The features and the head"),
        ((22, 20, 18), "The head, the features and crowding"),
        ((3, 1.5), "At least partly the head"),
        ((1.9, 1.9), "Not resolved"),
        ((-5, 5), "Not resolved"),
        ((60, 1, 0, None), "Not resolved"),
    ],
)
def test_head_or_features(parts, verdict):
    assert probed(*parts).verdict == verdict


def test_what_is_said_beside_the_head_and_the_features():
    assert "no layer has drifted: the lowest CKA is 0.95" in probed(9, 0).text
    assert "1 of 2 layers drifted: C (CKA 0.50)." in probed(9, 0, cka=(None, 0.95, 0.5)).text
    many = probed(9, 0, cka=(0.8, 0.7, 0.6, 0.5)).text
    assert "most of all D (CKA 0.50), C (CKA 0.60), B (CKA 0.70)." in many
    assert probed(9, 0, caveat="By means.", converged=False).text.endswith(
        "By means. Not every probe converged."
    )
    assert "The head lost 9.0 ± 1.0 points, and the features gained 3.0" in probed(9, -3).text
    kept = probed(-10, 10, lost=False)
    assert kept.verdict == "Nothing to explain" and "features lost 10.0 ± 1.0" in kept.text


def moved(move, slope=0.0, cubic=0.0, buffers=0.0, lost=True, flat=0.01, **more):
    """A loss with H = diag(4, flat), of whose directions the first is known."""
    length = (move[0] ** 2 + move[1] ** 2) ** 0.5
    sharp = 2 * move[0] ** 2
    quadratic, fractions = sharp + flat * move[1] ** 2 / 2, [part / 10 for part in range(11)]
    path = [slope * f + quadratic * f**2 + cubic * f**3 for f in fractions]
    fields = {
        "rise": path[-1] + buffers,
        "weights_rise": path[-1],
        "buffers_rise": buffers,
        "linear": slope,
        "quadratic": quadratic,
        "poor": abs(cubic) > 0.25 * abs(path[-1]),
        "path_rises": path,
        "eigenvalues": [4.0],
        "projections": [move[0]],
        "converged": True,
        "quadratic_share": sharp / quadratic if quadratic else None,
        "bound": 2 * length**2,
    }
    result = ForgettingResult.model_construct(
        move_norm=length,
        parameters=2,
        top=1,
        buffers_changed=bool(buffers),
        poor_beyond=0.25,
        fractions=fractions,
    )
    return long_or_sharp(result, ForgottenTask.model_construct(**fields | more), lost)


@pytest.mark.parametrize(
    ("move", "keys", "verdict", "words"),
    [
        ((1, 0), {}, "A sharp direction", "gave 4, where a random move would meet 2"),
        ((0, 20), {}, "A long move", "‖Δ‖ = 20 met a curvature of 0.01, against a λmax of 4"),
        ((0, 1), {"flat": 1}, "Not resolved", "rose by 0.5"),
        ((1, 20), {}, "Not resolved", "50% of the curvature's part"),
        ((1, 0), {"slope": 6}, "Neither: the slope", "6 by the slope, 2 by the curvature"),
        ((1, 0), {"slope": 2}, "Not resolved", "neither term"),
        ((1, 0), {"buffers": 6}, "Neither: the running statistics", "6 came from buffers"),
        ((1, 0), {"buffers": 2}, "Not resolved", "neither the weights nor the buffers"),
        ((1, 0), {"cubic": 2}, "Not resolved", "holds only for the first 30% of the move"),
        ((1, 0), {"cubic": 20}, "Not resolved", "fails within the first 10%"),
        ((1, 0), {"converged": False}, "Not resolved", "did not converge"),
        ((1, 0), {"slope": -3}, "Not resolved", "Its loss fell by 1."),
        ((1, 0), {"rise": None}, "Not resolved", "not finite"),
        ((0, 0), {"lost": False}, "Nothing to explain", "Its loss did not change."),
    ],
)
def test_long_or_sharp(move, keys, verdict, words):
    answer = moved(move, **keys)
    assert answer.verdict == verdict and words in answer.text
