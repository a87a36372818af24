"""The instruments that measure a checkpoint."""

from functools import partial
from typing import Any

import streamlit as st

from labcore import registry
from labcore.analysis.measure import make_request
from labcore.errors import UserError
from labcore.figures.build import build_figure, figures_of
from labcore.jobs.control import Measurement
from labcore.settings import parameters
from labcore.store.run import ACTIVE, RunFolder
from labcore.ui.chart import prepare_for_charts
from labcore.ui.downloads import figure_card
from labcore.ui.fields import Fields
from labcore.ui.measurements import curvature_table, while_measuring
from labcore.ui.purpose import state_purpose
from labcore.ui.run_picker import pick_runs
from labcore.ui.text import literal

# The first view shows two analyses together. Every other analysis has a view to itself.
OVERVIEW = ("surface", "hessian")


def why_no_checkpoint(run: RunFolder) -> str:
    summary = run.summary()
    if summary["accuracy_matrix"]:
        return "came without its checkpoints. Print still draws the measurements that it brought"
    if summary["status"] in ACTIVE:
        return "has not finished a task yet, so there is nothing to measure"
    return f"stopped within its first task ({summary['status']}), so there is nothing to measure"


def with_checkpoints(runs: list[RunFolder]) -> list[RunFolder]:
    ready = [run for run in runs if run.checkpoints.tasks()]
    if causes := [f"{run.name} {why_no_checkpoint(run)}." for run in runs if run not in ready]:
        st.info(literal("\n".join(dict.fromkeys(causes))))
    if not ready:
        st.stop()
    return ready


def choose_kinds() -> tuple[str, ...]:
    views = {e.name: e for e in registry.declared("analysis") if e.name not in OVERVIEW[1:]}
    in_url = st.query_params.get("view")
    view = st.pills(
        "Instrument",
        list(views),
        default=in_url if in_url in views else OVERVIEW[0],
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
    in_url = st.query_params.get("task", "")
    options = [str(task) for task in range(1, last + 1)]
    task = options[0]
    if last == 1:
        st.caption("The weights after task 1.")
    else:
        task = st.select_slider(
            "After task",
            options,
            in_url if in_url in options else options[-1],
            key="task",
            help="The checkpoint: the weights as they were at the end of this task.",
        )
        st.query_params["task"] = task
    return int(task)


def choose_options(kinds: tuple[str, ...]) -> dict[str, Any]:
    """Keys such as `points` mean other things in other views, so the URL names the view too."""
    declared = {
        f"{kinds[0]}.{parameter.key}": parameter
        for kind in kinds
        for parameter in parameters(registry.get("analysis", kind).settings)
        if parameter.key != "task"
    }
    values = Fields("landscape").group(declared, {}, columns=4)
    return {declared[name].key: value for name, value in values.items()}


def measurement(run: RunFolder, kind: str, options: dict[str, Any]) -> Measurement:
    own = registry.get("analysis", kind).settings.model_fields
    return Measurement(run, kind, make_request(run, kind, {key: options[key] for key in own}))


def draw(kinds: tuple[str, ...], measurements: list[Measurement]) -> None:
    table = st.container()
    for kind in kinds:
        ready = [(m.run, record) for m in measurements if m.kind == kind and (record := m.record)]
        # Every figure has its place from the start: a chart that moved would lose its zoom.
        places = [(figure, st.container()) for figure in figures_of(kind)]
        if not ready:
            continue
        if kind == "hessian":
            with table:
                curvature_table(ready)
        runs, records = map(list, zip(*ready, strict=True))
        for figure, place in places:
            with place:
                build = partial(build_figure, figure.name, runs, records)
                figure_card(figure, build, runs, records)


state_purpose("How flat or sharp the loss is around the weights that a run had after a task.")
prepare_for_charts()
chosen = with_checkpoints(pick_runs("landscape-runs"))
shown = choose_kinds()
left, right = st.columns([1, 4], gap="medium")
with left:
    after = choose_task(chosen)
with right:
    values = {"task": after, **choose_options(shown)}
try:
    wanted = [measurement(run, kind, values) for kind in shown for run in chosen]
    while_measuring(wanted, partial(draw, shown))
except UserError as error:
    st.error(literal(str(error)))
