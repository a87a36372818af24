"""Preview a data set and its tasks; add your own."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from labcore import registry
from labcore.config.experiment import DataConfig
from labcore.data import library
from labcore.data.dataset import Dataset, load_dataset
from labcore.data.library.dependents import dependents_of
from labcore.data.library.importing import add_dataset, saved_uploads
from labcore.data.library.storing import check_name
from labcore.data.preview import class_counts, preview_tasks
from labcore.data.readers.options import ImportOptions
from labcore.errors import UserError
from labcore.settings import validate
from labcore.ui.views.benchmark_download import (
    FIELDS,
    download_offer,
    importing,
    size_field,
    typed_path,
    without_flags,
)
from labcore.ui.views.feature_cache import feature_cache
from labcore.ui.views.import_preview import import_preview
from labcore.ui.views.stream_picture import scatter
from labcore.ui.widgets.dialogs import close_dialog, confirm_or_keep, open_dialog
from labcore.ui.widgets.fields import Fields, by_key
from labcore.ui.widgets.figures import chart
from labcore.ui.widgets.layout import page_header
from labcore.ui.widgets.messages import literal, showing_errors

MOST_TASKS, MOST_NAMES = 10, 8
WAYS = ["Files", "A folder", "A path"]
ACCEPTED = (
    "Images in class folders or with a table of their labels, also as a zip or tar; a table as "
    "text, .xlsx or Parquet; a NumPy .npz; or IDX files. With no test split, a stratified one is "
    "made."
)
# A refusal that names one of these opens the preview, which has their fields.
IN_THE_PREVIEW = (
    "--label",
    "--drop",
    "--one-hot",
    "--drop-incomplete",
    "--image-column",
    "--sheet",
    "--ignore",
)
# Part of the widgets' keys, so that each addition is selected and leaves an empty form.
additions = st.session_state.get("additions", 0)


def choose_stream(name: str, dataset: Dataset) -> DataConfig:
    fields, (left, right) = Fields(f"data/{name}"), st.columns(2)
    usual = "domain" if dataset.domain_names else "class"
    with left:
        scenario = fields.menu("data.scenario", "Scenario", registry.declared("scenario"), usual)
    count = len(dataset.domain_names) or min(5, max(2, len(dataset.class_names) // 2))
    with right:
        tasks = fields.parameter("data.tasks", by_key({"": DataConfig})["tasks"], count)
    return validate(DataConfig, {"name": name, "scenario": scenario.name, "tasks": tasks}, "data.")


def show_tasks(dataset: Dataset, config: DataConfig) -> None:
    previews, count = preview_tasks(config, MOST_TASKS)
    chosen = {key: getattr(config, key) for key in ("name", "scenario", "tasks")}
    in_url = {f"data.{key}": json.dumps(value, ensure_ascii=False) for key, value in chosen.items()}
    if st.button("Train on these tasks", type="primary"):
        st.switch_page("pages/setup.py", query_params=in_url)
    if figure := scatter(dataset, config):
        chart(figure, "samples")
        st.caption(figure.caption)
    for number, task in enumerate(previews, start=1):
        names = ", ".join(task.classes[:MOST_NAMES]) + ", …" * (len(task.classes) > MOST_NAMES)
        sizes = f"{task.train_size:,} training, {task.test_size:,} test"
        with st.container(gap="xxsmall"):
            st.markdown(f"**Task {number}** · {literal(task.name or names)} :gray[({sizes})]")
            if task.strip is not None:
                st.image(task.strip, width="stretch", output_format="PNG")
    if count > len(previews):
        st.caption(f"The first {len(previews)} of {count} tasks.")


def show_dataset(name: str, details: DeltaGenerator) -> None:
    """No global may hold the data set: Windows cannot delete it while its samples are mapped."""
    dataset = load_dataset(name)
    with details:
        manifest = library.manifests().get(name)
        for note in manifest.notes if manifest else []:
            st.caption(literal(f"Note: {without_flags(note)}"))
        # Folded, so that the form under it is in view.
        with st.expander(f"{len(dataset.class_names):,} classes", type="compact"):
            st.dataframe(class_counts(dataset), hide_index=True, height="auto", row_height=26)
        # By name, so that a click on a data set that has just gone cannot fall on another.
        if manifest and st.button("Remove from the store", key=f"remove-{name}"):
            confirm("remove", name, partial(library.remove, name))
    with showing_errors():
        show_tasks(dataset, choose_stream(name, dataset))


def add_form(key: str) -> None:
    """The form for the user's own data. A new `key` empties it."""
    st.caption(literal(ACCEPTED))
    way = st.segmented_control("From", WAYS, default=WAYS[0], required=True)
    with st.form(key, border=False):
        uploads, typed = [], ""
        if way == "A path":
            typed = st.text_input(
                "Folder or file on the lab's machine", help="Best for large sets."
            )
        else:
            several: Any = "directory" if way == "A folder" else True
            uploads = st.file_uploader("Upload", accept_multiple_files=several, key=f"{key}/{way}")
        name = st.text_input("Name", placeholder="As the file is called").strip()
        with st.expander("Advanced", type="compact"):
            label = st.text_input(FIELDS["--label"], help="If it is not label, class, target or y.")
            size = size_field(
                "Empty: as they are if all are alike and small, else at most 64.", f"{key}/size"
            )
            replace = st.checkbox(FIELDS["--replace"])
        with st.container(horizontal=True):
            adding = st.form_submit_button("Add", type="primary")
            previewing = st.form_submit_button("Preview", help="Also offers choices about columns.")
    if not adding and not previewing:
        return
    if not uploads and not typed.strip():
        st.error("Choose a file or folder first.")
        return
    origin = Path(uploads[0].name).parts[0] if uploads else typed_path(typed).name
    name = name or Path(origin.removesuffix(".gz")).stem
    files: Any = [(upload.name, upload) for upload in uploads]

    def source() -> AbstractContextManager[Path]:
        return saved_uploads(files) if files else nullcontext(typed_path(typed))

    def store(options: ImportOptions) -> None:
        with importing() as progress, source() as path:
            add_dataset(
                path, name, replace=replace, origin=origin, progress=progress, **asdict(options)
            )
        st.session_state["additions"] = additions + 1
        st.query_params.from_dict({"data.name": json.dumps(name, ensure_ascii=False)})
        st.session_state["just-added"] = name
        close_dialog()

    def add(options: ImportOptions) -> None:
        if (replace or name not in library.names()) and dependents_of(name).warnings():
            confirm("replace", name, partial(store, options))
        else:
            store(options)

    with importing():  # before any choices are made in vain
        check_name(name, replace)
    options = ImportOptions(label=label.strip() or None, size=size)
    if adding:
        try:
            add(options)
        except UserError as error:
            previewing = any(FIELDS[flag] in str(error) for flag in IN_THE_PREVIEW)
            if not previewing:
                raise
    if previewing:
        draw = partial(import_preview, source, origin, options, add)
        open_dialog(f"Add {name}", draw, width="large")


def confirm(verb: str, name: str, act: Callable[[], None]) -> None:
    """Says which runs need the data set, and asks whether to `verb` it."""

    def ask() -> None:
        st.text(name)
        for warning in (warnings := dependents_of(name).warnings()):
            st.warning(literal(warning))
        st.caption(f"{'' if warnings else 'No run uses it. '}The files that it was read from stay.")
        confirm_or_keep(verb, act)

    open_dialog(f"{verb.capitalize()} this data set?", ask)


if added := st.session_state.pop("just-added", None):  # the top of the page may be out of view
    st.toast(literal(f"Added {added}. Its tasks are at the top of the page."), duration="long")
page_header("See how a data set is cut into tasks, or add your own images or table.")
side, main = st.columns([1, 2], gap="large")
with side:
    fields = Fields(f"data-{additions}")
    name = fields.menu("data.name", "Data set", registry.declared("dataset"), "fashion-mini").name
    details = st.container()
    with st.container(border=True), showing_errors():
        st.markdown("**Add your own**")
        add_form(f"add-{additions}")
    feature_cache()

with main:
    if download_offer(name):
        st.stop()
    show_dataset(name, details)
