"""The stored runs."""

from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

import streamlit as st

from labcore.errors import UserError
from labcore.paths import home
from labcore.sharing.report import title_of
from labcore.store.listing import disk_bytes
from labcore.store.run import LONGEST_NAME, RunFolder
from labcore.store.runs import delete_run, run_ids, stored_run
from labcore.store.schema.run import Status
from labcore.ui.views.fork_dialog import fork_dialog
from labcore.ui.views.sharing import import_box, share_menu
from labcore.ui.widgets.dialogs import close_dialog, confirm_or_keep, open_dialog
from labcore.ui.widgets.layout import page_header
from labcore.ui.widgets.messages import literal, showing_errors
from labcore.ui.widgets.pickers import invite_to_start, listed_names

RUNS = home() / "runs"  # once, since finding the store again for each of 1,000 runs would be felt
WARNING_SIGN = "⚠"
NUMBERS = ("Last accuracy", "Average accuracy", "Forgetting", "Disk (MB)")
COLUMNS = ("Name", "Status", "Data", "Scenario", "Seed", *NUMBERS, "Started", "Id")


class Row(NamedTuple):
    id: str
    name: str
    """As it is stored. The table's cell adds what tells the run from the others."""
    messages: list[str]
    cells: dict[str, Any]
    run: RunFolder | None = None
    """None for a folder that cannot be read."""


def read_row(run_id: str) -> Row:
    try:
        run = RunFolder(RUNS / run_id)
        run.check_config()
        name, state, warnings = run.name, run.state(with_matrices=False), run.warnings()
    except UserError as error:
        return Row(run_id, run_id, [str(error)], {"Name": run_id, "Status": Status.FAILED.value})
    scores, megabytes = state.results, disk_bytes(run.path) / 1e6
    numbers = scores.last_accuracy, scores.average_accuracy, scores.forgetting, megabytes
    cells = {
        "Status": state.status.value + f" {WARNING_SIGN}" * bool(warnings),
        "Data": run.config["data"]["name"],
        "Scenario": run.config["data"]["scenario"],
        "Seed": run.config["seed"],
        # Rounded here, since the table would round ties the other way from the rest of the lab.
        **{label: n and round(n, 1) for label, n in zip(NUMBERS, numbers, strict=True)},
        "Started": f"{datetime.fromisoformat(run.manifest.created).astimezone():%Y-%m-%d %H:%M}",
    }
    return Row(run_id, name, list(filter(None, [state.message, *warnings])), cells, run)


def read_rows() -> list[Row]:
    """Newest first."""
    rows = list(map(read_row, run_ids()))
    rows.sort(key=lambda row: row.run.manifest.created if row.run else "", reverse=True)
    names = listed_names({row.run: row.name for row in rows if row.run})
    for row in rows:
        row.cells.setdefault("Name", names.get(row.id))
    return rows


def tick_rows(rows: list[Row]) -> list[Row]:
    """Draws the table, and gives the rows that are ticked in it.

    The browser keeps a tick at its place on the screen. If the cells of a sorted table changed,
    another run would move under it. So other cells make a new table, ticked again by id.
    """
    cells = [dict.fromkeys(COLUMNS) | row.cells | {"Id": row.id} for row in rows]
    key = f"runs-{hash(repr(cells))}"
    last_key, ids = st.session_state.get("ticked-runs", (key, set()))
    # A table's state goes when the user leaves the page, and its ticks go with it.
    ids = ids if last_key in st.session_state else set()
    # Left to itself, the column cuts off the end of a name, which is where similar runs differ.
    name_width = 24 + 7 * max(len(row.cells["Name"]) for row in rows)
    table = st.dataframe(
        cells,
        hide_index=True,
        on_select="rerun",
        selection_mode="multi-row",
        selection_default={
            "selection": {"rows": [n for n, row in enumerate(rows) if row.id in ids]}
        },
        placeholder="–",
        key=key,
        column_config={
            "Name": st.column_config.TextColumn(width=max(name_width, 80)),
            **{name: st.column_config.NumberColumn(format="%.1f") for name in NUMBERS},
        },
    )
    ticked = [rows[number] for number in table["selection"]["rows"]]
    st.session_state["ticked-runs"] = key, {row.id for row in ticked}
    return ticked


def rename(row: Row) -> None:
    with st.form("rename", border=False), showing_errors():
        name = st.text_input("Name", row.name, max_chars=LONGEST_NAME)
        if st.form_submit_button("Save", type="primary"):
            stored_run(row.id).rename(name)
            close_dialog()


def delete(rows: list[Row]) -> None:
    st.text("\n".join(f"{row.cells['Name']} ({row.id})" for row in rows))
    st.caption("Their histories, checkpoints and analyses go too. This cannot be undone.")

    def delete_all() -> None:
        for row in rows:
            delete_run(row.id)

    confirm_or_keep("delete", delete_all)


def offer_actions(ticked: list[Row]) -> None:
    in_url = {"run": [row.id for row in reversed(ticked)]}
    if st.button("Open", type="primary", disabled=not ticked):
        st.switch_page("pages/live.py", query_params=in_url)
    if st.button("Open landscape", disabled=not ticked):
        st.switch_page("pages/landscape.py", query_params=in_url)
    if st.button("Compare", disabled=len(ticked) < 2):
        st.switch_page("pages/compare.py", query_params=in_url)
    if st.button("Fork", disabled=len(ticked) != 1) and ticked:
        with showing_errors():
            fork_dialog(stored_run(ticked[0].id))
    if st.button("Rename", disabled=len(ticked) != 1) and ticked:
        open_dialog("Rename run", partial(rename, ticked[0]))
    if st.button("Delete", disabled=not ticked) and ticked:
        open_dialog("Delete for good?", partial(delete, ticked))
    readable = [stored_run(row.id) for row in reversed(ticked) if row.run]
    share_menu(readable, title_of(readable, None), "runs")


@st.fragment
def table_and_actions(rows: list[Row]) -> None:
    """A tick reruns only this, with the same rows, so a sorted table lasts while runs train."""
    actions = st.container(horizontal=True, vertical_alignment="center")
    ticked = tick_rows(rows)
    if not {row.id for row in ticked} <= set(run_ids()):
        st.rerun()  # one was deleted elsewhere
    for row in ticked:
        if row.messages:
            st.warning(literal(f"{row.cells['Name']}: {' '.join(row.messages)}"))
    with actions:
        offer_actions(ticked)
        import_box()
        st.caption(f"{len(ticked)} of {len(rows)} ticked" if ticked else "Tick runs in the table.")


page_header("Every stored run. Tick some to open, compare, share or delete them.")
if stored := read_rows():
    table_and_actions(stored)
    st.caption(
        "Accuracies are percent; an unfinished run's are of its tasks so far. "
        f"{WARNING_SIGN} marks a run with warnings: tick it to read them. "
        + literal(f"The runs are stored in {home()}.")
    )
else:
    invite_to_start("There are no runs yet.")
    import_box()
