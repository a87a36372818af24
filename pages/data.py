"""Preview a data set and its tasks; add your own."""

import json

import streamlit as st

from labcore import registry
from labcore.config.experiment import DataConfig
from labcore.data import library
from labcore.data.catalogue.obtain import entries
from labcore.data.dataset import Dataset, load_dataset
from labcore.data.preview import class_counts, preview_tasks
from labcore.errors import UserError
from labcore.settings import parameters, validate
from labcore.ui.data_forms import add_form, obtain_form, remove_dialog
from labcore.ui.fields import Fields
from labcore.ui.purpose import state_purpose
from labcore.ui.text import literal

MOST_TASKS, MOST_NAMES = 10, 8
# Part of the widgets' keys, so that each addition is selected and leaves an empty form.
additions = st.session_state.get("additions", 0)


def show_added(name: str | None) -> None:
    if name:
        st.session_state["additions"] = additions + 1
        st.query_params.from_dict({"data.name": json.dumps(name, ensure_ascii=False)})
        st.session_state["just-added"] = name
        st.rerun()


def choose_stream(name: str, dataset: Dataset) -> DataConfig:
    fields, (left, right) = Fields(f"data/{name}"), st.columns(2)
    usual = "domain" if dataset.domain_names else "class"
    with left:
        scenario = fields.one("data.scenario", "Scenario", registry.declared("scenario"), usual)
    count = len(dataset.domain_names) or min(5, max(2, len(dataset.class_names) // 2))
    with right:
        (parameter,) = (each for each in parameters(DataConfig) if each.key == "tasks")
        tasks = fields.parameter("data.tasks", parameter, count)
    return validate(DataConfig, {"name": name, "scenario": scenario.name, "tasks": tasks}, "data.")


def show_tasks(config: DataConfig) -> None:
    previews, count = preview_tasks(config, MOST_TASKS)
    chosen = {key: getattr(config, key) for key in ("name", "scenario", "tasks")}
    in_url = {f"data.{key}": json.dumps(value, ensure_ascii=False) for key, value in chosen.items()}
    if st.button("Train on these tasks", type="primary"):
        st.switch_page("pages/setup.py", query_params=in_url)
    for number, task in enumerate(previews, start=1):
        names = ", ".join(task.classes[:MOST_NAMES]) + ", …" * (len(task.classes) > MOST_NAMES)
        sizes = f"{task.train_size:,} training, {task.test_size:,} test"
        with st.container(gap="xxsmall"):
            st.markdown(f"**Task {number}** · {literal(task.name or names)} :gray[({sizes})]")
            if task.strip is not None:
                st.image(task.strip, width="stretch", output_format="PNG")
    if count > len(previews):
        st.caption(f"The first {len(previews)} of {count} tasks.")


if added := st.session_state.pop("just-added", None):  # the top of the page may be out of view
    st.toast(literal(f"Added {added}. Its tasks are at the top of the page."), duration="long")
state_purpose("See how a data set is cut into tasks, or add your own images or table.")
side, main = st.columns([1, 2], gap="large")
with side:
    fields = Fields(f"data-{additions}")
    name = fields.one("data.name", "Data set", registry.declared("dataset"), "fashion-mini").name
    details = st.container()
    with st.container(border=True):
        st.markdown("**Add your own**")
        show_added(add_form(f"add-{additions}"))

with main:
    try:
        dataset = load_dataset(name)
    except UserError:
        if name not in entries() or name in library.manifests():
            raise
        show_added(obtain_form(entries()[name]))
        st.stop()
    with details:
        manifest = library.manifests().get(name, {})
        for note in manifest.get("notes", []):
            st.caption(literal(f"Note: {note}"))
        # Folded, so that the form under it is in view.
        with st.expander(f"{len(dataset.class_names):,} classes", type="compact"):
            st.dataframe(class_counts(dataset), hide_index=True, height="auto", row_height=26)
        if manifest and st.button("Remove from the store"):
            remove_dialog(name)
    try:
        show_tasks(choose_stream(name, dataset))
    except UserError as error:
        st.error(literal(str(error)))
