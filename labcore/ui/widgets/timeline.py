"""The bar whose cursor moves every chart on the page, without a word to the server."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cache

import streamlit as st
from streamlit.components.v2.types import ComponentRenderer

from labcore.figures import player
from labcore.figures.plotted_run import plotted_runs
from labcore.store.run import RunFolder

_MOUNT = "export default ({ parentElement, data }) => Timeline.mount(parentElement, data);"
_REPORT = """export default ({ setStateValue, data }) => {
  const timeline = window.flatlabTimeline;
  const dragged = timeline?.bar.isConnected && timeline.step < Infinity;
  if (dragged && !data.known) setStateValue("step", timeline.wholeStep);
};"""


def timeline(runs: Sequence[RunFolder]) -> None:
    """A page has at most one. Call it at each refresh; its cursor stays until the runs change."""
    course = player.Course.of_runs(plotted_runs(runs))
    if course.tasks[1:] and not course.planned:  # methods that take no steps
        st.empty()  # keeps the charts in their places
    else:
        _component()(key="timeline", data=asdict(course))


def timeline_cursor() -> int | None:
    """For a dialog: the step that the cursor was dragged back to, which arrives with a rerun."""
    key = "timeline-cursor"
    step = st.session_state.get(key, {}).get("step")
    st.html(f"<style>.st-key-{key} {{ display: none; }}</style>")
    _reporter()(key=key, data={"known": step is not None}, on_step_change=lambda: None)
    return step


@cache
def _reporter() -> ComponentRenderer:
    return st.components.v2.component("flatlab_cursor", js=_REPORT)


@cache
def _component() -> ComponentRenderer:
    script, style = player.source("timeline.js") + _MOUNT, player.source("timeline.css")
    return st.components.v2.component(
        "flatlab_timeline", js=script, css=style, isolate_styles=False
    )
