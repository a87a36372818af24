"""The papers' claims, retested on this store's runs."""

import streamlit as st

from labcore.claims import wording
from labcore.claims.claim import SCALES, Scale, claims
from labcore.claims.findings import Finding, assess
from labcore.claims.outlook import under_way
from labcore.claims.verdicts import Verdict
from labcore.jobs.pool import ensure_workers
from labcore.ui.claim_card import claim_card, run_button, verdict_badge
from labcore.ui.purpose import terms_menu
from labcore.ui.text import literal

REFRESH_SECONDS = 2.0
SCALE_LABELS = {"quick": "Quick, for two cores", "paper": "Paper scale, for a GPU"}
STYLE = """<style>
.st-key-claims button, .st-key-claims button > div { justify-content: start; text-align: left; }
.st-key-claims button { min-height: 0; }
</style>"""


def choose(number: int) -> None:
    st.query_params["claim"] = str(number)


def keep_scale() -> None:
    st.query_params["scale"] = st.session_state["claims-scale"]


def overview(findings: list[Finding], chosen: Finding) -> None:
    for finding in findings:
        claim = finding.claim
        title = literal(f"{claim.number}. {claim.title}")
        with st.container(gap="xxsmall"):
            st.button(
                f"**{title}**\u00a0→" if finding is chosen else title,
                key=f"claim-{claim.number}",
                type="tertiary",
                on_click=choose,
                args=(claim.number,),
            )
            with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
                verdict_badge(finding.verdict)
                if finding.verdict is Verdict.UNMEASURED and finding.runs:
                    st.caption(wording.progress(finding))


def board(scale: Scale, refreshing: bool) -> None:
    findings = first_reading.pop() if first_reading else assess(list(claims().values()), scale)
    if under_way(findings) != refreshing:
        st.rerun()
    if refreshing:
        ensure_workers()
    asked = st.query_params.get("claim")
    chosen = next((each for each in findings if str(each.claim.number) == asked), findings[0])
    left, right = st.columns([1, 3], gap="medium")
    with left:
        with st.container(border=True, key="claims"):
            overview(findings, chosen)
        if scale == "quick":
            run_button("Run all nine", findings, "run-claims")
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
# Handed to the fragment's first pass, so that a page load reads the store once.
first_reading = [assess(list(claims().values()), picked)]
active = under_way(first_reading[0])
st.fragment(board, run_every=REFRESH_SECONDS if active else None)(picked, active)
