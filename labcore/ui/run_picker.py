"""Choosing runs. The choice lives in the URL, and follows the user from page to page."""

import streamlit as st

from labcore.errors import UserError
from labcore.store.run import RunFolder
from labcore.store.runs import run_ids, stored_run
from labcore.ui.text import literal

NEWEST_BY_DEFAULT = 3
MOST_SHOWN = 12


def pick_runs(key: str, most: int = MOST_SHOWN) -> list[RunFolder]:
    """Stops the page, with a hint, when there is nothing to show."""
    readable, problems = readable_runs()
    asked = st.query_params.get_all("run")
    for run_id in dict.fromkeys(asked):
        if run_id not in readable:
            missing = f"There is no run '{run_id}'. It may have been deleted."
            st.warning(literal(problems.get(run_id, missing)))
    if not readable:
        st.info("There are no runs yet.")
        st.page_link("pages/setup.py", label="Start an experiment")
        st.stop()

    if key not in st.session_state:
        remembered = [i for i in st.session_state.get("chosen_runs", []) if i in readable]
        st.session_state[key] = asked or remembered or list(readable)[:NEWEST_BY_DEFAULT][::-1]
    kept = [run_id for run_id in dict.fromkeys(st.session_state[key]) if run_id in readable]
    st.session_state[key] = kept[:most]
    chosen = st.multiselect(
        "Runs",
        list(readable),
        format_func=lambda run_id: f"{readable[run_id].name} · {run_id[-6:]}",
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


def readable_runs() -> tuple[dict[str, RunFolder], dict[str, str]]:
    """The runs, newest first, and what is wrong with each of the others."""
    runs, problems = [], {}
    for run_id in run_ids():
        try:
            run = stored_run(run_id)
            runs.append((run.manifest["created"], run.name, run))
        except UserError as error:
            problems[run_id] = str(error)
    runs.sort(key=lambda entry: entry[0], reverse=True)
    return {run.id: run for *_, run in runs}, problems
