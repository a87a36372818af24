"""The Hessian's top eigenvalues and trace, from the probes taken during training."""

import numpy as np

from labcore.figures.description import Axis, Cell, Figure, Line, Panel
from labcore.figures.parts.clock import Clock
from labcore.figures.parts.notes import divergence_notes, run_notes
from labcore.figures.parts.time_axis import TimeOptions, along_time
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.recipe import of_training
from labcore.store.schema.analyses import MeasuredOn
from labcore.store.schema.events import Probe

# Beyond this ratio of values, a linear axis would flatten most of them against zero.
_LOG_RATIO = 50
_UNEVEN = (
    "These runs were probed on different numbers of samples, and fewer tend to give larger "
    "eigenvalues. To compare them, give probe.samples one number."
)


@of_training(
    "curvature",
    label="Curvature",
    description="The Hessian's top eigenvalues and trace during training.",
    settings=TimeOptions,
    order=60,
    applies=lambda run: bool(run.history.events(Probe)),
    needs="curvature probes",
    hint="Train with probe.enabled = true, and wait for the first probe.",
)
@along_time
def curvature(runs: list[PlottedRun], options: TimeOptions) -> Figure:
    clock = Clock(runs)
    eigenvalues = [line for run in runs for line in _eigenvalue_lines(run, clock)]
    eigenvalues.sort(key=lambda line: -line.details["rank"])  # the largest is drawn on top
    traces = [_trace_line(run, clock) for run in runs]

    def panel(lines: list[Line], label: str, column: int) -> Panel:
        values = np.concatenate([np.empty(0), *(line.y[np.isfinite(line.y)] for line in lines)])
        log = bool(values.size and 0 < _LOG_RATIO * values.min() < values.max())
        marks = (*clock.boundaries(named=True), *lines)
        return Panel(marks, clock.axis(), Axis(label, log=log), cell=Cell(0, column, 2))

    notes = tuple(
        f"Latest probe. {note}" for note in run_notes(runs, lambda run: _latest(run).text)
    )
    if any(line.doubtful is not None and line.doubtful.any() for line in eigenvalues):
        notes += ("Hollow points did not converge, and may be inaccurate.",)
    if any(line.error is not None for line in traces):
        notes += ("Error bars are one standard error of a stochastic trace.",)
    uneven = len({_latest(run).samples for run in runs}) > 1
    fainter = any(line.details["rank"] > 1 for line in eigenvalues)
    return Figure(
        title="Curvature",
        caption="The Hessian's largest eigenvalue is the curvature in the sharpest direction"
        f"{' (fainter lines are the next largest)' if fainter else ''}, and its trace is the sum "
        "over all directions. Lower means a flatter loss.",
        panels=(panel(eigenvalues, "Top eigenvalues", 0), panel(traces, "Trace", 1)),
        heights=(250,),
        cautions=(_UNEVEN,) if uneven else (),
        notes=notes + divergence_notes(runs),
    )


def _latest(run: PlottedRun) -> MeasuredOn:
    return run.history.events(Probe)[-1].measured_on


def _eigenvalue_lines(run: PlottedRun, clock: Clock) -> list[Line]:
    every_probe = run.history.events(Probe)
    lines = []
    for index in range(max(len(probe.eigenvalues) for probe in every_probe)):
        probes = [probe for probe in every_probe if len(probe.eigenvalues) > index]
        trusted = np.array([probe.converged for probe in probes])
        lines.append(
            Line(
                x=clock.of(run, probes),
                y=numbers([probe.eigenvalues[index] for probe in probes]),
                quantity="eigenvalue",
                markers=index == 0,
                width=1.2 if index else 2,
                opacity=0.45 if index else 1,
                doubtful=~trusted,
                details={
                    "rank": index + 1,
                    "residual": numbers([probe.residuals[index] for probe in probes]),
                    "converged": trusted,
                    "measured_on": np.array([probe.measured_on.text for probe in probes]),
                },
                **run.look,
            )
        )
    return lines


def _trace_line(run: PlottedRun, clock: Clock) -> Line:
    probes = run.history.events(Probe)
    errors = numbers([probe.trace_stderr for probe in probes])
    return Line(
        x=clock.of(run, probes),
        y=numbers([probe.trace for probe in probes]),
        error=errors if (errors > 0).any() else None,
        quantity="trace",
        markers=True,
        details={"measured_on": np.array([probe.measured_on.text for probe in probes])},
        **run.look,
    )
