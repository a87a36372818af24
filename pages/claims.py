"""The papers' claims, retested on this store's runs."""

from collections.abc import Sequence
from typing import Literal

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from labcore.claims import outlook, wording
from labcore.claims.claim import SCALES, Check, Scale, claims
from labcore.claims.figure import finding_figure
from labcore.claims.findings import Finding, Result, assess, prepare_claim
from labcore.claims.verdicts import Verdict
from labcore.errors import UserError
from labcore.jobs.sweeps import start_sweep
from labcore.registry import Declaration
from labcore.store.studies import stored_sweeps
from labcore.ui.widgets.figures import figure_card
from labcore.ui.widgets.layout import terms_menu
from labcore.ui.widgets.messages import literal, showing_errors
from labcore.ui.widgets.refresh import refresh_while_busy

REFRESH_SECONDS = 2.0
SCALE_LABELS = {"quick": "Quick, for two cores", "paper": "Paper scale, for a GPU"}
STYLE = """<style>
.st-key-claims button, .st-key-claims button > div { justify-content: start; text-align: left; }
.st-key-claims button { min-height: 0; }
</style>"""
BADGES: dict[Verdict, tuple[str, Literal["green", "red", "orange", "gray"]]] = {
    Verdict.HOLDS: (":material/check:", "green"),
    Verdict.FAILS: (":material/close:", "red"),
    Verdict.UNRESOLVED: (":material/question_mark:", "orange"),
    Verdict.UNMEASURED: (":material/radio_button_unchecked:", "gray"),
}


def verdict_badge(verdict: Verdict) -> None:
    icon, colour = BADGES[verdict]
    st.badge(verdict.capitalize(), icon=icon, color=colour)


def run_and_stop(label: str, findings: Sequence[Finding], key: str, primary: bool = False) -> None:
    """The buttons, and what pressing the first would cost."""
    idle = [finding for finding in findings if outlook.can_start(finding)]
    try:
        left = outlook.work_left(findings)
        words = wording.work(left) if left and left.runs else ""
    except UserError as error:
        idle, words = [], str(error)
    if st.button(label, key=key, type="primary" if primary else "secondary", disabled=not idle):
        with showing_errors():
            for finding in idle:
                start_sweep(prepare_claim(finding.claim, finding.scale))
            st.rerun()
    if outlook.can_stop(findings):
        st.button(
            "Stop",
            key=f"stop-{key}",
            help="Pauses the runs, and loses nothing. Running again carries on from there.",
            on_click=outlook.stop,
            args=(findings,),
        )
    if words:
        st.caption(literal(words))


def claim_card(finding: Finding) -> None:
    """Shows what this store has measured, what the paper says, and how that is tested."""
    claim = finding.claim
    with st.container(horizontal=True, vertical_alignment="center"):
        st.subheader(literal(f"{claim.number}. {claim.title}"), anchor=False)
        verdict_badge(finding.verdict)
    show_progress(finding)
    with st.container():
        if any(result.estimate for result in finding.results):
            name = f"claim-{claim.number}"
            entry = Declaration("figure", name, None, claim.title, claim.statement)
            figure_card(entry, lambda options: finding_figure(finding))
    paper, ours = st.columns(2, border=True, gap="xsmall")
    with paper:
        st.markdown(f"**The paper says**  \n{literal(claim.statement)}")
        st.markdown(f"**It reports**  \n{literal(claim.reported)}")
        st.caption(literal(f"{claim.source}. {claim.place}."))
    with ours:
        our_test(finding)
    with st.container(border=True, gap="small"):
        for result in finding.results:
            result_row(result)
        if claim.caveat:
            st.caption(literal(claim.caveat))


def show_progress(finding: Finding) -> None:
    seeds = len({slot.experiment.seed for slot in finding.slots})
    line = f"{seeds} seeds; {wording.progress(finding)}"
    with st.container(horizontal=True, vertical_alignment="center"):
        st.progress(finding.done / len(finding.slots), literal(line), width=320)
        run_and_stop("Run", [finding], "run-claim", primary=True)
        if finding.runs:
            st.page_link("pages/compare.py", label="Compare →", query_params=compare_query(finding))
    with st.container():
        for run in finding.failures:
            st.error(literal(wording.failure(run)))


def our_test(finding: Finding) -> None:
    setting = finding.claim.setting(finding.scale)
    st.markdown(f"**Our test**  \n{literal(setting.protocol)}")
    if finding.scale == "paper":
        needs = [*outlook.data_needed(finding), *filter(None, [setting.needs])]
        here = "" if finding.done else " This sweep has not been run."
        st.caption(literal(f"Meant for a GPU. Needs {', '.join(needs)}.{here}"))
    elif setting.needs:
        st.caption(literal(f"Needs {setting.needs}."))


def compare_query(finding: Finding) -> dict[str, list[str]]:
    """Names their sweep if the runs have one. They may have come from several, or from none."""
    ids = [run.id for run in finding.runs]
    same = (sweep for sweep in stored_sweeps() if set(sweep.run_ids) == set(ids))
    return {"study": [sweep.id]} if (sweep := next(same, None)) else {"run": ids}


def result_row(result: Result) -> None:
    measure = result.measure
    what, claimed, measured, verdict = st.columns(4, gap="small")
    captioned(what, measure.name, wording.quantity(measure))
    if isinstance(measure, Check):
        captioned(claimed, f"Claimed: {wording.claimed(measure)}", measure.why)
    if result.arms:
        captioned(measured, wording.measured(result), wording.arm_means(result))
    with verdict:
        if result.verdict:
            verdict_badge(result.verdict)
        else:
            st.caption("Control: decides nothing")


def captioned(place: DeltaGenerator, headline: str, detail: str) -> None:
    with place.container(gap=None):
        st.markdown(f"**{literal(headline)}**")
        st.caption(literal(detail))


def choose_claim(number: int) -> None:
    st.query_params["claim"] = str(number)


def keep_scale() -> None:
    st.query_params["scale"] = st.session_state["claims-scale"]


def claims_menu(findings: list[Finding], chosen: Finding) -> None:
    for finding in findings:
        claim = finding.claim
        title = literal(f"{claim.number}. {claim.title}")
        with st.container(gap="xxsmall"):
            st.button(
                f"**{title}**\u00a0→" if finding is chosen else title,
                key=f"claim-{claim.number}",
                type="tertiary",
                on_click=choose_claim,
                args=(claim.number,),
            )
            with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
                verdict_badge(finding.verdict)
                if finding.verdict is Verdict.UNMEASURED and finding.runs:
                    st.caption(wording.progress(finding))


def draw_claims(findings: list[Finding]) -> None:
    asked = st.query_params.get("claim")
    chosen = next((each for each in findings if str(each.claim.number) == asked), findings[0])
    left, right = st.columns([1, 3], gap="medium")
    with left:
        if chosen.scale == "quick":
            with st.container(horizontal=True, gap="xsmall"):
                bundled = [each for each in findings if not each.claim.quick.needs]
                run_and_stop("Run the first nine", bundled, "run-claims")
        with st.container(border=True, key="claims"):
            claims_menu(findings, chosen)
    with right:
        claim_card(chosen)


st.html(STYLE)
with st.container(horizontal=True, vertical_alignment="center", wrap=False):
    st.caption(
        "The papers' claims, retested on this store's runs by 95% intervals over paired seeds. "
        "A verdict at the quick scale says nothing of the paper's scale.",
        width="stretch",
    )
    picked: Scale = "paper" if st.query_params.get("scale") == "paper" else "quick"
    st.segmented_control(
        "Scale",
        SCALES,
        default=picked,
        format_func=SCALE_LABELS.__getitem__,
        required=True,
        key="claims-scale",
        on_change=keep_scale,
        label_visibility="collapsed",
    )
    terms_menu()
refresh_while_busy(
    lambda: assess(list(claims().values()), picked), draw_claims, REFRESH_SECONDS, outlook.under_way
)
