"""Having workers measure runs, and showing the results as they come."""

from collections.abc import Callable, Sequence

import streamlit as st

from labcore import registry
from labcore.jobs.control import Measurement
from labcore.jobs.pool import ensure_workers
from labcore.jobs.queue import Job
from labcore.sharing.needs import missing_here
from labcore.store.results import AnalysisRecord
from labcore.store.run import RunFolder
from labcore.ui.patience import Patience
from labcore.ui.text import literal

REFRESH_SECONDS = 0.7


def while_measuring(wanted: list[Measurement], draw: Callable[[list[Measurement]], None]) -> None:
    """Ask for what is not stored, and call `draw` until all of it is there."""
    jobs = {measurement.job.name: measurement.job for measurement in wanted}
    asked = st.session_state.get("asked_jobs", {})
    for name in asked.keys() - jobs.keys():
        asked[name].remove()  # the settings have changed, so nobody is waiting for it
    for measurement in wanted:
        if measurement.job.name not in asked:
            measurement.submit()
    st.session_state["asked_jobs"] = jobs

    patience = Patience()

    def has_news() -> bool:
        return not all(job.pending for job in jobs.values()) or any(m.record for m in wanted)

    def board(refreshing: bool) -> None:
        pending = [job for job in jobs.values() if job.pending]
        if bool(pending) != refreshing:
            st.rerun()
        with st.container():
            if pending:
                ensure_workers()
                done = len(jobs) - len(pending)
                doing = (
                    "Measuring" if any(job.started for job in pending) else "Waiting for a worker"
                )
                with st.container(horizontal=True, vertical_alignment="bottom", wrap=False):
                    st.progress(done / len(jobs), f"{doing}: {done} of {len(jobs)} done")
                    st.button("Stop", on_click=stop_jobs, args=(pending,))
            else:
                _offer_retry([measurement for measurement in wanted if not measurement.complete])
        patience.wait_for(has_news)
        draw(wanted)

    busy = any(job.pending for job in jobs.values())
    st.fragment(board, run_every=REFRESH_SECONDS if busy else None)(busy)


def stop_jobs(jobs: list[Job]) -> None:
    for job in jobs:
        job.remove()


def failure_of(measurement: Measurement) -> str | None:
    run, failure = measurement.run, measurement.job.failure
    if failure and run.config["data"]["name"] not in registry.names("dataset"):
        return missing_here([run])[0]  # the worker knows only that the name is unknown
    return failure


def _offer_retry(unfinished: list[Measurement]) -> None:
    for cause in dict.fromkeys(
        f"{m.run.name}: {failure_of(m)}" for m in unfinished if m.job.failure
    ):
        st.error(literal(cause))
    if any(not measurement.job.failure for measurement in unfinished):
        st.info("The measurement was stopped before its end.")
    if unfinished and st.button("Measure again"):
        del st.session_state["asked_jobs"]
        st.rerun()


def curvature_table(measured: Sequence[tuple[RunFolder, AnalysisRecord]]) -> None:
    rows = []
    for run, record in measured:
        result = record["result"]
        pairs = enumerate(zip(result["eigenvalues"], result["residuals"], strict=True), start=1)
        low = (result.get(f"lowest_{name}", []) for name in ("eigenvalues", "residuals"))
        lowest = enumerate(zip(*low, strict=True), start=1)
        converged = result["converged"] and result.get("lowest_converged") is not False
        error = f"± {result['trace_stderr']:.2g}" if result["trace_stderr"] else "(exact)"
        rows.append(
            {
                "Run": run.name,
                **{f"λ{rank}": f"{value:.4g} ({left:.0e})" for rank, (value, left) in pairs},
                **{f"Lowest {rank}": f"{value:.4g} ({left:.0e})" for rank, (value, left) in lowest},
                "Converged": "yes" if converged else "NO",
                "Trace": f"{result['trace']:.5g} {error}",
                "Fisher trace": f"{result['fisher_trace']:.5g}" if result["fisher_trace"] else "–",
            }
        )
    st.dataframe(rows, hide_index=True)
    st.caption(
        "The Hessian's largest eigenvalues, each with its relative residual ‖Hv − λv‖/|λ| in "
        "brackets, and its trace, the sum of all of them. Smaller is flatter. The empirical Fisher "
        "trace, the mean squared norm of a sample's gradient, is what the C-Flat paper reports. "
        + literal(" ".join(dict.fromkeys(record["measured_on"]["text"] for _, record in measured)))
    )
