"""Runs overlaid while they train."""

from functools import partial

import streamlit as st

from labcore import registry
from labcore.figures.build import build_figure, live_figure_names
from labcore.jobs.pool import ensure_workers
from labcore.store.run import ACTIVE, RunFolder
from labcore.store.studies import sweep_ids
from labcore.ui.chart import prepare_for_charts
from labcore.ui.downloads import figure_card
from labcore.ui.patience import Patience
from labcore.ui.purpose import state_purpose
from labcore.ui.run_picker import pick_runs
from labcore.ui.run_status import run_status

REFRESH_SECONDS = 1.0
RUNS_IN_A_ROW = 3
SIDE_BY_SIDE = ("loss", "gradient-norm")


def any_active(runs: list[RunFolder]) -> bool:
    return any(run.status in ACTIVE for run in runs)


def board(runs: list[RunFolder], refreshing: bool, patience: Patience) -> None:
    # Read before the logs, so that the last refresh draws everything.
    if any_active(runs) != refreshing:
        st.rerun()
    if refreshing:
        ensure_workers()
    with st.container():
        for start in range(0, len(runs), RUNS_IN_A_ROW):
            cells = st.columns(min(len(runs), RUNS_IN_A_ROW))
            for cell, run in zip(cells, runs[start : start + RUNS_IN_A_ROW], strict=False):
                with cell:
                    run_status(run)

    # Every figure has its place from the start: a chart that moved would lose its zoom.
    places = dict(zip(SIDE_BY_SIDE, st.columns(len(SIDE_BY_SIDE)), strict=True))
    places |= {name: st.container() for name in registry.names("figure") if name not in places}
    patience.wait_for(lambda: any(run.history().series_names() for run in runs) or not refreshing)
    names = live_figure_names(runs)
    for name in names:
        with places[name]:
            figure_card(registry.get("figure", name), partial(build_figure, name, runs), runs)
    if not names:
        st.info("The charts appear with the first steps.")


links = state_purpose("Runs as they train. Drag on a chart to zoom, and double-click to go back.")
prepare_for_charts()
chosen = pick_runs("live-runs")
ids = {"run": [run.id for run in chosen]}
if (study_id := st.query_params.get("study")) in sweep_ids():
    links.page_link("pages/sweeps.py", label="Sweep →", query_params={"study": study_id})
links.page_link("pages/compare.py", label="Compare →", query_params=ids)
links.page_link("pages/landscape.py", label="Open the landscape →", query_params=ids)
active = any_active(chosen)
st.fragment(board, run_every=REFRESH_SECONDS if active else None)(chosen, active, Patience())
