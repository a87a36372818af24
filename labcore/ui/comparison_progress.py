"""Keeps a comparison up to date: measures finished runs' curvature, and follows training."""

from collections.abc import Sequence

import streamlit as st

from labcore.analysis.measure import key_of, make_request
from labcore.comparison.groups import Group, seed_of
from labcore.comparison.labels import some_of
from labcore.comparison.metrics import has_curvature
from labcore.errors import UserError
from labcore.jobs.control import Measurement
from labcore.jobs.pool import ensure_workers
from labcore.store.run import ACTIVE, RunFolder
from labcore.ui.measurements import failure_of, stop_jobs
from labcore.ui.text import literal

MEASURED_UNASKED = 12
REFRESH_SECONDS = 1.0
# A page of more runs takes longer to draw, so it looks less often.
_RUNS_PER_SECOND = 25


def follow_progress(groups: Sequence[Group]) -> None:
    """Draws the whole page again whenever a run or a measurement ends."""
    outcomes = [(run, group.outcomes[seed_of(run)]) for group in groups for run in group.runs]
    training = [run for run, outcome in outcomes if outcome.status in ACTIVE]
    lacking = [run for run, outcome in outcomes if outcome.finished and not outcome.curvature]
    measurements = _measurements(lacking)
    # Asked once, so that a measurement which fails or is stopped does not start again by itself.
    asked: set[str] = st.session_state.setdefault("compare-measured", set())
    if len(outcomes) <= MEASURED_UNASKED:
        _submit([each for each in measurements if each.run.id not in asked])
    waiting = {each.run.id: job for each in measurements if (job := each.job).pending}
    jobs, idle = list(waiting.values()), [m for m in measurements if m.run.id not in waiting]
    if any(has_curvature(each.run) for each in idle):
        st.rerun()  # it ended after the groups were read

    def board() -> None:
        if not all(run.status in ACTIVE for run in training) or not all(j.pending for j in jobs):
            st.rerun()
        ensure_workers()
        with st.container(horizontal=True, vertical_alignment="bottom", wrap=False):
            if training:
                done = len(outcomes) - len(training)
                share = (done + sum(map(_share_done, training))) / len(outcomes)
                st.progress(min(share, 1.0), f"Training: {len(training)} of {len(outcomes)} to go")
            if jobs:
                share = 1 - len(jobs) / len(outcomes)
                st.progress(share, f"Measuring λmax and the trace: {len(jobs)} to go")
                st.button("Stop measuring", on_click=stop_jobs, args=(jobs,))

    if training or jobs:
        seconds = max(REFRESH_SECONDS, len(outcomes) / _RUNS_PER_SECOND)
        st.fragment(board, run_every=seconds)()
    for cause in dict.fromkeys(filter(None, map(failure_of, idle))):
        st.error(literal(f"The curvature could not be measured: {cause}"))
    if idle:
        label = f"Measure λmax and the trace of {len(idle)} run{'s' * (len(idle) > 1)}"
        st.button(label, on_click=_submit, args=(idle,))


def _measurements(runs: list[RunFolder]) -> list[Measurement]:
    found, causes = [], []
    for run in runs:
        try:
            request = make_request(run, "hessian", {})
            key_of(run, "hessian", request)  # reads the checkpoint, which may be damaged
            found.append(Measurement(run, "hessian", request))
        except UserError as error:
            causes.append(str(error))
    if causes:
        st.warning(literal(f"The curvature cannot be measured. {some_of(causes, 2, ' ')}"))
    return found


def _submit(measurements: list[Measurement]) -> None:
    for measurement in measurements:
        measurement.submit()
        st.session_state["compare-measured"].add(measurement.run.id)


def _share_done(run: RunFolder) -> float:
    progress = run.state().get("progress", {})
    return progress.get("step", 0) / (progress.get("total_steps") or 1)
