"""Sending runs to a colleague, and taking theirs in."""

import io
import re
from collections.abc import Sequence

import streamlit as st

from labcore.errors import UserError
from labcore.sharing.importing import Imported, import_archive
from labcore.sharing.packing import files_of, refuse_training, write_archive
from labcore.sharing.report import report_html
from labcore.store.run import RunFolder
from labcore.store.studies import Sweep
from labcore.ui.widgets.downloads import file_link
from labcore.ui.widgets.messages import literal

# A download is made in the server's memory.
LARGEST_DOWNLOAD = 10**9


def share_menu(
    runs: Sequence[RunFolder],
    name: str,
    key: str,
    sweep: Sweep | None = None,
    over: Sequence[str] = (),
) -> None:
    """Offers a report and an archive. `name` is the report's title, and the files' name."""
    menu = st.popover("Share", key=f"share-{key}", disabled=not runs, on_change="rerun")
    if not (runs and menu.open):
        return  # so that a closed menu costs no look at the runs' files
    runs, stem = list(runs), re.sub(r"[^\w+]+", "-", name).strip("-")[:60] or "runs"
    with menu:
        st.caption("One file with the results and figures, for any browser.")
        file_link(
            "Report (HTML)",
            lambda: report_html(runs, name, sweep, over).encode(),
            f"{stem}.html",
            f"report-{key}",
        )
        st.caption("The runs themselves, for another Flatlab to import.")
        checkpoints = st.checkbox(
            "With checkpoints, to measure and resume", value=True, key=f"checkpoints-{key}"
        )
        try:
            _check_packable(runs, checkpoints)
        except UserError as error:
            st.info(literal(str(error)))
            return

        def archive() -> bytes:
            write_archive(runs, content := io.BytesIO(), sweep, checkpoints=checkpoints)
            return content.getvalue()

        file_link("Archive (zip)", archive, f"{stem}.zip", f"archive-{key}")


def _check_packable(runs: Sequence[RunFolder], checkpoints: bool) -> None:
    refuse_training(runs)
    try:
        size = sum(p.stat().st_size for run in runs for p in files_of(run, checkpoints).values())
    except OSError:
        raise UserError("The runs' files are changing. Try again in a moment.") from None
    if size > LARGEST_DOWNLOAD:
        raise UserError(
            f"These files hold {size / 1e9:.1f} GB, too much for a download. Leave the checkpoints "
            "out, or run: flatlab pack RUN...|SWEEP -o FILE.zip"
        )


def import_box() -> None:
    """Takes an archive in, and then draws the whole page again, so that it lists the new runs."""
    imports = st.session_state.get("imports", 0)
    with st.popover("Import", key="import"):
        label = "An archive from another Flatlab, or a zipped run folder"
        # A new key empties the uploader, and frees the upload's memory.
        if file := st.file_uploader(label, type="zip", key=f"import-file-{imports}"):
            st.session_state["imports"] = imports + 1
            try:
                st.session_state["import_outcome"] = import_archive(file)
            except UserError as error:
                st.session_state["import_outcome"] = str(error)
            st.rerun()
        outcome = st.session_state.get("import_outcome")
        if isinstance(outcome, Imported):
            st.success(outcome.headline)
            for note in outcome.notes:
                st.warning(literal(note))
        elif outcome:
            st.error(literal(outcome))
        else:
            st.caption("An archive holds only data. Nothing in it is run, and no run starts.")
