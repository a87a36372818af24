"""Runs overlaid while they train."""

from functools import partial

import streamlit as st

from labcore import registry
from labcore.figures.build import live_figure_names
from labcore.store.run import RunFolder
from labcore.store.studies import sweep_ids
from labcore.ui.views.run_card import follow_runs
from labcore.ui.widgets.figures import preload_plotly, runs_figure
from labcore.ui.widgets.layout import page_header
from labcore.ui.widgets.pickers import pick_runs
from labcore.ui.widgets.refresh import BriefWait

SIDE_BY_SIDE = ("loss", "gradient-norm")


def draw_figures(runs: list[RunFolder], wait: BriefWait, active: bool) -> None:
    # Every figure has its place from the start: a chart that moved would lose its zoom.
    places = dict(zip(SIDE_BY_SIDE, st.columns(len(SIDE_BY_SIDE)), strict=True))
    places |= {name: st.container() for name in registry.names("figure") if name not in places}
    wait.until(lambda: any(run.history().series_names() for run in runs) or not active)
    names = live_figure_names(runs)
    for name in names:
        with places[name]:
            runs_figure(name, runs)
    if not names:
        st.info("The charts appear with the first steps.")


links = page_header("Runs as they train. Drag on a chart to zoom, and double-click to go back.")
preload_plotly()
chosen = pick_runs("live-runs")
ids = {"run": [run.id for run in chosen]}
if (sweep_id := st.query_params.get("study")) in sweep_ids():
    links.page_link("pages/sweeps.py", label="Sweep →", query_params={"study": sweep_id})
links.page_link("pages/compare.py", label="Compare →", query_params=ids)
links.page_link("pages/landscape.py", label="Open the landscape →", query_params=ids)
follow_runs(chosen, partial(draw_figures, chosen, BriefWait()))
