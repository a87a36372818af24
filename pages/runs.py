"""The stored runs."""

from datetime import datetime
from typing import Any

import streamlit as st

from labcore.errors import UserError
from labcore.paths import home
from labcore.sharing.report import title_of
from labcore.store.run import LONGEST_NAME
from labcore.store.runs import delete_run, run_summaries, stored_run
from labcore.ui.views.fork_dialog import fork_dialog
from labcore.ui.views.sharing import import_box, share_menu
from labcore.ui.widgets.layout import page_header
from labcore.ui.widgets.messages import literal
from labcore.ui.widgets.pickers import invite_to_start

Summary = dict[str, Any]
FIGURES = {
    "Last accuracy": "last_accuracy",
    "Average accuracy": "average_accuracy",
    "Forgetting": "forgetting",
}
NUMBERS = (*FIGURES, "Disk (MB)")


@st.dialog("Rename run")
def rename(summary: Summary) -> None:
    with st.form("rename", border=False):
        name = st.text_input("Name", summary["name"], max_chars=LONGEST_NAME)
        if st.form_submit_button("Save", type="primary"):
            try:
                stored_run(summary["id"]).rename(name)
                st.rerun()
            except UserError as error:
                st.error(literal(str(error)))


@st.dialog("Delete for good?")
def delete(summaries: list[Summary]) -> None:
    st.text("\n".join(f"{summary['name']} ({summary['id']})" for summary in summaries))
    st.caption("Their histories, checkpoints and measurements go too. This cannot be undone.")
    with st.container(horizontal=True):
        confirmed = st.button("Yes, delete", type="primary")
        if st.button("Keep"):
            st.rerun()
    if confirmed:
        try:
            for summary in summaries:
                delete_run(summary["id"])
            st.rerun()
        except UserError as error:
            st.error(literal(str(error)))


def fork(summary: Summary) -> None:
    try:
        fork_dialog(stored_run(summary["id"]))
    except UserError as error:
        st.error(literal(str(error)))


def row(summary: Summary) -> dict[str, Any]:
    config, created = summary.get("config", {}), summary.get("created")
    # Rounded here, since the table would round ties the other way from the rest of the lab.
    figures = {label: summary.get(key) and round(summary[key], 1) for label, key in FIGURES.items()}
    return {
        "Name": summary["name"],
        "Status": summary["status"],
        "Data": config.get("data", {}).get("name"),
        "Scenario": config.get("data", {}).get("scenario"),
        "Seed": config.get("seed"),
        **figures,
        "Disk (MB)": summary.get("disk_bytes") and round(summary["disk_bytes"] / 1e6, 1),
        "Started": created and f"{datetime.fromisoformat(created).astimezone():%Y-%m-%d %H:%M}",
        "Id": summary["id"],
    }


page_header("Every stored run. Tick some to open, compare, share or delete them.")
stored = run_summaries()
if not stored:
    invite_to_start("There are no runs yet.")
    import_box()
    st.stop()

actions = st.container(horizontal=True, vertical_alignment="center")
table = st.dataframe(
    [row(summary) for summary in stored],
    hide_index=True,
    on_select="rerun",
    selection_mode="multi-row",
    placeholder="–",
    # Ticks are row numbers, so they must not outlive the list that they were made in.
    key=f"runs-{hash(tuple(summary['id'] for summary in stored))}",
    column_config={name: st.column_config.NumberColumn(format="%.1f") for name in NUMBERS},
)
ticked = [stored[index] for index in table["selection"]["rows"]]
for summary in ticked:
    if summary["message"]:
        st.warning(literal(f"{summary['name']}: {summary['message']}"))
st.caption(
    "Accuracies are percent; an unfinished run's are of its tasks so far. "
    + literal(f"The runs are stored in {home()}.")
)

with actions:
    in_url = {"run": [summary["id"] for summary in reversed(ticked)]}
    if st.button("Open", type="primary", disabled=not ticked):
        st.switch_page("pages/live.py", query_params=in_url)
    if st.button("Open landscape", disabled=not ticked):
        st.switch_page("pages/landscape.py", query_params=in_url)
    if st.button("Compare", disabled=len(ticked) < 2):
        st.switch_page("pages/compare.py", query_params=in_url)
    if st.button("Fork", disabled=len(ticked) != 1) and ticked:
        fork(ticked[0])
    if st.button("Rename", disabled=len(ticked) != 1) and ticked:
        rename(ticked[0])
    if st.button("Delete", disabled=not ticked):
        delete(ticked)
    readable = [stored_run(summary["id"]) for summary in reversed(ticked) if "config" in summary]
    share_menu(readable, title_of(readable, None), "runs")
    import_box()
    st.caption(f"{len(ticked)} of {len(stored)} ticked" if ticked else "Tick runs in the table.")
