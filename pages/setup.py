"""Choose an experiment and start it."""

import streamlit as st

from labcore import registry
from labcore.config import Experiment
from labcore.errors import UserError
from labcore.jobs import control
from labcore.jobs.planning import estimate_seconds
from labcore.study.expand import expand
from labcore.study.presets import presets
from labcore.training.plan import plan
from labcore.ui.experiment_form import ExperimentForm
from labcore.ui.fields import Fields
from labcore.ui.frame import duration
from labcore.ui.text import literal


def choose_preset() -> tuple[str, list[Experiment]]:
    known = presets()
    names, in_url = list(known), st.query_params.get("preset")
    name = st.selectbox(
        "Preset",
        names,
        index=names.index(in_url) if in_url in known else 0,
        format_func=lambda name: (
            f"{name}: {known[name]['about']['title']}"
            + " (needs a GPU)" * ("paper" in known[name]["about"])
        ),
        key="preset",
        on_change=lambda: st.query_params.from_dict({"preset": st.session_state["preset"]}),
        help="A preset fills in everything below. Change whatever you like afterwards.",
    )
    st.caption(literal(known[name]["about"]["description"]))
    if (paper := known[name]["about"].get("paper")) and paper["figures"]:
        steps = paper["figures"].items()
        figures = "; ".join(f"{registry.get('step', step).label} {value}" for step, value in steps)
        theirs = f"The paper's {paper['metric']} ({paper['source']}), not measured here: {figures}."
        st.info(literal(theirs))
    return name, expand(known[name])


def describe(experiments: list[Experiment]) -> None:
    plans = [plan(experiment) for experiment in experiments]
    count = f"{len(plans)} runs" if len(plans) > 1 else "1 run"
    st.markdown(
        f"**{count}, about {duration(estimate_seconds(experiments, plans))}** on {plans[0].device}, "
        f"{plans[0].parameters:,} parameters."
    )
    standings: dict[str, list[str]] = {"As published": [], "Extensions beyond the papers": []}
    for experiment, planned in zip(experiments, plans, strict=True):
        labels = (experiment.declaration(kind).label for kind in ("method", "step"))
        standings[list(standings)[not planned.published]].append(" + ".join(labels))
    lines = (
        f"{kind}: {', '.join(dict.fromkeys(runs))}." for kind, runs in standings.items() if runs
    )
    st.caption(literal(" ".join(lines)))
    for note in dict.fromkeys(note for planned in plans for note in planned.notes):
        st.warning(literal(note))


st.subheader("How does the shape of the loss decide what a network forgets?", anchor=False)
left, right = st.columns(2, gap="large")
with left:
    preset_name, preset = choose_preset()
form = ExperimentForm(Fields(preset_name), preset, presets()[preset_name].get("sweep", {}))

with right.container(horizontal=True, vertical_alignment="center", height="stretch", wrap=False):
    experiments = []
    with st.container(gap="xxsmall"):
        try:
            candidates = form.experiments()
            describe(candidates)
            experiments = candidates
        except UserError as error:
            st.error(literal(str(error)))
    if st.button("Start", type="primary", disabled=not experiments, width=140) and experiments:
        started = control.start(experiments)
        st.switch_page("pages/live.py", query_params={"run": [run.id for run in started]})
