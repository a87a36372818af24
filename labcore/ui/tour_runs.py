"""A chapter's runs: the button that starts them, their figures, and what they measured."""

from functools import partial

import streamlit as st

from labcore import registry
from labcore.analysis.measure import make_request
from labcore.errors import UserError
from labcore.figures.build import build_figure, live_figure_names
from labcore.jobs import sweeps
from labcore.jobs.attendance import ENDED
from labcore.jobs.control import Measurement
from labcore.jobs.pool import ensure_workers
from labcore.store.run import ACTIVE, RunFolder
from labcore.ui.downloads import figure_card
from labcore.ui.measurements import while_measuring
from labcore.ui.run_status import run_status
from labcore.ui.text import literal
from labcore.ui.tour_chapters import Chapter

REFRESH_SECONDS = 1.0


def chapter_runs(chapter: Chapter) -> None:
    experiments = chapter.experiments
    found = sweeps.matching_runs(experiments, sweeps.sweep_id(experiments, chapter.options))
    runs = [run for run in found if run]
    if len(runs) < len(found):
        _offer(chapter, len(found) - len(runs), len(runs))
        return
    active = _any_active(runs)
    st.fragment(_board, run_every=REFRESH_SECONDS if active else None)(chapter, runs, active)
    if chapter.analyses and all(run.status == "finished" for run in runs):
        wanted = [
            Measurement(run, kind, make_request(run, kind, {}))
            for kind in chapter.analyses
            for run in runs
        ]
        while_measuring(wanted, partial(_analyses, chapter, runs))


def _offer(chapter: Chapter, missing: int, stored: int) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        label = "Train 1 network" if missing == 1 else f"Train {missing} networks"
        pressed = st.button(label, type="primary", key="tour-train")
        reused = f" Already stored, and reused: {stored}." if stored else ""
        st.caption(f"Real training, on this machine. The runs are kept under Runs.{reused}")
    if pressed:
        try:
            sweeps.start_study(sweeps.prepare_study(chapter.experiments, chapter.options))
        except UserError as error:
            st.error(literal(str(error)))
        else:
            st.rerun()


def _any_active(runs: list[RunFolder]) -> bool:
    return any(run.status in ACTIVE for run in runs)


def _board(chapter: Chapter, runs: list[RunFolder], refreshing: bool) -> None:
    if not all(run.path.exists() for run in runs) or _any_active(runs) != refreshing:
        st.rerun()
    if refreshing:
        ensure_workers()
    for cell, run in zip(st.columns(len(runs)), runs, strict=True):
        with cell:
            run_status(run)
    with st.container():
        if not chapter.analyses or any(run.status != "finished" for run in runs):
            _guidance(chapter, runs)
    available = live_figure_names(runs)
    for name in chapter.figures:
        if name in available:
            figure_card(registry.get("figure", name), partial(build_figure, name, runs), runs)


def _analyses(chapter: Chapter, runs: list[RunFolder], measurements: list[Measurement]) -> None:
    with st.container():
        _guidance(chapter, runs)
    for name in chapter.figures:
        entry = registry.get("figure", name)
        asked = (each.record for each in measurements if each.kind == entry.target.analysis)
        records = [record for record in asked if record]
        with st.container():
            if len(records) == len(runs):
                figure_card(entry, partial(build_figure, name, runs, records), runs, records)


def _guidance(chapter: Chapter, runs: list[RunFolder]) -> None:
    st.markdown(f"**What to look for.** {chapter.look}")
    if sentence := chapter.measured(runs):
        st.info(f"**In these runs, of one seed.** {literal(sentence)}")
    elif any(run.status in ENDED and run.status != "finished" for run in runs):
        st.caption("A run diverged, so there are no final numbers to compare.")
    else:
        st.caption("The numbers appear here when the runs are finished and measured.")
