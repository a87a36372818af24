"""Whether an old task's loss rose because the weights moved far, or along a sharp direction."""

from math import isfinite

from labcore.explanation.answer import NOT_RESOLVED, NOTHING_TO_EXPLAIN, Answer
from labcore.figures.plotted_run import number, numbers
from labcore.figures.scales import value_text as text
from labcore.store.schema.analyses import ForgettingResult, ForgottenTask

LONG_OR_SHARP = "A long move or a sharp direction?"
MOST = 2 / 3
"""A cause is named when it gives at least this share."""
FLAT_BELOW = 0.1
"""Of λmax. A move that met more curvature did not go through flat ground."""


def long_or_sharp(result: ForgettingResult, row: ForgottenTask, lost: bool) -> Answer:
    """`lost` is false if the run's own score did not fall."""
    length, rise, quadratic = number(result.move_norm), number(row.rise), number(row.quadratic)
    top = number(row.eigenvalues[0])
    terms = (length, rise, quadratic, top, number(row.linear), number(row.weights_rise))
    if not all(map(isfinite, terms)):
        return Answer(LONG_OR_SHARP, NOT_RESOLVED, ("The loss or its curvature is not finite.",))
    along = 2 * quadratic / length**2 if length else 0.0
    verdict, reason = _cause(result, row, along)
    change = f"{'rose' if rise > 0 else 'fell'} by {text(abs(rise))}" if rise else "did not change"
    sentences = [f"Its loss {change}.", reason, *(_lengths(result, row, along) if length else ())]
    found = {"rise": rise, "move_norm": length, "curvature": along, "lambda_max": top}
    return Answer(
        LONG_OR_SHARP,
        verdict if lost else NOTHING_TO_EXPLAIN,
        tuple(filter(None, sentences)),
        "The curvature that the move met is ΔᵀHΔ/‖Δ‖². A cause is named only if the quadratic "
        f"picture, gᵀΔ + ½ΔᵀHΔ, is within {result.poor_beyond:.0%} of the rise, and that cause "
        "gives two thirds of it. It is a sharp direction if two thirds of ½ΔᵀHΔ come from "
        f"{_sharpest(result)}, and a long move if two thirds come from the others and the move "
        f"met less than {FLAT_BELOW} λmax.",
        numbers={**found, "linear": row.linear, "quadratic": quadratic, "bound": row.bound},
    )


def _sharpest(result: ForgettingResult) -> str:
    return f"the {result.top} sharpest directions" if result.top > 1 else "the sharpest direction"


def _lengths(result: ForgettingResult, row: ForgottenTask, along: float) -> list[str]:
    length, values = number(result.move_norm), numbers(row.eigenvalues)
    in_sharpest = float(values @ numbers(row.projections) ** 2) / length**2
    # A random unit vector has a mean squared component of 1/n along each eigenvector.
    at_random = float(values.sum()) / result.parameters
    return [
        f"The move of ‖Δ‖ = {text(length)} met a curvature of {text(along)}, against a λmax of "
        f"{text(values[0])}{'' if row.converged else ' (not converged)'}. The bound ½λmax‖Δ‖² "
        f"is {text(number(row.bound))}.",
        f"Of that curvature, {_sharpest(result)} gave {text(in_sharpest)}, where a random move "
        f"would meet {text(at_random)} from them.",
        "The other directions curved downward on balance." * (in_sharpest > 1.01 * along > 0),
    ]


def _cause(result: ForgettingResult, row: ForgottenTask, along: float) -> tuple[str, str]:
    """The verdict, and the sentence that it rests on."""
    rise, buffers = number(row.rise), number(row.buffers_rise)
    linear, quadratic = number(row.linear), number(row.quadratic)
    predicted = linear + quadratic
    if rise <= 0:
        return NOT_RESOLVED, ""
    of_buffers = f"Of that, {text(buffers)} came from buffers, such as BatchNorm's statistics."
    if buffers >= MOST * rise:
        return "Neither: the running statistics", of_buffers
    terms = f"{text(predicted)} ({text(linear)} by the slope, {text(quadratic)} by the curvature)"
    predicts = f"{of_buffers} " * result.buffers_changed + f"The quadratic picture predicts {terms}"
    if row.poor:
        return NOT_RESOLVED, f"{predicts}, and {_reach(result, row)}, so it cannot say why."
    if buffers > (1 - MOST) * rise:
        return NOT_RESOLVED, f"{predicts}, so neither the weights nor the buffers gave most of it."
    if linear >= MOST * predicted:
        return "Neither: the slope", f"{predicts}: the move went uphill from the start."
    if quadratic < MOST * predicted:
        return NOT_RESOLVED, f"{predicts}, so neither term gives most of it."
    if not row.converged:
        return NOT_RESOLVED, f"{predicts}, but the sharpest directions did not converge."
    share = number(row.quadratic_share)
    said = f"{predicts}, and {share:.0%} of the curvature's part comes from {_sharpest(result)}."
    if share >= MOST:
        return "A sharp direction", said
    is_flat = share <= 1 - MOST and along < FLAT_BELOW * number(row.eigenvalues[0])
    return "A long move" if is_flat else NOT_RESOLVED, said


def _reach(result: ForgettingResult, row: ForgottenTask) -> str:
    """How far along the move the prediction holds without a break."""
    held = 0.0
    for fraction, measured in list(zip(result.fractions, row.path_rises, strict=True))[1:]:
        predicted = number(row.linear) * fraction + number(row.quadratic) * fraction**2
        if not abs(predicted - number(measured)) <= result.poor_beyond * abs(number(measured)):
            break
        held = fraction
    if held:
        return f"holds only for the first {held:.0%} of the move"
    return f"fails within the first {result.fractions[1]:.0%} of the move"
