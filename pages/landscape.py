"""Analyses of the weights that runs had after a task."""

from functools import partial
from typing import Any

import streamlit as st

from labcore import registry
from labcore.analysis.measure import make_request
from labcore.comparison.labels import shown_names
from labcore.figures.build import figures_of
from labcore.jobs.control import RunAnalysis
from labcore.settings import parameters
from labcore.store.run import RunFolder
from labcore.store.schema.analyses import AnalysisRecord, HessianResult
from labcore.store.schema.base import Number
from labcore.ui.views.analyses import follow_analyses
from labcore.ui.widgets.fields import Fields, from_url
from labcore.ui.widgets.figures import preload_plotly, runs_figure
from labcore.ui.widgets.layout import page_header
from labcore.ui.widgets.messages import literal, showing_errors
from labcore.ui.widgets.pickers import pick_runs

# The first view shows two analyses together. Every other analysis has a view to itself.
OVERVIEW = ("surface", "hessian")


def why_no_checkpoint(run: RunFolder) -> str:
    state = run.state()
    if state.results.accuracy_matrix:
        return "came without its checkpoints. Print still draws the analyses that it brought"
    if state.status.active:
        return "has not finished a task yet, so there is nothing to measure"
    return f"stopped within its first task ({state.status}), so there is nothing to measure"


def with_checkpoints(runs: list[RunFolder]) -> list[RunFolder]:
    ready = [run for run in runs if run.checkpoints.tasks()]
    if causes := [f"{run.name} {why_no_checkpoint(run)}." for run in runs if run not in ready]:
        st.info(literal("\n".join(dict.fromkeys(causes))))
    if not ready:
        st.stop()
    return ready


def choose_kinds() -> tuple[str, ...]:
    views = {e.name: e for e in registry.declared("analysis") if e.name not in OVERVIEW[1:]}
    view = st.pills(
        "Analysis",
        list(views),
        default=from_url("view", views, OVERVIEW[0]),
        format_func=lambda name: views[name].label,
        required=True,
        key="view",
        label_visibility="collapsed",
        wrap=True,
    )
    st.query_params["view"] = view
    return OVERVIEW if view in OVERVIEW else (view,)


def choose_task(runs: list[RunFolder]) -> int:
    last = min(run.finished_task() for run in runs)
    options = [str(task) for task in range(1, last + 1)]
    task = options[0]
    if last == 1:
        st.caption("The weights after task 1.")
    else:
        task = st.select_slider(
            "After task",
            options,
            from_url("task", options, options[-1]),
            key="task",
            help="The checkpoint: the weights as they were at the end of this task.",
        )
        st.query_params["task"] = task
    return int(task)


def choose_options(kinds: tuple[str, ...]) -> dict[str, Any]:
    # Keys such as `points` mean other things in other views, so the URL names the view too.
    declared = {
        f"{kinds[0]}.{parameter.key}": parameter
        for kind in kinds
        for parameter in parameters(registry.get("analysis", kind).settings)
        if parameter.key != "task"
    }
    values = Fields("landscape").group(declared, {}, columns=4)
    return {declared[name].key: value for name, value in values.items()}


def analysis_of(run: RunFolder, kind: str, options: dict[str, Any]) -> RunAnalysis:
    own = registry.get("analysis", kind).settings.model_fields
    return RunAnalysis(run, kind, make_request(run, kind, {key: options[key] for key in own}))


def with_residuals(label: str, values: list[Number], residuals: list[Number]) -> dict[str, str]:
    return {
        f"{label}{rank}": "–" if value is None or left is None else f"{value:.4g} ({left:.0e})"
        for rank, (value, left) in enumerate(zip(values, residuals, strict=True), start=1)
    }


def curvature_row(name: str, result: HessianResult) -> dict[str, str]:
    error = f"± {result.trace_stderr:.2g}" if result.trace_stderr else "(exact)"
    return {
        "Run": name,
        **with_residuals("λ", result.eigenvalues, result.residuals),
        **with_residuals("Lowest ", result.lowest_eigenvalues, result.lowest_residuals),
        "Converged": "yes" if result.converged and result.lowest_converged is not False else "NO",
        "Trace": "–" if result.trace is None else f"{result.trace:.5g} {error}",
        "Fisher trace": f"{result.fisher_trace:.5g}" if result.fisher_trace else "–",
    }


def curvature_table(measured: dict[RunFolder, AnalysisRecord]) -> None:
    named = zip(shown_names(list(measured)), measured.values(), strict=True)
    rows = [curvature_row(name, record.result_as(HessianResult)) for name, record in named]
    st.dataframe(rows, hide_index=True)
    st.caption(
        "The Hessian's largest eigenvalues, each with its relative residual ‖Hv − λv‖/|λ| in "
        "brackets, and its trace, the sum of all of them. Smaller is flatter. The empirical Fisher "
        "trace, the mean squared norm of a sample's gradient, is what the C-Flat paper reports. "
        + literal(" ".join(dict.fromkeys(each.measured_on.text for each in measured.values())))
    )


def draw(kinds: tuple[str, ...], wanted: list[RunAnalysis]) -> None:
    table = st.container()
    for kind in kinds:
        ready = {
            each.run: record for each in wanted if each.kind == kind and (record := each.record)
        }
        if ready and kind == "hessian":
            with table:
                curvature_table(ready)
        for figure in figures_of(kind):
            with st.container():  # from the start, since a chart that moved would lose its zoom
                if ready:
                    runs_figure(figure.name, list(ready), list(ready.values()))


page_header("How flat or sharp the loss is around the weights that a run had after a task.")
preload_plotly()
chosen = with_checkpoints(pick_runs("landscape-runs"))
shown = choose_kinds()
left, right = st.columns([1, 4], gap="medium")
with left:
    after = choose_task(chosen)
with right:
    values = {"task": after, **choose_options(shown)}
with showing_errors():
    wanted = [analysis_of(run, kind, values) for kind in shown for run in chosen]
    follow_analyses(wanted, partial(draw, shown, wanted))
