"""Zeroth- and first-order sharpness over the radius ρ, beside what the top eigenvalue predicts."""

import numpy as np

from labcore import registry
from labcore.figures.description import Axis, Cell, Figure, Line, Panel
from labcore.figures.parts import measured_on, run_notes, suits_log
from labcore.figures.scales import value_text
from labcore.figures.sources import Source, numbers, of_analysis

# The result's key, its name, the panel's title, and the multiple of ρ²λmax at a quadratic minimum.
_ORDERS = (
    ("r0", "R⁰", "Zeroth order: the largest rise in loss", 0.5, "½ρ²λmax"),
    ("r1", "R¹", "First order: ρ × the largest gradient norm", 1.0, "ρ²λmax"),
)


@registry.register(
    "figure",
    "sharpness",
    label="Sharpness",
    description="R⁰ and R¹ over the radius ρ, beside ρ²λmax.",
    order=72,
)
@of_analysis("sharpness", "hessian --sharpness")
def sharpness(sources: list[Source]) -> Figure:
    across = Axis("Radius ρ", "rho", log=True, share="rho")
    panels = []
    for column, (key, name, title, multiple, formula) in enumerate(_ORDERS):
        found = [_found(source, key, name) for source in sources]
        predicted = [_predicted(source, multiple, formula) for source in sources]
        up = Axis(name, log=suits_log([line.y for line in (*found, *predicted)]), share="sharpness")
        panels.append(Panel((*predicted, *found), across, up, title=title, cell=Cell(0, column, 2)))

    notes = run_notes(((source, measured_on(source.record)) for source in sources), len(sources))
    notes += run_notes(((source, _centre(source)) for source in sources), len(sources))
    notes += (
        "R⁰ and R¹ are the highest values that an uphill search found, so they are lower bounds. "
        "Dotted: ½ρ²λmax for R⁰, and ρ²λmax for R¹.",
    )
    if not all(all(source.record["result"]["settled"]) for source in sources):
        notes += ("At hollow points a search was still climbing. Raise ascent_steps.",)
    return Figure(
        title="Sharpness",
        caption="How high and how steep the loss gets when the weights are pushed a distance ρ in "
        "the worst direction. Lower is flatter. Dotted lines are what a quadratic minimum with "
        "the same top eigenvalue would give. A gradient that is not zero lifts the curves above "
        "them at small ρ; at large ρ the loss is no longer quadratic.",
        panels=tuple(panels),
        row_heights=(300,),
        notes=notes,
    )


def _found(source: Source, key: str, name: str) -> Line:
    result = source.record["result"]
    settled = np.array(result["settled"], dtype=bool)
    return Line(
        x=numbers(result["rho"]),
        y=numbers(result[key]),
        markers=True,
        doubtful=~settled,
        quantity=name,
        details={"settled": settled, "measured_on": measured_on(source.record)},
        **source.look,
    )


def _predicted(source: Source, multiple: float, formula: str) -> Line:
    result = source.record["result"]
    return Line(
        x=numbers(result["rho"]),
        y=multiple * numbers(result["rho2_lambda"]),
        markers=len(result["rho"]) == 1,
        width=1.6,
        opacity=0.6,
        quantity=formula,
        details={"converged": result["converged"], "measured_on": measured_on(source.record)},
        run=source.style,
        label=source.style.label,
        colour=source.style.colour,
        dash="dot",
    )


def _centre(source: Source) -> str:
    result = source.record["result"]
    doubt = "" if result["converged"] else " (did not converge)"
    return (
        f"λmax = {value_text(result['lambda_max'])}{doubt} and "
        f"‖∇L‖ = {value_text(result['gradient_norm'])} at the checkpoint."
    )
