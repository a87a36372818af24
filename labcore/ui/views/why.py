"""Why runs forgot an old task: the answers in sentences."""

import streamlit as st

from labcore.comparison.labels import shown_names
from labcore.explanation.answer import NOT_MEASURED, NOT_RESOLVED, NOTHING_TO_EXPLAIN, Answer
from labcore.explanation.explain import KINDS, Explanation, explain
from labcore.jobs.control import RunAnalysis
from labcore.store.run import RunFolder
from labcore.store.schema.analyses import AnalysisRecord
from labcore.ui.widgets.messages import literal

_WIDTHS = (3, 3.4, 4, 5)


def show_answers(runs: list[RunFolder], old: int, task: int, wanted: list[RunAnalysis]) -> None:
    """One run's answers in full. Several runs' verdicts in a grid, with the sentences folded."""
    found = {(each.run.id, each.kind): each for each in wanted}

    def evidence(run: RunFolder) -> dict[str, AnalysisRecord | str]:
        return {kind: _evidence(found.get((run.id, kind))) for kind in KINDS}

    explanations = [explain(run, old, task, evidence(run)) for run in runs]
    with st.container(border=True, gap="xsmall", key="answers"):
        for place, answer in zip(st.columns(_WIDTHS), explanations[0].answers, strict=True):
            place.caption(answer.question)
        for name, explanation in zip(shown_names(runs), explanations, strict=True):
            if len(runs) == 1:
                _row(explanation, verdicts=True, sentences=True)
                continue
            with st.expander(literal(name), type="compact"):
                _row(explanation, verdicts=False, sentences=True)
            _row(explanation, verdicts=True, sentences=False)
        with st.expander("How these were decided", type="compact"):
            notes = dict.fromkeys(note for each in explanations for note in each.notes)
            st.caption("\n\n".join(map(literal, notes)))


def _row(explanation: Explanation, verdicts: bool, sentences: bool) -> None:
    for place, answer in zip(st.columns(_WIDTHS), explanation.answers, strict=True):
        parts = [_verdict(answer)] * verdicts + [literal(answer.text)] * sentences
        place.markdown("  \n".join(parts))


def _verdict(answer: Answer) -> str:
    is_open = answer.verdict in (NOT_MEASURED, NOT_RESOLVED, NOTHING_TO_EXPLAIN)
    return f":gray[**{answer.verdict}**]" if is_open else f"**{answer.verdict}**"


def _evidence(analysis: RunAnalysis | None) -> AnalysisRecord | str:
    if analysis is None:
        return "Measure this tracked run from Python, with the lines above."
    if (record := analysis.record) and record.complete:
        return record
    job = analysis.job
    return job.failure or ("It is being measured." if job.pending else "It was stopped.")
