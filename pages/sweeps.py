"""The studies: their progress, and what they found."""

from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

import streamlit as st
from pydantic import create_model

from labcore import registry
from labcore.comparison.groups import Group, group_runs
from labcore.comparison.tables import Table
from labcore.config.sweep_files import SweepOptions, sweep_options
from labcore.durations import duration
from labcore.errors import UserError
from labcore.figures.build import build_figure
from labcore.jobs import sweeps
from labcore.jobs.overview import Standing, choose_winner, study_table
from labcore.jobs.pool import ensure_workers
from labcore.settings import setting
from labcore.store.run import RunFolder
from labcore.store.studies import Sweep, stored_sweep, stored_sweeps
from labcore.ui.downloads import figure_card
from labcore.ui.purpose import state_purpose
from labcore.ui.run_picker import invite_to_start
from labcore.ui.share_box import share_menu
from labcore.ui.starting import MOST_LIVE_RUNS
from labcore.ui.text import literal

REFRESH_SECONDS = 2.0
RUNS_READ_IN_A_SECOND = 100


def pick_study() -> Sweep:
    known = {study.id: study for study in stored_sweeps()}
    if (in_url := st.query_params.get("study")) and in_url not in known:
        try:
            stored_sweep(in_url)
        except UserError as error:
            st.warning(literal(str(error)))
    if not known:
        invite_to_start("There are no sweeps yet. Several seeds or swept keys make one.")
        st.stop()

    def title(study_id: str) -> str:
        study = known[study_id]
        started = datetime.fromisoformat(study.created).astimezone()
        count = f"{len(study.run_ids):,} run{'s' * (len(study.run_ids) != 1)}"
        return f"{study.name} ({count}, {started:%Y-%m-%d %H:%M:%S})"

    ids = list(known)
    chosen = st.selectbox(
        "Sweep",
        ids,
        index=ids.index(in_url) if in_url in known else 0,
        format_func=title,
        key="study",
        label_visibility="collapsed",
    )
    if in_url != chosen:
        st.query_params["study"] = chosen
    return known[chosen]


@st.dialog("Delete this sweep?")
def delete(study: Sweep) -> None:
    st.text(study.name)
    with_runs = st.checkbox(
        "Delete its runs too", help="For good, but for those that another sweep has as well."
    )
    with st.container(horizontal=True):
        confirmed = st.button("Yes, delete", type="primary")
        if st.button("Keep"):
            st.rerun()
    if confirmed:
        try:
            sweeps.discard_study(study, with_runs)
            st.query_params.pop("study", None)
            st.rerun()
        except UserError as error:
            st.error(literal(str(error)))


def progress(study: Sweep, standing: Standing) -> None:
    counts = dict(standing.counts)
    parts = [f"{counts.pop('finished', 0):,} of {len(study.run_ids):,} finished"]
    counts["deleted or damaged"] = len(study.run_ids) - len(standing.states)
    parts += [f"{count:,} {status}" for status, count in sorted(counts.items()) if count]
    if standing.under_way and (seconds := standing.seconds_left()) is not None:
        parts.append(f"about {duration(seconds)} left" if seconds else "measuring curvature")
    with st.container(border=True):
        with st.container(horizontal=True, vertical_alignment="center", wrap=False):
            st.progress(standing.share_done, ", ".join(parts))
            if any(standing.states[run]["status"] != "finished" for run in standing.under_way):
                st.button("Pause all", on_click=sweeps.pause_study, args=(study,))
            if standing.stalled:
                st.button("Resume all", type="primary", on_click=sweeps.start_study, args=(study,))
        stalled = {standing.states[run]["status"] for run in standing.stalled}
        if "queued" in stalled:
            st.warning("Nobody is going to train the queued runs. Resume all starts them here.")
        if "finished" in stalled:
            st.warning("The curvature of some runs is not measured. Resume all measures it.")
        if troubled := [(run, state) for run, state in standing.states.items() if state["message"]]:
            rows = [
                {"Run": run.name, "Status": state["status"], "Reason": state["message"]}
                for run, state in troubled
            ]
            st.dataframe(rows, hide_index=True)


def show_table(table: Table) -> None:
    st.dataframe(
        [dict(zip(table.columns, row, strict=True)) for row in table.rows], hide_index=True
    )


@st.cache_resource
def sweep_figure(metric: str) -> registry.Declaration:
    """Starts at the study's own metric, so that it marks the same winner."""
    declared = registry.get("figure", "sweep")
    field = declared.settings.model_fields["metric"]
    own: Any = (field.annotation, setting(metric, field.description or ""))
    return replace(declared, settings=create_model("Own", __base__=declared.settings, metric=own))


def findings(runs: list[RunFolder], groups: list[Group], options: SweepOptions) -> None:
    choice = choose_winner(groups, options)
    if len(groups) > 1:
        with st.container(border=True, gap="xsmall"):
            text = literal(choice.text)
            st.markdown(f"**{text}**" if choice.test_scores else text)
            if choice.test_scores:
                show_table(choice.test_scores)
                st.caption("The winner on test data, which played no part in picking it.")
        figure_card(sweep_figure(options.select), partial(build_figure, "sweep", runs), runs=runs)
    table = study_table(groups, options)
    show_table(table)
    st.caption(literal(" ".join([*table.notes, *table.cautions])))


def board(study: Sweep, options: SweepOptions, refreshing: bool) -> None:
    runs = study.runs()
    standing = Standing(runs, options)
    if bool(standing.under_way) != refreshing:
        st.rerun()
    if refreshing:
        ensure_workers()
    progress(study, standing)
    if standing.counts["finished"]:
        findings(runs, group_runs(runs), options)
    else:
        st.info("The results appear as runs finish.")


state_purpose("Runs started together, over seeds or values: their progress, and which did best.")
with st.container(horizontal=True, vertical_alignment="center"):
    study = pick_study()
    runs, options = study.runs(), sweep_options({"study": study.options})
    standing = Standing(runs, options)
    watched = {"run": [run.id for run in runs], "study": study.id}
    if len(runs) > MOST_LIVE_RUNS:
        watched["run"] = [run.id for run in (standing.under_way or runs)[:MOST_LIVE_RUNS]]
    st.page_link("pages/compare.py", label="Compare →", query_params={"study": study.id})
    st.page_link("pages/live.py", label="Live →", query_params=watched)
    share_menu(runs, study.name, "sweep", study=study)
    deleting = st.button("Delete")
if deleting:
    delete(study)
active = bool(standing.under_way)
every = max(REFRESH_SECONDS, len(runs) / RUNS_READ_IN_A_SECOND)
st.fragment(board, run_every=every if active else None)(study, options, active)
