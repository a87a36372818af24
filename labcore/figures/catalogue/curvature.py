"""The Hessian's top eigenvalues and trace, from the probes taken during training."""

from dataclasses import replace

import numpy as np

from labcore.comparison.edge import RECENT_STEPS, Edge, EdgeKind, edge_of
from labcore.figures.description import Axis, Cell, Figure, Line, Panel
from labcore.figures.parts.clock import Clock
from labcore.figures.parts.notes import divergence_notes, for_each, run_notes
from labcore.figures.parts.time_axis import TimeOptions, along_time
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.recipe import of_training
from labcore.figures.scales import Array, value_text
from labcore.store.schema.analyses import MeasuredOn
from labcore.store.schema.events import Probe

# Beyond this ratio of values, a linear axis would flatten most of them against zero.
_LOG_RATIO = 50
# The axis stretches by at most this factor to take in an edge, if linear and if logarithmic.
_REACH, _LOG_REACH = 2.0, 10.0
_EDGE = (
    " Above the dashed edge of stability, full-batch steps at that rate would diverge on a "
    "quadratic. Small batches, a method that changes the loss or the step, and a probe on other "
    f"samples can lie on either side of it. SAM's edge follows the last {RECENT_STEPS} steps' "
    "gradient norm."
)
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

    tasks = options.chosen(runs)
    edges = {run: edge_of(run.folder, run.history) for run in runs}
    stepwise = [] if clock.by_task else runs
    edge_lines = [line for run in stepwise for line in _edge_lines(run, edges[run], tasks)]

    def panel(lines: list[Line], label: str, column: int, levels: list[Line]) -> Panel:
        values = _finite([line.y[np.isin(line.details["task"], tasks)] for line in lines])
        y = Axis(label, log=bool(values.size and 0 < _LOG_RATIO * values.min() < values.max()))
        if levels and values.size:
            y = replace(y, limits=_limits(values, levels, y.log), share="eigenvalues")
        marks = (*clock.boundaries(named=True), *lines, *levels)
        return Panel(marks, clock.axis(), y, cell=Cell(0, column, 2))

    top = panel(eigenvalues, "Top eigenvalues", 0, edge_lines)

    notes = tuple(
        f"Latest probe. {note}" for note in run_notes(runs, lambda run: _latest(run).text)
    )
    if any(line.doubtful is not None and line.doubtful.any() for line in eigenvalues):
        notes += ("Hollow points did not converge, and may be inaccurate.",)
    if any(line.error is not None for line in traces):
        notes += ("Error bars are one standard error of a stochastic trace.",)
    notes += run_notes(runs, lambda run: edges[run].remarks, lambda run: _unseen(run, top))
    if clock.by_task and any(edge.stretches for edge in edges.values()):
        notes += ("The edge of stability is drawn only along steps, and a task here takes none.",)
    uneven = len({_latest(run).samples for run in runs}) > 1
    fainter = any(line.details["rank"] > 1 for line in eigenvalues)
    return Figure(
        title="Curvature",
        caption="The Hessian's largest eigenvalue is the curvature in the sharpest direction"
        f"{' (fainter lines are the next largest)' if fainter else ''}, and its trace is the sum "
        f"over all directions. Lower means a flatter loss.{_EDGE * bool(edge_lines)}",
        finding=_finding(edges, tasks),
        panels=(top, panel(traces, "Trace", 1, [])),
        heights=(250,),
        cautions=(_UNEVEN,) if uneven else (),
        notes=notes + divergence_notes(runs),
    )


def _latest(run: PlottedRun) -> MeasuredOn:
    return run.history.events(Probe)[-1].measured_on


def _edge_lines(run: PlottedRun, edge: Edge, tasks: list[int]) -> list[Line]:
    return [
        Line(
            x=stretch.steps,
            y=stretch.values,
            quantity="edge",
            run=run.style,
            label=stretch.kind.value,
            colour=run.style.colour,
            dash="dash" if stretch.kind is EdgeKind.OWN else "dashdot",
            width=1.3,
            details={"edge": stretch.kind.value},
        )
        for stretch in edge.stretches
        if stretch.task in tasks and np.isfinite(stretch.values).any()
    ]


def _finite(arrays: list[Array]) -> Array:
    values = np.concatenate([np.empty(0), *arrays])
    return values[np.isfinite(values)]


def _limits(values: Array, edges: list[Line], log: bool) -> tuple[float, float] | None:
    """With the edges that come near the eigenvalues. A falling rate sends one far above them."""
    low, high, reach = values.min(), values.max(), _LOG_REACH if log else _REACH
    near = _finite([np.nanpercentile(line.y, [5, 95]) for line in edges])
    near = near[(near <= reach * high) & (near >= low / reach if log else True)]
    ends = np.array([near.min(initial=low), near.max(initial=high)])
    if log:
        return float(ends[0] / 1.3), float(ends[1] * 1.3)
    slack = 0.08 * (ends[1] - ends[0]) or 0.08 * abs(ends[1]) or 1
    return float(ends[0] - slack), float(ends[1] + slack)


def _unseen(run: PlottedRun, panel: Panel) -> str:
    own = _finite(
        [m.y for m in panel.marks_of(Line) if m.quantity == "edge" and m.run == run.style]
    )
    low, high = panel.y.limits or (-np.inf, np.inf)
    if own.size and own.min() > high:
        return f"The edge is above the chart, at {value_text(own.min())} or more."
    if own.size and own.max() < low:
        return f"The edge is below the chart, at {value_text(own.max())} or less."
    return ""


def _finding(edges: dict[PlottedRun, Edge], tasks: list[int]) -> str:
    texts = {}
    for run, edge in edges.items():
        if ratios := edge.ratios([p for p in run.history.events(Probe) if p.task in tasks]):
            kinds = {stretch.kind for stretch in edge.stretches if stretch.task in tasks}
            against = "; ".join(kind for kind in EdgeKind if kind in kinds - {EdgeKind.OWN})
            texts[run] = value_text(float(np.mean(ratios))) + f" ({against})" * bool(against)
    if not texts:
        return ""
    said = for_each(list(edges), lambda run: texts.get(run, "unknown"))
    return f"Averaged over the probes, λmax/edge is {said}."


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
                    "task": numbers([probe.task for probe in probes]),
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
        details={
            "task": numbers([probe.task for probe in probes]),
            "measured_on": np.array([probe.measured_on.text for probe in probes]),
        },
        **run.look,
    )
