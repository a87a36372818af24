"""Analyses of the weights that runs had after a task."""

from functools import partial
from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from labcore import registry
from labcore.analysis.measure import key_of, make_request
from labcore.comparison.labels import shown_names
from labcore.explanation.explain import old_task
from labcore.figures.build import figures_of
from labcore.figures.plotted_run import numbers
from labcore.figures.records import NO_RECORD
from labcore.figures.scales import value_text
from labcore.jobs.control import RunAnalysis
from labcore.settings import Parameter, parameters
from labcore.store.run import RunFolder
from labcore.store.schema.analyses import AnalysisRecord, HessianResult
from labcore.store.schema.base import Number
from labcore.store.schema.events import Stability
from labcore.store.schema.run import Status
from labcore.ui.views.analyses import follow_analyses, stored_instead
from labcore.ui.views.questions import WHY, choose_view, kinds_of
from labcore.ui.views.why import show_answers
from labcore.ui.widgets.fields import Fields, from_url, keep_in_url
from labcore.ui.widgets.figures import preload_plotly, runs_figure
from labcore.ui.widgets.history import url_widget_key
from labcore.ui.widgets.layout import header_places
from labcore.ui.widgets.messages import literal, showing_errors
from labcore.ui.widgets.pickers import pick_runs

# The page has controls of its own for these keys, whose values hold from view to view.
SHARED_KEYS = ("task", "epoch", "adaptive")
WATCH_SECONDS = 1.0


def progress_of(runs: list[RunFolder]) -> list[tuple[list[int], bool]]:
    """Each run's finished tasks, and whether more may come."""
    return [(run.checkpoints.tasks(), run.status.active) for run in runs]


def watch_training(runs: list[RunFolder]) -> None:
    """Draws the page again when one of the runs finishes a task, or stops."""
    drawn = progress_of(runs)

    @st.fragment(run_every=WATCH_SECONDS)
    def watch() -> None:
        if progress_of(runs) != drawn:
            st.rerun()

    if any(active for _, active in drawn):
        watch()


def why_left_out(run: RunFolder, task: int, epoch: int | None) -> str:
    state, finished = run.state(), run.checkpoints.tasks()
    if task in finished:
        return f"is left out, since it did not save epoch {epoch} of task {task}"
    if finished:
        return f"is left out, since it has reached the end of task {finished[-1]} and not of {task}"
    if state.status.active:
        return "has not finished a task yet, so there is nothing to measure"
    if state.results.accuracy_matrix:
        return "came without its checkpoints. Print still draws the analyses that it brought"
    return f"stopped within its first task ({state.status}), so there is nothing to measure"


def with_checkpoint(runs: list[RunFolder], task: int, epoch: int | None) -> list[RunFolder]:
    """The runs that have finished the task. Says which have not, and which diverged later."""
    ready = [run for run in runs if task in run.checkpoints.tasks()]
    ready = [run for run in ready if epoch in (None, *run.checkpoints.epochs(task))]
    remarks = []
    for run, name in zip(runs, shown_names(runs), strict=True):
        if run not in ready:
            remarks.append(f"{name} {why_left_out(run, task, epoch)}.")
        if run.status is Status.DIVERGED and (finished := run.checkpoints.tasks()):
            remarks.append(f"{name} diverged after task {finished[-1]}.")
    if remarks:
        st.info(literal(" ".join(dict.fromkeys(remarks))))
    return ready


def choose_task(runs: list[RunFolder], place: DeltaGenerator) -> int:
    """The task in the URL, or else the last that all the runs have finished."""
    lasts = [finished[-1] for run in runs if (finished := run.checkpoints.tasks())]
    if not lasts:
        return 1
    options = [str(task) for task in range(1, max(lasts) + 1)]
    asked = st.query_params.setdefault("task", str(min(lasts)))
    task = st.session_state["task"] = asked if asked in options else str(min(lasts))
    if task != asked:  # it stays in the URL, since a run may still get there
        st.warning(literal(f"None of these runs has finished task {asked}. This is task {task}."))
    if len(options) == 1:
        place.caption("The weights after task 1.")
    else:
        place.select_slider(
            "After task",
            options,
            format_func="After task {}".format,
            key="task",
            on_change=lambda: st.query_params.update(task=st.session_state["task"]),
            label_visibility="collapsed",
        )
    return int(task)


def choose_number(
    name: str, labels: dict[int | None, str], default: int | None, place: DeltaGenerator
) -> int | None:
    """The number in the URL, if it is among the `labels`. It stays there for other tasks."""
    options = {str(number): number for number in labels}
    initial = from_url(name, options, str(default))
    if len(options) == 1:
        return default
    chosen = place.selectbox(
        name.capitalize(),
        list(options),
        list(options).index(initial),
        lambda option: labels[options[option]],
        key=url_widget_key("/".join([name, *options])),
        label_visibility="collapsed",
        width=170,
    )
    if chosen != initial:
        keep_in_url(name, chosen, "None")
    return options[chosen]


def choose_epoch(runs: list[RunFolder], task: int, place: DeltaGenerator) -> int | None:
    saved = sorted({epoch for run in runs for epoch in run.checkpoints.epochs(task)})
    labels: dict[int | None, str] = {epoch: f"After epoch {epoch}" for epoch in saved}
    epoch = choose_number("epoch", labels | {None: "At the task's end"}, None, place)
    if epoch is None and (asked := st.query_params.get("epoch")):
        missing = f"None of these runs saved epoch {asked} of task {task}. This is the task's end."
        st.warning(literal(missing))
    return epoch


def choose_old_task(task: int, place: DeltaGenerator) -> int:
    labels: dict[int | None, str] = {old: f"Old task {old}" for old in range(1, task)}
    return old_task(choose_number("old", labels, task - 1, place), task)


def keys_of(kind: str) -> dict[str, Parameter]:
    return {each.key: each for each in parameters(registry.get("analysis", kind).settings)}


def choose_adaptive(kinds: tuple[str, ...], place: DeltaGenerator) -> bool:
    switch = next(filter(None, (keys_of(kind).get("adaptive") for kind in kinds)), None)
    with place:
        return bool(switch and Fields("landscape").parameter("adaptive", switch, False))


def choose_options(view: str, kinds: tuple[str, ...]) -> dict[str, Any]:
    # Keys such as `points` mean other things in other views, so the URL names the view too.
    declared = {
        f"{view}.{key}": parameter
        for kind in kinds
        for key, parameter in keys_of(kind).items()
        if key not in SHARED_KEYS
    }
    with st.popover("Settings", key="landscape-settings", width="stretch", disabled=not declared):
        values = Fields("landscape").group(declared, {})
    return {declared[name].key: value for name, value in values.items()}


def analysis_of(run: RunFolder, kind: str, options: dict[str, Any]) -> RunAnalysis:
    own = {key: options.get(key) for key in keys_of(kind)}
    return RunAnalysis(run, kind, make_request(run, kind, own))


def ranked(label: str, values: list[Number]) -> dict[str, str]:
    return {
        f"{label}{rank}": "–" if value is None else f"{value:.4g}"
        for rank, value in enumerate(values, start=1)
    }


def curvature_row(name: str, result: HessianResult) -> dict[str, str]:
    error = f"± {result.trace_stderr:.2g}" if result.trace_stderr else "(exact)"
    residual = numbers([*result.residuals, *result.lowest_residuals]).max()
    return {
        "Run": name,
        "Matrix": "DHD (adaptive)" if result.adaptive else "Hessian H",
        **ranked("λ", result.eigenvalues),
        **ranked("Lowest ", result.lowest_eigenvalues),
        "Trace": "–" if result.trace is None else f"{result.trace:.5g} {error}",
        "Fisher trace": f"{result.fisher_trace:.5g}" if result.fisher_trace else "–",
        "Converged": "yes" if result.converged and result.lowest_converged is not False else "NO",
        "Largest residual": value_text(residual) or "–",
    }


def curvature_table(measured: dict[RunFolder, AnalysisRecord]) -> None:
    named = zip(shown_names(list(measured)), measured.values(), strict=True)
    rows = [curvature_row(name, record.result_as(HessianResult)) for name, record in named]
    st.dataframe(rows, hide_index=True)
    st.caption(
        "Smaller is flatter. The trace is the sum of all the eigenvalues. The empirical Fisher "
        "trace, the mean squared norm of a sample's gradient, is what the C-Flat paper reports. "
        "An eigenvalue's residual, ‖Hv − λv‖/|λ|, is near 0 when it is accurate. Rescaling layers "
        "changes H's figures without changing the network's function, and leaves DHD's as they are."
    )


def draw(kinds: tuple[str, ...], runs: list[RunFolder], wanted: list[RunAnalysis]) -> None:
    for kind in kinds:
        ready = {
            each.run: record for each in wanted if each.kind == kind and (record := each.record)
        }
        for figure in figures_of(kind):
            with st.container():  # from the start, since a chart that moved would lose its zoom
                if ready:
                    runs_figure(figure.name, runs, [ready.get(run) for run in runs])
        if ready and kind == "hessian":
            curvature_table(ready)
    remember_for_print(kinds[0], wanted)


def draw_why(
    runs: list[RunFolder],
    measurable: list[RunFolder],
    task: int,
    wanted: list[RunAnalysis],
    old: int,
) -> None:
    show_answers(measurable, old, task, wanted)
    with st.container():
        if any(run.history().events(Stability) for run in measurable):
            runs_figure("stability-gap", measurable)
    draw(kinds_of(WHY), runs, wanted)


def remember_for_print(kind: str, wanted: list[RunAnalysis]) -> None:
    """Keeps the query with which Print shows what this page does."""
    query: dict[str, Any] = {
        key: value for key, value in st.query_params.items() if "-figure." in key
    }
    query["record"] = [*(key_of(each.run, each.kind, each.request) for each in wanted), NO_RECORD]
    if figures := figures_of(kind):
        st.session_state["print_query"] = query | {"figure": figures[0].name}


questions, _ = header_places()
preload_plotly()
with st.container(horizontal=True, vertical_alignment="center"):
    views = st.container(width="stretch")
    extras = st.container(horizontal=True, width="content", vertical_alignment="center")
menu, slider, settings = st.columns([7, 2, 1.1], gap="medium", vertical_alignment="center")
with menu:
    chosen = pick_runs("landscape-runs")
    watch_training(chosen)
view = choose_view(questions, views)
shown = kinds_of(view)
if adaptive := choose_adaptive(shown, extras):
    shown = tuple(kind for kind in shown if "adaptive" in keys_of(kind))
with st.container():  # always there, so that the charts below keep their places
    after = choose_task(chosen, slider)
    has_epochs = all("epoch" in keys_of(kind) for kind in shown)
    epoch = choose_epoch(chosen, after, extras) if has_epochs else None
    measurable = with_checkpoint(chosen, after, epoch)
with settings:
    # The answers are those of the command and of Python, so their analyses keep their defaults.
    values = choose_options(view, () if view == WHY else shown)
    values |= {"task": after, "epoch": epoch, "adaptive": adaptive}
if not measurable:
    st.stop()
if view == WHY and after == 1:
    st.info("Task 1 has no earlier task to forget. Choose task 2 or a later one.")
    st.stop()
with showing_errors():
    wanted = stored_instead([analysis_of(r, kind, values) for kind in shown for r in measurable])
    if view == WHY:
        old = choose_old_task(after, extras)
        answer = partial(draw_why, chosen, measurable, after, wanted, old)
        follow_analyses(wanted, answer, show_failures=False)
    else:
        follow_analyses(wanted, partial(draw, shown, chosen, wanted))
