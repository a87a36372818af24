"""A run's progress and results, with its buttons to pause, resume and fork it."""

from collections.abc import Callable

import streamlit as st

from labcore.comparison.labels import shown_names
from labcore.durations import duration
from labcore.figures.palette import run_colour
from labcore.jobs import control
from labcore.store.run import RunFolder
from labcore.store.schema.events import Note
from labcore.store.schema.run import Results, State, Status
from labcore.ui.views.fork_dialog import fork_button
from labcore.ui.widgets.messages import literal
from labcore.ui.widgets.refresh import refresh_while_busy

MOST_LIVE_RUNS = 6
"""More runs than this are followed on the Sweeps page, and not each on a card."""
CARDS_IN_A_ROW = 3
REFRESH_SECONDS = 1.0


def follow_runs(runs: list[RunFolder], draw: Callable[[bool], None]) -> None:
    """Keeps the runs' cards up to date, and what `draw` puts under them.

    `draw` is told whether any run is active. That is read first, so the last pass misses nothing.
    """

    def any_active() -> bool:
        if not all(run.path.exists() for run in runs):
            st.rerun()
        return any(run.status.active for run in runs)

    def draw_all(active: bool) -> None:
        names = dict(zip(runs, shown_names(runs), strict=True))
        with st.container():
            for start in range(0, len(runs), CARDS_IN_A_ROW):
                cells = st.columns(min(len(runs), CARDS_IN_A_ROW))
                for cell, run in zip(cells, runs[start:], strict=False):
                    with cell:
                        run_card(run, names[run])
        draw(active)

    refresh_while_busy(any_active, draw_all, REFRESH_SECONDS)


def run_card(run: RunFolder, name: str) -> None:
    state = run.state()
    progress = state.progress
    with st.container(border=True, gap="xsmall", height="stretch", key=f"status-{run.id}"):
        with st.container(horizontal=True, vertical_alignment="center", gap="xsmall", wrap=False):
            st.html(f'<span style="color:{run_colour(run)}">●</span>', width="content")
            st.markdown(f"**{literal(name)}**", width="stretch")
            if state.status.active:
                st.button("Pause", key=f"pause-{run.id}", on_click=control.pause, args=(run,))
            elif state.status.resumable:
                st.button("Resume", key=f"resume-{run.id}", on_click=control.resume, args=(run,))
            if progress:
                fork_button(run)
        # Not `share_done`, which would fill the bar of a run that diverged.
        done = progress.step / max(progress.total_steps, 1) if progress else 0.0
        st.progress(min(done, 1.0), literal(_progress_text(state, run.manifest.device)))
        if state.results.accuracy_matrix:
            st.caption(_results_text(state.results))
        if state.message:
            st.error(literal(state.message))
        for note in run.history().events(Note)[-3:]:
            st.caption(literal(f"Note: {note.text}"))


def _progress_text(state: State, device: str | None) -> str:
    status, progress = state.status, state.progress
    if status is Status.QUEUED:
        return "Queued: waiting for a free worker"
    parts = [status.capitalize() + (f" on {device}" if device else "")]
    if progress and status is not Status.FINISHED:
        parts.append(f"task {progress.task} of {progress.tasks}")
    if progress and status is Status.RUNNING and progress.seconds_left is not None:
        parts.append(f"{duration(progress.seconds_left)} left")
    elif progress:
        parts.append(f"{progress.step:,} steps")
    return ", ".join(parts)


def _results_text(results: Results) -> str:
    by_class, by_task = results.class_incremental, results.task_incremental
    headline = f"Accuracy **{by_class.last_accuracy:.1f}%**"
    if by_class != by_task:
        headline += f" class-incremental, **{by_task.last_accuracy:.1f}%** task-incremental"
    if others := results.other_classifiers:
        rest = (f"{literal(name)} {scores.last_accuracy:.1f}%" for name, scores in others.items())
        headline += f" by {literal(results.classifier)} ({', '.join(rest)})"
    parts = [f"average {results.average_accuracy:.1f}%"]
    if results.forgetting is not None:
        parts.append(f"forgetting {results.forgetting:.1f}")
        parts.append(f"backward transfer {results.backward_transfer:.1f}")
        parts.append(f"forward transfer {results.forward_transfer:.1f}")
    if results.validation:
        parts.append(f"validation accuracy {results.validation.last_accuracy:.1f}%")
    return f"{headline}  \n{', '.join(parts).capitalize()}"
