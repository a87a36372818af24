"""Choosing runs. The choice lives in the URL, and follows the user from page to page."""

import streamlit as st

from labcore.comparison.labels import some_of
from labcore.store.run import RunFolder
from labcore.store.runs import read_each
from labcore.ui.text import literal

NEWEST_BY_DEFAULT = 3
MOST_SHOWN = 12
MOST_CAUSES = 3


def pick_runs(key: str, most: int = MOST_SHOWN) -> list[RunFolder]:
    """Stops the page, with a hint, when there is nothing to show."""
    readable, labels, problems = readable_runs()
    asked = st.query_params.get_all("run")
    warn_of_missing([run_id for run_id in asked if run_id not in readable], problems)
    if not readable:
        invite_to_start("There are no runs yet.")
        st.stop()

    if key not in st.session_state:
        remembered = [i for i in st.session_state.get("chosen_runs", []) if i in readable]
        st.session_state[key] = asked or remembered or list(readable)[:NEWEST_BY_DEFAULT][::-1]
    kept = [run_id for run_id in dict.fromkeys(st.session_state[key]) if run_id in readable]
    st.session_state[key] = kept[:most]
    chosen = st.multiselect(
        "Runs",
        list(readable),
        format_func=labels.__getitem__,
        key=key,
        max_selections=most,
        placeholder="Choose runs",
        label_visibility="collapsed",
    )
    st.session_state["chosen_runs"] = chosen
    if chosen != asked:
        st.query_params["run"] = chosen
    if not chosen:
        st.info("Choose one run or more above.")
        st.stop()
    return [readable[run_id] for run_id in chosen]


def invite_to_start(text: str) -> None:
    st.info(text)
    if st.button("Start an experiment", type="primary"):
        st.switch_page("pages/setup.py")


def warn_of_missing(run_ids: list[str], problems: dict[str, str]) -> None:
    causes = [
        problems.get(run_id, f"There is no run '{run_id}'. It may have been deleted.")
        for run_id in dict.fromkeys(run_ids)
    ]
    if causes:
        st.warning(literal(some_of(causes, MOST_CAUSES, "\n")))


def readable_runs() -> tuple[dict[str, RunFolder], dict[str, str], dict[str, str]]:
    """By id: the runs, newest first; their labels; and what is wrong with each of the others."""
    found, problems = read_each(lambda run: (run.manifest["created"], run.name, run))
    entries = sorted(found.values(), key=lambda entry: entry[0], reverse=True)
    labels = {run.id: f"{name} · {run.id[-6:]}" for _, name, run in entries}
    return {run.id: run for *_, run in entries}, labels, problems
