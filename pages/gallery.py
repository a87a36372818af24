"""The papers' figures, redrawn at our scale from this store's runs."""

from functools import partial

import streamlit as st

from labcore.claims.wording import failure
from labcore.gallery.drawing import entry_figure
from labcore.gallery.entry import entries
from labcore.gallery.progress import READY, Progress, prepare_entry, progress_of
from labcore.jobs import control
from labcore.jobs.overview import SweepProgress
from labcore.jobs.sweeps import start_sweep
from labcore.registry import Declaration
from labcore.store.schema.run import Status
from labcore.ui.views.analyses import follow_analyses
from labcore.ui.widgets.figures import figure_card
from labcore.ui.widgets.layout import page_header
from labcore.ui.widgets.messages import literal, showing_errors
from labcore.ui.widgets.refresh import refresh_while_busy

REFRESH_SECONDS = 1.5
STYLE = """<style>
.st-key-entries button, .st-key-entries button > div { justify-content: start; text-align: left; }
.st-key-entries button { min-height: 0; }
</style>"""


def choose(name: str) -> None:
    st.query_params["entry"] = name


def menu(found: list[Progress], chosen: Progress) -> None:
    for source in dict.fromkeys(each.entry.source for each in found):
        st.caption(literal(source))
        for each in (each for each in found if each.entry.source == source):
            title = literal(f"{each.entry.place}. {each.entry.title}")
            label = f"**{title}**" if each is chosen else title
            st.button(
                label + " :green[:material/check:]" * (each.state == READY),
                key=f"entry-{each.entry.name}",
                type="tertiary",
                on_click=choose,
                args=(each.entry.name,),
            )


def show_training(progress: Progress, sweep: SweepProgress) -> None:
    """The button and what it will cost, or how far the runs are and a way to stop them."""
    with st.container(horizontal=True, vertical_alignment="center"):
        if sweep.under_way:
            done = sum(state.share_done for state in sweep.states.values())
            st.progress(done / len(progress.entry.experiments), progress.state, width=320)
            st.button(
                "Stop",
                key="gallery-stop",
                help="Pauses the runs, and loses nothing. Drawing again carries on from there.",
                on_click=control.pause_all,
                args=(list(sweep.states),),
            )
        else:
            with showing_errors():
                if st.button("Train and draw", key="gallery-draw", type="primary"):
                    start_sweep(prepare_entry(progress.entry))
                    st.rerun()
                st.caption(literal(progress.cost()))
    with st.container():
        for run, state in sweep.states.items():
            if state.status is Status.FAILED:
                st.error(literal(failure(run)))


def show_figure(progress: Progress) -> None:
    entry = progress.entry
    with st.container():
        if progress.state == READY:
            card = Declaration("figure", entry.name, None, entry.title, entry.draws)
            figure_card(card, lambda options: entry_figure(progress))


def show_entry(progress: Progress) -> None:
    entry, runs = progress.entry, list(progress.runs.values())
    st.markdown(literal(entry.draws))
    st.caption(literal(entry.scale))
    if progress.untrained:

        def read() -> SweepProgress:
            return SweepProgress(runs, entry.options)

        def draw(sweep: SweepProgress) -> None:
            if not progress.untrained:  # the last run ended after the page was read
                st.rerun()
            show_training(progress, sweep)

        refresh_while_busy(read, draw, REFRESH_SECONDS, lambda sweep: bool(sweep.under_way))
    elif progress.state == READY:
        show_figure(progress)
    else:
        follow_analyses(progress.analyses(), partial(show_figure, progress))
    st.code(f"flatlab gallery {entry.name} -o {entry.name}.pdf", language="bash")


st.html(STYLE)
links = page_header(
    "The papers' figures, redrawn with small models from their captions. What they show here "
    "says nothing of the papers' scale."
)
every = progress_of(list(entries().values()))
asked = st.query_params.get("entry")
shown = next((each for each in every if each.entry.name == asked), every[0])
if shown.runs:
    query = {"run": [run.id for run in shown.runs.values()]}
    links.page_link("pages/compare.py", label="Compare its runs →", query_params=query)
left, right = st.columns([1, 3], gap="medium")
with left, st.container(border=True, key="entries", gap="xsmall"):
    menu(every, shown)
with right:
    show_entry(shown)
