"""Asking workers for analyses, and showing how far they are."""

from collections.abc import Callable, Sequence

import streamlit as st

from labcore import registry
from labcore.analysis.measure import key_of, make_request
from labcore.analysis.tracked.subject import can_measure
from labcore.comparison.analysed import READINGS, Wanted
from labcore.comparison.groups import Group, seed_of
from labcore.comparison.labels import counted, some_of
from labcore.comparison.metrics import CURVATURE
from labcore.errors import UserError
from labcore.jobs import pool
from labcore.jobs.control import RunAnalysis
from labcore.jobs.queue import Job
from labcore.paths import home
from labcore.sharing.importing import missing_requirements
from labcore.store.access import write_refusal
from labcore.store.run import FROM_PYTHON, RunFolder
from labcore.ui.widgets.messages import literal
from labcore.ui.widgets.refresh import BriefWait, refresh_while_busy

REFRESH_SECONDS = 0.7
MEASURED_UNASKED = 12
"""A comparison of more runs waits for a click before it measures their curvature."""
# A comparison of more runs takes longer to draw, so it looks less often.
_COMPARED_IN_A_SECOND = 25


def follow_analyses(
    wanted: list[RunAnalysis], draw: Callable[[], None], show_failures: bool = True
) -> None:
    """Asks for what is neither stored nor stopped, and calls `draw` until all of it is there."""
    wanted = _without_read_only(wanted)
    jobs = {analysis.job.name: analysis.job for analysis in wanted}
    asked = st.session_state.get("asked_jobs", {})
    for name in asked.keys() - jobs.keys():
        asked[name].remove()  # the settings have changed, so nobody is waiting for it
    for analysis in wanted:
        if analysis.job.name not in asked and not analysis.job.stopped:
            analysis.submit()
    st.session_state["asked_jobs"] = jobs
    wait = BriefWait()

    def pending_jobs() -> list[Job]:
        return [job for job in jobs.values() if job.pending]

    def draw_all(pending: list[Job]) -> None:
        with st.container():
            if pending:
                done = len(jobs) - len(pending)
                started = any(job.started for job in pending)
                doing = "Measuring" if started else "Waiting for a worker"
                with st.container(horizontal=True, vertical_alignment="bottom", wrap=False):
                    st.progress(done / len(jobs), f"{doing}: {done} of {len(jobs)} done")
                    st.button("Stop", on_click=_stop, args=(pending,))
            else:
                _offer_retry([each for each in wanted if not each.complete], show_failures)
        if jobs:
            wait.until(lambda: len(pending_jobs()) < len(jobs) or any(one.record for one in wanted))
        draw()

    refresh_while_busy(pending_jobs, draw_all, REFRESH_SECONDS)


def _read_only(run: RunFolder) -> str:
    return write_refusal(home(), run.path)


def _without_read_only(wanted: list[RunAnalysis]) -> list[RunAnalysis]:
    """Leaves out those whose result could not be stored, and says why."""
    refused = [each for each in wanted if _read_only(each.run) and not each.complete]
    if refused:
        st.info(literal(f"Only stored analyses can be shown. {_read_only(refused[0].run)}"))
    return [each for each in wanted if each not in refused]


def show_lines(lines: list[str]) -> None:
    st.caption(FROM_PYTHON)
    by_run: dict[str, list[str]] = {}
    for opening, measuring in (pair.split("\n", 1) for pair in lines):
        by_run.setdefault(opening, [opening]).append(measuring)
    st.code("\n".join(line for own in by_run.values() for line in own), "python")


def stored_instead(wanted: list[RunAnalysis]) -> list[RunAnalysis]:
    """Replaces what the lab cannot measure by the newest such result of that task, if any.

    It shows the lines that would measure what was asked for.
    """
    kept, lines, replaced = [], [], False
    for analysis in wanted:
        run, kind, request = analysis.run, analysis.kind, analysis.request
        if (can_measure(run) and not _read_only(run)) or analysis.complete:
            kept.append(analysis)
            continue
        if newest := run.analyses.latest(kind, request.to_table()):
            kept.append(RunAnalysis(run, kind, make_request(run, kind, newest.request)))
        if not can_measure(run):
            options = {"task": request.task} | request.model_dump(exclude_defaults=True)
            lines.append(run.lines_to_measure(kind, options))
        elif newest:
            replaced = True
        else:
            kept.append(analysis)  # `follow_analyses` says why it is missing
    if replaced:
        st.info(
            "The store is read-only, so this is the newest stored result, with its own settings."
        )
    if lines:
        label = "A tracked run has not been measured with these settings"
        with st.expander(label, expanded=not kept, type="compact"):
            show_lines(lines)
    return kept


def _offer_retry(unfinished: list[RunAnalysis], show_failures: bool) -> None:
    failed = [analysis for analysis in unfinished if analysis.job.failure]
    causes = (f"{each.run.name}: {_failure_of(each)}" for each in failed if show_failures)
    for cause in dict.fromkeys(causes):
        st.error(literal(cause))
    if len(failed) < len(unfinished):
        st.info("The analysis was stopped before its end.")
    if unfinished and st.button("Measure again"):
        for analysis in unfinished:
            analysis.submit()
        st.rerun()


def follow_comparison(groups: Sequence[Group], keys: Sequence[str]) -> None:
    """Measures finished runs for their curvature and these metrics, and redraws as work ends."""
    outcomes = [(run, group.outcomes[seed_of(run)]) for group in groups for run in group.runs]
    training = [run for run, outcome in outcomes if outcome.status.active]
    others = [key for key in keys if key in READINGS and key not in CURVATURE]
    what = "the table's columns" if others else "λmax and the trace"
    lacking = [(run, one) for run, its in outcomes for one in its.missing([*CURVATURE, *others])]
    wanted = _without_read_only(_analyses([(run, one) for run, one in lacking if can_measure(run)]))
    if elsewhere := [run.lines_to_measure(*one) for run, one in lacking if not can_measure(run)]:
        with st.expander(f"Measure {what} for the tracked runs", type="compact"):
            show_lines(elsewhere)
    # Asked once, so that an analysis which fails does not start again by itself.
    asked: set[str] = st.session_state.setdefault("compare-measured", set())

    def submit(analyses: list[RunAnalysis]) -> None:
        for analysis in analyses:
            analysis.submit()
            asked.add(analysis.job.name)

    if len(outcomes) <= MEASURED_UNASKED:
        submit([each for each in wanted if each.job.name not in asked and not each.job.stopped])
    waiting = {job.name: job for each in wanted if (job := each.job).pending}
    idle = [each for each in wanted if each.job.name not in waiting]
    if any(each.complete for each in idle):
        st.rerun()  # it ended after the groups were read
    if training or waiting:
        seconds = max(1.0, len(outcomes) / _COMPARED_IN_A_SECOND)
        jobs = list(waiting.values())
        st.fragment(_progress, run_every=seconds)(training, jobs, len(outcomes), what)
    for cause in dict.fromkeys(filter(None, map(_failure_of, idle))):
        st.error(literal(f"A run could not be measured: {cause}"))
    if idle:
        runs = counted(len({each.run.id for each in idle}), "run")
        st.button(f"Measure {what} of {runs}", on_click=submit, args=(idle,))


def _analyses(lacking: list[tuple[RunFolder, Wanted]]) -> list[RunAnalysis]:
    found, causes = [], []
    for run, (kind, options) in lacking:
        try:
            request = make_request(run, kind, options)
            key_of(run, kind, request)  # reads the checkpoint, which may be damaged
            found.append(RunAnalysis(run, kind, request))
        except UserError as error:
            causes.append(str(error))
    if causes:
        st.warning(literal(f"Some runs cannot be measured. {some_of(causes, 2, ' ')}"))
    return found


def _progress(training: list[RunFolder], jobs: list[Job], total: int, what: str) -> None:
    states = [run.state() for run in training]
    if not all(state.status.active for state in states) or not all(job.pending for job in jobs):
        st.rerun()
    pool.ensure_workers()
    with st.container(horizontal=True, vertical_alignment="bottom", wrap=False):
        if training:
            left = sum(1 - state.share_done for state in states)
            st.progress(1 - left / total, f"Training: {len(training)} of {total} to go")
        if jobs:
            st.progress(max(1 - len(jobs) / total, 0), f"Measuring {what}: {len(jobs)} to go")
            st.button("Stop measuring", on_click=_stop, args=(jobs,))


def _stop(jobs: list[Job]) -> None:
    for job in jobs:
        job.stop()


def _failure_of(analysis: RunAnalysis) -> str | None:
    run, failure = analysis.run, analysis.job.failure
    known = run.manifest.tracked or run.config["data"]["name"] in registry.names("dataset")
    if failure and not known:
        return missing_requirements([run])[0]  # the worker knows only that the name is unknown
    return failure
