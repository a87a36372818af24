"""Choose an experiment and start it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import streamlit as st
import tomli_w

from labcore import registry
from labcore.comparison.labels import some_of
from labcore.config.experiment import Experiment
from labcore.config.naming import Naming
from labcore.config.presets import presets
from labcore.config.sweep_files import SweepOptions, expand, sweep_options
from labcore.config.toml import parse_toml
from labcore.durations import duration
from labcore.errors import UserError
from labcore.jobs import sweeps
from labcore.jobs.overview import estimate_seconds, to_train
from labcore.jobs.runs import plan_all
from labcore.settings import Settings, setting, validate
from labcore.store.run import RunFolder
from labcore.store.schema.base import Table
from labcore.ui.views.benchmark_download import download_offer
from labcore.ui.views.experiment_form import ExperimentForm, start_and_follow
from labcore.ui.views.form_state import preset_values, widget_names
from labcore.ui.views.stream_picture import stream_picture
from labcore.ui.widgets.downloads import file_link
from labcore.ui.widgets.fields import Fields, by_key, from_url
from labcore.ui.widgets.figures import preload_plotly
from labcore.ui.widgets.history import url_widget_key
from labcore.ui.widgets.layout import terms_menu
from labcore.ui.widgets.messages import literal, showing_errors

VALIDATION_SHARE = 0.1
STYLE = """<style>
.stMain [data-testid="stMainBlockContainer"] { padding-bottom: 12rem; }
.stMain { scroll-padding-bottom: 7rem; }
.st-key-form [data-testid="stColumn"] [data-testid="stLayoutWrapper"] > .stVerticalBlock {
  row-gap: 0.4rem;
}
[class*="st-key-pills-"] [data-testid="stCaptionContainer"] { padding-top: 0.3rem; }
.st-key-stream p { line-height: 1.25; }
.st-key-start-bar {
  position: fixed; inset: auto 0 0; z-index: 100; box-sizing: border-box;
  padding: 0.5rem max(2.5rem, 50vw - 710px);
  background: light-dark(#f7f7f5, #22221f); border-top: 1px solid #8884;
}
.st-key-summary { max-height: 9rem; padding-bottom: 0.2rem; overflow: hidden auto; }
.st-key-seeds .stNumberInput { display: flex; align-items: center; gap: 0.5rem; }
.st-key-seeds label { flex: none; margin: 0; gap: 0.3rem; }
.st-key-seeds label + div { min-width: 0; }
</style>"""


class Extras(Settings):
    """The form's two settings that are no keys of an experiment."""

    seeds: int = setting(
        1,
        "How often to repeat each run, each time with the next seed. One run proves nothing: "
        "three or more give means with intervals.",
        ge=1,
        le=100,
    )
    hold_out: bool = setting(
        False,
        "A winner is picked only on validation data, which is then kept out of training.",
        label=f"Hold out {VALIDATION_SHARE:.0%} to pick a winner on",
    )


def extra_field(fields: Fields, key: str, defaults: Table) -> Any:
    parameter = by_key({"": Extras})[key]
    value = fields.parameter(key, parameter, defaults.get(key, parameter.default))
    try:
        return getattr(validate(Extras, {key: value}), key)
    except UserError as error:
        raise UserError(str(error).replace(key, f"“{parameter.label}”", 1)) from None


def choose_preset() -> str:
    known = presets()
    names, key = list(known), url_widget_key("preset")
    left, right = st.columns([4, 8.5], vertical_alignment="center")
    name = left.selectbox(
        "Preset",
        names,
        index=names.index(from_url("preset", names, names[0])),
        format_func=lambda name: (
            f"{name}: {known[name]['about']['title']}"
            + " (needs a GPU)" * ("paper" in known[name]["about"])
        ),
        key=key,
        on_change=lambda: st.query_params.from_dict({"preset": st.session_state[key]}),
        help="A preset fills in everything below. Change whatever you like afterwards.",
    )
    if name != from_url("preset", names, names[0]):  # the top bar's link empties the URL
        st.query_params["preset"] = name
    right.caption(literal(known[name]["about"]["description"]))
    if (paper := known[name]["about"].get("paper")) and paper["figures"]:
        steps = paper["figures"].items()
        figures = "; ".join(f"{registry.get('step', step).label} {value}" for step, value in steps)
        theirs = f"The paper's {paper['metric']} ({paper['source']}), not measured here: {figures}."
        st.info(literal(theirs))
    return name


def unknown_in_link() -> list[str]:
    """The URL's keys that are no settings, and a preset that does not exist."""
    known = {"preset", *Extras.model_fields, *widget_names()}
    return [
        f"{name}={value}"
        for name, value in st.query_params.items()
        if name not in known or (name == "preset" and value not in presets())
    ]


def offer_downloads(names: list[str]) -> None:
    for name in dict.fromkeys(names):
        with picture_place:
            if download_offer(name):
                label = registry.get("dataset", name).label
                raise UserError(f"{label} is not stored yet. Get it above, or choose other data.")


def describe(experiments: list[Experiment], found: Sequence[RunFolder | None]) -> None:
    plans, left = plan_all(experiments), to_train(found)
    count = f"{len(plans):,} runs" if len(plans) > 1 else "1 run"
    if stored := len(plans) - len(left):
        count += f", {stored:,} already trained"
    if left:
        seconds = estimate_seconds([experiments[i] for i in left], [plans[i] for i in left])
        count += f", about {duration(seconds)}"
        if encoding := max(plans[i].encoding_seconds for i in left):
            count += f", or {duration(seconds + encoding)} the first time,"
    st.markdown(f"**{count}** on {plans[0].device}, {plans[0].parameters:,} parameters.")
    published: list[str] = []
    beyond: list[str] = []
    for experiment, planned in zip(experiments, plans, strict=True):
        (published if planned.published else beyond).append(Naming.of(experiment).title)
    kinds = {"As published": published, "Extensions beyond the papers": beyond}
    lines = (f"{kind}: {', '.join(dict.fromkeys(runs))}." for kind, runs in kinds.items() if runs)
    st.caption(literal(" ".join(lines)))
    for note in dict.fromkeys(note for planned in plans for note in planned.notes):
        st.caption(f":orange[:material/warning:] {literal(worded(note))}")


def table_of_form(form: ExperimentForm, fields: Fields, name: str) -> Table:
    with seeds_place:
        seeds = (
            1 if "seed" in form.swept_keys else extra_field(fields, "seeds", preset_values(name))
        )
    table = form.table(seeds)
    tuned = [key for key in form.swept_keys if key != "seed"]
    if tuned and not table["data"]["validation"] and "data.validation" not in tuned:
        with offer_place:
            if extra_field(fields, "hold_out", {}):
                table["data"]["validation"] = VALIDATION_SHARE
    return {"study": {"name": f"{name}: {' × '.join(tuned)}" if tuned else name}, **table}


with st.container(horizontal=True, vertical_alignment="center", wrap=False):
    st.subheader("How does the shape of the loss decide what a network forgets?", anchor=False)
    st.page_link("pages/tour.py", label="New here? Take the tour →")
    terms_menu()
st.html(STYLE)
link_place, body = st.empty(), st.container(key="form", gap="xsmall")
with st.container(horizontal=True, vertical_alignment="center"):
    with st.popover("Start from a TOML file", type="tertiary"):
        upload = st.file_uploader("An experiment or a sweep", type="toml", max_upload_size=1)
    download_place = st.container(width="content")
# Fixed to the window, so that Start and what stops it are in view beside any setting.
with st.container(horizontal=True, vertical_alignment="center", wrap=False, key="start-bar"):
    description_place = st.container(gap="xxsmall", key="summary")
    offer_place = st.container(width="content")
    seeds_place = st.container(width=210, key="seeds")
    start_place = st.container(width="content")

experiments: list[Experiment] = []
options, as_sweep = SweepOptions(), False
worded: Callable[[str], str] = str
picture_place = body
try:
    if upload:
        body.info(literal(f"{upload.name} takes the form's place until you remove it, below."))
        table = parse_toml(upload.getvalue(), upload.name)
        body.code(tomli_w.dumps(table), language="toml")
        options = sweep_options({"study": {"name": Path(upload.name).stem}}, table)
    else:
        with body:
            preset_name = choose_preset()
            fields = Fields(preset_name)
            form = ExperimentForm(fields, preset_values(preset_name))
        worded, picture_place = form.in_its_words, form.picture_place
        try:
            # Whatever is wrong with the data is said once, by the check of the whole experiment.
            with picture_place, suppress(UserError):
                stream_picture(form.data())
            table = table_of_form(form, fields, preset_name)
        finally:
            if ignored := [*unknown_in_link(), *fields.ignored]:
                left_out = some_of([each[:80] for each in ignored], most=10)
                link_place.warning(
                    literal(f"The form cannot use this part of the link: {left_out}.")
                )
        options = sweep_options(table)
    candidates, as_sweep = expand(table), bool(upload) or "sweep" in table
    offer_downloads([each.data.name for each in candidates])
    found: Sequence[RunFolder | None] = [None] * len(candidates)
    with description_place:
        if as_sweep:
            found = sweeps.matching_runs(candidates, sweeps.sweep_id(candidates, options))
        describe(candidates, found)
    experiments = candidates
    if not upload:
        with download_place:
            content = tomli_w.dumps(table).encode()
            file_link("Download as TOML", lambda: content, f"{preset_name}.toml", "setup")
except UserError as error:
    description_place.error(literal(worded(str(error))))
if start_place.button("Start", type="primary", disabled=not experiments, width=140) and experiments:
    with showing_errors(description_place):
        start_and_follow(experiments, options, as_sweep)
preload_plotly()
