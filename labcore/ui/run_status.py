"""A run's progress and results, with its buttons to pause, resume and fork it."""

from typing import Any

import streamlit as st

from labcore.durations import duration
from labcore.figures.palette import run_colour
from labcore.jobs import control
from labcore.store.run import ACTIVE, RESUMABLE, RunFolder
from labcore.ui.fork_dialog import fork_button
from labcore.ui.text import literal


def run_status(run: RunFolder) -> None:
    summary = run.summary()
    status, progress = summary["status"], summary["progress"]
    with st.container(border=True, gap="xsmall", height="stretch", key=f"status-{run.id}"):
        with st.container(horizontal=True, vertical_alignment="center", gap="xsmall", wrap=False):
            st.html(f'<span style="color:{run_colour(run)}">●</span>', width="content")
            st.markdown(f"**{literal(summary['name'])}**", width="stretch")
            if status in ACTIVE:
                st.button("Pause", key=f"pause-{run.id}", on_click=control.pause, args=(run,))
            elif status in RESUMABLE:
                st.button("Resume", key=f"resume-{run.id}", on_click=control.resume, args=(run,))
            if progress:
                fork_button(run)
        done = progress["step"] / progress["total_steps"] if progress else 0.0
        st.progress(min(done, 1.0), literal(_where(summary)))
        if summary["accuracy_matrix"]:
            st.caption(_results(summary))
        if summary["message"]:
            st.error(literal(summary["message"]))
        for note in run.history().events("note")[-3:]:
            st.caption(literal(f"Note: {note['text']}"))


def _where(summary: dict[str, Any]) -> str:
    status, progress = summary["status"], summary["progress"]
    if status == "queued":
        return "Queued: waiting for a free worker"
    parts = [status.capitalize() + (f" on {summary['device']}" if summary["device"] else "")]
    if progress and status != "finished":
        parts.append(f"task {progress['task']} of {progress['tasks']}")
    if status == "running" and progress.get("seconds_left") is not None:
        parts.append(f"{duration(progress['seconds_left'])} left")
    elif progress:
        parts.append(f"{progress['step']:,} steps")
    return ", ".join(parts)


def _results(summary: dict[str, Any]) -> str:
    by_class, by_task = (
        summary[k]["last_accuracy"] for k in ("class_incremental", "task_incremental")
    )
    parts = [f"average {summary['average_accuracy']:.1f}%"]
    if summary["forgetting"] is not None:
        parts.append(f"forgetting {summary['forgetting']:.1f}")
        parts.append(f"backward transfer {summary['backward_transfer']:.1f}")
        parts.append(f"forward transfer {summary['forward_transfer']:.1f}")
    headline = f"Accuracy **{by_class:.1f}%**"
    if summary["class_incremental"] != summary["task_incremental"]:
        headline += f" class-incremental, **{by_task:.1f}%** task-incremental"
    if others := summary.get("other_classifiers"):
        rest = (
            f"{literal(name)} {scores['last_accuracy']:.1f}%" for name, scores in others.items()
        )
        headline += f" by {literal(summary['classifier'])} ({', '.join(rest)})"
    if "validation" in summary:
        parts.append(f"validation accuracy {summary['validation']['last_accuracy']:.1f}%")
    return f"{headline}  \n{', '.join(parts).capitalize()}"
