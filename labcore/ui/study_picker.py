"""Choosing a study, or any number of runs. The choice lives in the URL."""

from datetime import datetime
from itertools import pairwise

import streamlit as st

from labcore.errors import UserError
from labcore.store.run import RunFolder
from labcore.store.studies import Sweep, stored_sweep, stored_sweeps
from labcore.ui.run_picker import invite_to_start, readable_runs, warn_of_missing
from labcore.ui.text import literal

_CHOSEN_RUNS = "runs"
_RECENT = 12
_TOGETHER_SECONDS = 5


def pick_study_or_runs(key: str) -> tuple[Sweep | None, list[RunFolder]]:
    """Stops the page, with a hint, when there is nothing to show."""
    readable, labels, problems = readable_runs()
    studies = {study.id: study for study in stored_sweeps()}
    asked_runs, asked_study = st.query_params.get_all("run"), st.query_params.get("study")
    if asked_study and asked_study not in studies:
        try:
            stored_sweep(asked_study)
        except UserError as error:
            st.warning(literal(str(error)))
    warn_of_missing([run_id for run_id in asked_runs if run_id not in readable], problems)
    if not readable:
        invite_to_start("There are no runs yet. Train a few seeds of two steps or methods.")
        st.stop()

    source_key, runs_key = f"{key}-source", f"{key}-runs"
    if st.session_state.get(source_key) not in (*studies, _CHOSEN_RUNS):
        default = _CHOSEN_RUNS if asked_runs else _newest_work(studies, readable)
        st.session_state[source_key] = asked_study if asked_study in studies else default
    left, right = st.columns([1, 3])
    source = left.selectbox(
        "Study",
        [*studies, _CHOSEN_RUNS],
        format_func=lambda i: f"{studies[i].name} · {i[-4:]}" if i in studies else "Chosen runs",
        key=source_key,
        label_visibility="collapsed",
    )
    if study := studies.get(source):
        st.query_params.pop("run", None)
        st.query_params["study"] = study.id
        chosen = [run_id for run_id in study.run_ids if run_id in readable]
        if lost := len(study.run_ids) - len(chosen):
            st.warning(
                f"Deleted or damaged, and left out: {lost} of this study's {len(study.run_ids)} "
                "runs. That may bias the means."
            )
    else:
        st.query_params.pop("study", None)
        wanted = st.session_state.get(runs_key, asked_runs or _recent(readable))
        st.session_state[runs_key] = [i for i in dict.fromkeys(wanted) if i in readable]
        chosen = right.multiselect(
            "Runs",
            list(readable),
            format_func=labels.__getitem__,
            key=runs_key,
            placeholder="Choose runs",
            label_visibility="collapsed",
        )
        if chosen != asked_runs:
            st.query_params["run"] = chosen
    if not chosen:
        st.info("Choose a study, or one run or more, above.")
        st.stop()
    return study, [readable[run_id] for run_id in chosen]


def show_study(key: str, study: Sweep) -> None:
    """For a widget's callback: turns the picker to this study."""
    st.session_state[f"{key}-source"] = study.id


def _newest_work(studies: dict[str, Sweep], readable: dict[str, RunFolder]) -> str:
    """The newest study, unless runs were started after it."""
    study, run = next(iter(studies.values()), None), next(iter(readable.values()))
    current = study and (run.id in study.run_ids or study.created >= run.manifest["created"])
    return study.id if study and current else _CHOSEN_RUNS


def _recent(readable: dict[str, RunFolder]) -> list[str]:
    """The runs that were last started together, or if that is one run, the newest few."""
    times = (datetime.fromisoformat(run.manifest["created"]) for run in readable.values())
    gaps = ((later - earlier).total_seconds() for later, earlier in pairwise(times))
    together = next((n for n, gap in enumerate(gaps, 1) if gap > _TOGETHER_SECONDS), len(readable))
    return list(readable)[: together if together > 1 else _RECENT][::-1]
