"""Compare's card of fair baselines: the offer, the wait and the result."""

from collections.abc import Callable, Sequence

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from labcore.comparison.groups import Group
from labcore.comparison.tables import TextTable
from labcore.errors import UserError
from labcore.jobs import pool
from labcore.jobs.fair import Stage, next_stage
from labcore.jobs.queue import runs_in_queue
from labcore.jobs.sweeps import start_sweep
from labcore.store.run import RunFolder
from labcore.store.schema.run import Status
from labcore.ui.widgets.messages import literal, showing_errors

_REFRESH_SECONDS = 1.5
_MOST_VERDICTS = 6
_PLANNED_UNASKED = 36
"""Planning searches the store, which a comparison of more runs would make felt at each click."""
_SECOND_STAGE = (
    "Each stage starts only while this page is open. If you leave, open this comparison again and "
    "press the button."
)


def fair_baselines(
    groups: Sequence[Group],
    baseline: Group,
    name: str,
    show_table: Callable[[TextTable, DeltaGenerator], None],
) -> None:
    """Draws nothing for one group, or while the comparison's own runs train."""
    outcomes = [outcome for group in groups for outcome in group.outcomes.values()]
    if len(groups) < 2 or any(outcome.status.active for outcome in outcomes):
        return
    with st.container(border=True, gap="xsmall", key="fair"):
        heading = st.container(horizontal=True, vertical_alignment="center")
        heading.markdown("**Fair baselines**", width="stretch")
        if len(outcomes) > _PLANNED_UNASKED and not st.toggle("Work out which runs they need"):
            return
        try:
            stage = next_stage(groups, baseline)
        except UserError as error:
            st.caption(literal(str(error)))
            return
        asked = f"fair-{hash((baseline.label, *(run.id for g in groups for run in g.runs)))}"
        _carry_on(stage, name, asked)
        if controls := stage.controls:
            table = controls.table()
            show_table(table, heading)
            verdicts = controls.verdicts()[:_MOST_VERDICTS]
            st.markdown("\n".join(f"- {literal(line)}" for line in verdicts))
            if table.cautions:
                st.warning("\n".join(f"- {literal(text)}" for text in table.cautions))
            st.caption(literal(" ".join(table.notes)))


def _carry_on(stage: Stage, name: str, asked: str) -> None:
    """Under `asked` the session keeps the stages that it has started since the click."""
    if not (stage.to_train or stage.unmeasured):
        return
    started: set[int] | None = st.session_state.get(asked)
    this = hash((stage.measure, *(each.model_dump_json() for each, _ in stage.runs)))
    runs = [run for _, run in stage.runs if run]
    if started is not None and this not in started:  # once, so that a pause holds
        started.add(this)
        with showing_errors():
            start_sweep(stage.store(name))
            st.rerun()
    if busy := _under_way(runs):
        st.fragment(_progress, run_every=_REFRESH_SECONDS)(busy, stage.tuning)
        if stage.tuning:
            st.caption(_SECOND_STAGE)
        return
    for run in [run for run in runs if run.status is Status.FAILED][:1]:
        st.error(literal(f"{run.name} failed. {run.state().message}"))
    if stage.to_train:
        most = stage.to_train + stage.later
        label = f"Add fair baselines ({'about ' * stage.tuning}{most} more run{'s' * (most > 1)})"
        st.caption(
            "Does the difference survive a learning rate tuned on validation data for each group, "
            f"and as many gradient passes for the baseline? This trains {stage.text}. "
            + _SECOND_STAGE
            * stage.tuning
        )
    else:
        label = "Measure the controls too"
    st.button(label, on_click=st.session_state.update, args=({asked: set()},))


def _under_way(runs: Sequence[RunFolder]) -> list[RunFolder]:
    queued = runs_in_queue()
    return [run for run in runs if run.id in queued or run.status is Status.RUNNING]


def _progress(runs: list[RunFolder], tuning: bool) -> None:
    if not (left := _under_way(runs)):
        st.rerun()
    pool.ensure_workers()
    doing = "Stage 1, tuning the rates" if tuning else "Stage 2, training the controls"
    st.progress(1 - len(left) / len(runs), f"{doing}: {len(left)} to go")
