"""One claim: what its paper says, how it is tested, and what this store has measured."""

from collections.abc import Sequence
from typing import Literal

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from labcore.claims import outlook, wording
from labcore.claims.claim import Check
from labcore.claims.figure import finding_figure
from labcore.claims.findings import Finding, Result, prepare_claim
from labcore.claims.verdicts import Verdict
from labcore.durations import duration
from labcore.errors import UserError
from labcore.jobs.sweeps import start_study
from labcore.registry import Declaration
from labcore.store.studies import stored_sweeps
from labcore.ui.downloads import figure_card
from labcore.ui.text import literal

_LOOKS: dict[Verdict, tuple[str, Literal["green", "red", "orange", "gray"]]] = {
    Verdict.HOLDS: (":material/check:", "green"),
    Verdict.FAILS: (":material/close:", "red"),
    Verdict.UNRESOLVED: (":material/question_mark:", "orange"),
    Verdict.UNMEASURED: (":material/radio_button_unchecked:", "gray"),
}


def verdict_badge(verdict: Verdict) -> None:
    icon, colour = _LOOKS[verdict]
    st.badge(verdict.capitalize(), icon=icon, color=colour)


def run_button(label: str, findings: Sequence[Finding], key: str, primary: bool = False) -> None:
    idle = [finding for finding in findings if outlook.can_start(finding)]
    if st.button(label, key=key, type="primary" if primary else "secondary", disabled=not idle):
        try:
            for finding in idle:
                start_study(prepare_claim(finding.claim, finding.scale))
        except UserError as error:
            st.error(literal(str(error)))
        else:
            st.rerun()


def claim_card(finding: Finding) -> None:
    claim = finding.claim
    with st.container(horizontal=True, vertical_alignment="center"):
        st.subheader(literal(f"{claim.number}. {claim.title}"), anchor=False)
        verdict_badge(finding.verdict)
    paper, ours = st.columns(2, border=True, gap="xsmall")
    with paper:
        st.markdown(f"**The paper says**  \n{literal(claim.statement)}")
        st.markdown(f"**It reports**  \n{literal(claim.reported)}")
        st.caption(literal(f"{claim.source}. {claim.place}."))
    with ours:
        _sweep(finding)
    with st.container(border=True, gap="small"):
        for result in finding.results:
            _result(result)
        if claim.caveat:
            st.caption(literal(claim.caveat))
    if any(result.estimate for result in finding.results):
        entry = Declaration("figure", f"claim-{claim.number}", None, claim.title, claim.statement)
        figure_card(entry, lambda options: finding_figure(finding))


def _sweep(finding: Finding) -> None:
    setting, total = finding.claim.setting(finding.scale), len(finding.slots)
    st.markdown(f"**Our test**  \n{literal(setting.protocol)}")
    if finding.scale == "paper":
        needs = [*outlook.data_needed(finding), *filter(None, [setting.needs])]
        here = "" if finding.done else " This sweep has not been run."
        st.caption(literal(f"Meant for a GPU. Needs {', '.join(needs)}.{here}"))
    seeds = len({slot.experiment.seed for slot in finding.slots})
    line, obstacle = f"{seeds} seeds; {wording.progress(finding)}", ""
    try:
        if seconds := outlook.seconds_left(finding):
            line += f"; about {duration(seconds)} of training left"
    except UserError as error:
        obstacle = str(error)
    st.progress(finding.done / total, literal(line))
    for run in finding.failures:
        st.error(literal(wording.failure(run)))
    if obstacle:
        st.info(literal(obstacle))
    with st.container(horizontal=True, vertical_alignment="center"):
        run_button("Run", [] if obstacle else [finding], "run-claim", primary=True)
        if finding.runs:
            st.page_link("pages/compare.py", label="Compare →", query_params=_query(finding))


def _query(finding: Finding) -> dict[str, list[str]]:
    """A claim's runs may have come from other studies, or from none."""
    ids = [run.id for run in finding.runs]
    same = (study for study in stored_sweeps() if set(study.run_ids) == set(ids))
    return {"study": [study.id]} if (study := next(same, None)) else {"run": ids}


def _result(result: Result) -> None:
    measure = result.measure
    what, claimed, measured, verdict = st.columns(4, gap="small")
    _pair(what, measure.name, wording.quantity(measure))
    if isinstance(measure, Check):
        _pair(claimed, f"Claimed: {wording.claimed(measure)}", measure.why)
    if result.arms:
        _pair(measured, wording.measured(result), wording.arm_means(result))
    with verdict:
        if result.verdict:
            verdict_badge(result.verdict)
        else:
            st.caption("Control: decides nothing")


def _pair(place: DeltaGenerator, headline: str, detail: str) -> None:
    with place.container(gap=None):
        st.markdown(f"**{literal(headline)}**")
        st.caption(literal(detail))
