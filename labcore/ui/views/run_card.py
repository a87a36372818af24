"""The row of runs' cards, which is also the page's legend, and the dialog that a card opens."""

import html
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from pathlib import Path

import streamlit as st

from labcore.comparison.labels import naming_of
from labcore.durations import duration
from labcore.figures.palette import Dash, RunStyle, run_styles
from labcore.jobs import control
from labcore.store.access import write_refusal
from labcore.store.derived.scores import by_kind, empty_score_notes
from labcore.store.run import RunFolder
from labcore.store.schema.events import Note
from labcore.store.schema.run import Results, State, Status
from labcore.ui.views.fork_dialog import WIDTH, fork_form, offer_parent
from labcore.ui.views.form_state import form_query
from labcore.ui.widgets.dialogs import open_dialog
from labcore.ui.widgets.messages import literal, showing_errors
from labcore.ui.widgets.refresh import refresh_while_busy
from labcore.ui.widgets.timeline import timeline_cursor

MOST_LIVE_RUNS = 6
"""More runs than this are followed on the Sweeps page, and not each on a card."""
REFRESH_SECONDS = 1.5
"""On two cores, each refresh takes about half a second away from training."""
_KEPT_END = 9
"""A name that is too long loses its middle, because similar runs' names differ at the end."""
_DASH_PIXELS: dict[Dash, tuple[int, ...]] = {
    "solid": (22, 0),
    "dash": (9, 4),
    "dot": (3, 3),
    "dashdot": (7, 3, 2, 3),
}


def follow_runs(runs: list[RunFolder], draw: Callable[[bool], None]) -> None:
    """Keeps the runs' cards up to date, and what `draw` puts under them.

    `draw` is told whether any run is active. That is read first, so the last pass misses nothing.
    """
    styles = run_styles(runs)

    def any_active() -> bool:
        if not all(run.path.exists() for run in runs):
            st.rerun()
        return any(run.status.active for run in runs)

    def draw_all(active: bool) -> None:
        with st.container(horizontal=True, wrap=len(runs) > MOST_LIVE_RUNS, key="run-cards"):
            for run, style in zip(runs, styles, strict=True):
                run_card(run, style, runs)
        draw(active)

    st.html(Path(__file__).with_suffix(".css"))
    refresh_while_busy(any_active, draw_all, REFRESH_SECONDS)


def run_card(run: RunFolder, style: RunStyle, shown: list[RunFolder]) -> None:
    state = run.state()
    with st.container(gap=None, key=f"status-{run.id}"):
        action = "Details" if run.manifest.tracked else "Steer"
        st.html(_card_html(state, style, _troubles(run, state), action))
        if st.button(literal(f"{action} {style.name}"), key=f"open-{run.id}", width="stretch"):
            open_dialog(style.name, partial(run_details, run, shown), width=WIDTH, position="right")
        if not run.manifest.tracked:
            _pause_or_resume(run, state.status)


def _troubles(run: RunFolder, state: State) -> list[str]:
    return [*filter(None, [state.message]), *run.warnings()]


def _card_html(state: State, style: RunStyle, troubles: list[str], action: str) -> str:
    words = [_progress_text(state)]
    if troubles:
        words = [f"⚠ {words[0]}", *troubles]
    elif state.results.accuracy_matrix:
        kind, scores = next(iter(by_kind(state.results).items()))
        words.append(f"{scores.last_accuracy:.1f}% {kind.replace('incremental', 'incr.')}")
    start, end = map(html.escape, (style.label[:-_KEPT_END], style.label[-_KEPT_END:]))
    bar = ""
    if not state.status.ended:
        bar = f'<footer style="width:{state.share_done:.1%};background:{style.colour}"></footer>'
    return (
        f'<div class="run-card{" troubled" * bool(troubles)}"><header>'
        f'<i style="background:{_swatch(style)}"></i><span>{start}</span><span>{end}</span>'
        f"<small>{action} ›</small></header><p>{html.escape(' · '.join(words))}</p>{bar}</div>"
    )


def _swatch(style: RunStyle) -> str:
    stops = (
        f"{'transparent' if index % 2 else style.colour} 0 {end}px"
        for index, end in enumerate(accumulate(_DASH_PIXELS[style.dash]))
    )
    return f"repeating-linear-gradient(90deg, {', '.join(stops)})"


def _progress_text(state: State) -> str:
    if state.status is Status.RUNNING and (progress := state.progress):
        left = "" if progress.seconds_left is None else f", {duration(progress.seconds_left)} left"
        if encoding := progress.encoding:
            return f"Encoding {encoding.done:,}/{encoding.total:,}{left}"
        return f"Task {progress.task}/{progress.tasks}{left}"
    return state.status.capitalize()


def _pause_or_resume(run: RunFolder, status: Status) -> None:
    if not status.ended:
        label, icon, act = (
            ("Pause", ":material/pause:", control.pause)
            if status.active
            else ("Resume", ":material/play_arrow:", control.resume)
        )
        # A key for each, so that a late second click on Resume does not pause.
        key = f"toggle-{label}-{run.id}"
        refusal = literal(write_refusal(run.path)) or None
        st.button(
            label,
            key,
            help=refusal,
            on_click=act,
            args=(run,),
            icon=icon,
            type="tertiary",
            disabled=bool(refusal),
        )


def run_details(run: RunFolder, shown: list[RunFolder]) -> None:
    state, naming = run.state(), naming_of(run)
    for trouble in _troubles(run, state):
        st.warning(literal(trouble))
    if run.manifest.tracked:
        st.caption("Your own script trains this run, so it is paused and changed there.")
    else:
        with showing_errors():
            fork_form(run, shown, timeline_cursor())
    with st.container(border=True, gap="xsmall"):
        parts = map(naming.value, ("data.name", "model.name", "method.name"))
        device = f", on {run.manifest.device}" if run.manifest.device else ""
        st.markdown(literal(f"{', '.join(parts)}, seed {naming.value('seed')}{device}"))
        if state.results.accuracy_matrix:
            st.markdown(_results_text(state.results))
            for text in empty_score_notes(run.manifest):
                st.caption(text)
        for note in run.history().events(Note)[-3:]:
            st.caption(literal(note.text))
        with st.expander("All settings", type="compact"):
            st.code((run.path / "config.toml").read_text("utf-8-sig"), "toml")
        edits = {"Edit and run again →": [run]}
        if len(shown) > 1:
            edits[f"Edit all {len(shown)} →"] = shown
        with st.container(horizontal=True):
            for label, runs in edits.items():
                if not any(each.manifest.tracked for each in runs):
                    st.page_link("pages/setup.py", label=label, query_params=form_query(runs))
        offer_parent(run, shown)


def _results_text(results: Results) -> str:
    kinds = by_kind(results)
    own = next(iter(kinds))
    told = "task-incremental" if "task-incremental" in kinds else own
    lines = []
    for kind, scores in kinds.items():
        parts = [f"last {scores.last_accuracy:.1f}%", f"average {scores.average_accuracy:.1f}%"]
        if scores.forgetting is not None:
            parts.append(f"forgetting {scores.forgetting:.1f}")
            parts.append(f"backward transfer {scores.backward_transfer:.1f}")
        if kind == told and results.forward_transfer is not None:
            parts.append(f"forward transfer {results.forward_transfer:.1f}")
        if kind == own and results.validation:
            parts.append(f"validation {results.validation.last_accuracy:.1f}%")
        if kind == own and (others := results.other_classifiers):
            parts[0] += f" by {results.classifier}"
            parts[1:1] = (f"{each.last_accuracy:.1f}% by {name}" for name, each in others.items())
        lines.append(f"**{kind.capitalize()}:** {literal(', '.join(parts))}")
    return "  \n".join(lines)
