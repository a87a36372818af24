"""The sweeps: their progress, and what they found."""

from functools import partial

import streamlit as st

from labcore import registry
from labcore.comparison.groups import group_runs
from labcore.comparison.labels import shown_names
from labcore.comparison.sweeps import choose_winner, sweep_table, swept_keys
from labcore.comparison.tables import TextTable
from labcore.config.sweep_files import SweepOptions, sweep_options
from labcore.durations import duration
from labcore.jobs import sweeps
from labcore.jobs.overview import SweepProgress
from labcore.store.run import RunFolder
from labcore.store.schema.run import Status
from labcore.store.studies import Sweep
from labcore.ui.views.run_card import MOST_LIVE_RUNS
from labcore.ui.views.sharing import share_menu
from labcore.ui.views.sweep_summary import sweep_summary
from labcore.ui.widgets.dialogs import confirm_or_keep, open_dialog
from labcore.ui.widgets.figures import groups_figure
from labcore.ui.widgets.layout import page_header
from labcore.ui.widgets.messages import literal
from labcore.ui.widgets.pickers import pick_sweep
from labcore.ui.widgets.refresh import refresh_while_busy

REFRESH_SECONDS = 2.0
RUNS_READ_IN_A_SECOND = 100


def delete(sweep: Sweep) -> None:
    st.text(sweep.name)
    with_runs = st.checkbox(
        "Delete its runs too", help="For good, but for those that another sweep has as well."
    )

    def discard() -> None:
        sweeps.discard_sweep(sweep, with_runs)
        st.query_params.pop("study", None)

    confirm_or_keep("delete", discard)


def show_progress(sweep: Sweep, progress: SweepProgress) -> None:
    counts = {status.value: count for status, count in progress.counts.items()}
    parts = [f"{counts.pop(Status.FINISHED, 0):,} of {len(sweep.run_ids):,} finished"]
    counts["deleted or damaged"] = len(sweep.run_ids) - len(progress.states)
    parts += [f"{count:,} {status}" for status, count in sorted(counts.items()) if count]
    if progress.under_way and (seconds := progress.seconds_left()) is not None:
        parts.append(f"about {duration(seconds)} left" if seconds else "measuring")
    with st.container():
        with st.container(horizontal=True, vertical_alignment="center", wrap=False):
            st.progress(progress.share_done, ", ".join(parts))
            if {progress.states[run].status for run in progress.under_way} - {Status.FINISHED}:
                st.button("Pause all", on_click=sweeps.pause_sweep, args=(sweep,))
            if progress.stalled:
                st.button("Resume all", type="primary", on_click=sweeps.start_sweep, args=(sweep,))
        stalled = {progress.states[run].status for run in progress.stalled}
        if Status.QUEUED in stalled:
            st.warning("Nobody is going to train the queued runs. Resume all starts them here.")
        if Status.FINISHED in stalled:
            st.warning("Some runs are not measured. Resume all measures them.")


def show_table(table: TextTable) -> None:
    st.dataframe(
        [dict(zip(table.columns, row, strict=True)) for row in table.rows], hide_index=True
    )


def show_results(sweep: Sweep, runs: list[RunFolder], options: SweepOptions) -> None:
    groups, missing = group_runs(runs), len(sweep.run_ids) - len(runs)
    if swept_keys(groups):
        sweep_summary(groups, runs, sweep)
    else:
        groups_figure(registry.get("figure", "compare-curves"), groups, runs)
    if test_scores := choose_winner(groups, options.select, missing).test_scores:
        st.markdown("**The winner on test data,** which played no part in picking it")
        show_table(test_scores)
    table = sweep_table(groups, options, missing)
    st.markdown(f"**Every setting on {table.records[0]['split']} data**")
    show_table(table)
    if table.cautions:
        st.warning("\n".join(f"- {literal(text)}" for text in table.cautions))
    with st.expander("How to read it", type="compact"):
        st.caption(literal(" ".join(table.notes)))


def show_troubles(progress: SweepProgress) -> None:
    if any(state.message for state in progress.states.values()):
        named = zip(shown_names(list(progress.states)), progress.states.values(), strict=True)
        rows = [
            {"Run": name, "Status": state.status.value, "Reason": state.message}
            for name, state in named
            if state.message
        ]
        st.dataframe(rows, hide_index=True)


def draw_sweep(sweep: Sweep, options: SweepOptions, progress: SweepProgress) -> None:
    show_progress(sweep, progress)
    with st.container():
        if progress.counts[Status.FINISHED]:
            show_results(sweep, list(progress.states), options)
        else:
            st.info("The results appear as runs finish.")
    show_troubles(progress)


page_header("Runs started together, over seeds or values: their progress, and which did best.")
with st.container(horizontal=True, vertical_alignment="center"):
    sweep = pick_sweep()
    runs, options = sweep.runs(), sweep_options({"study": sweep.options})
    watched = {"run": [run.id for run in runs], "study": sweep.id}
    if len(runs) > MOST_LIVE_RUNS:
        under_way = SweepProgress(runs, options).under_way
        watched["run"] = [run.id for run in (under_way or runs)[:MOST_LIVE_RUNS]]
    st.page_link("pages/compare.py", label="Compare →", query_params={"study": sweep.id})
    st.page_link("pages/live.py", label="Live →", query_params=watched)
    share_menu(runs, sweep.name, "sweep", sweep=sweep)
    # By id, so that a click on a sweep that has just gone cannot fall on the next one.
    if st.button("Delete", key=f"delete-{sweep.id}"):
        open_dialog("Delete this sweep?", partial(delete, sweep))
refresh_while_busy(
    lambda: SweepProgress(sweep.runs(), options),
    partial(draw_sweep, sweep, options),
    max(REFRESH_SECONDS, len(runs) / RUNS_READ_IN_A_SECOND),
    lambda progress: bool(progress.under_way),
)
