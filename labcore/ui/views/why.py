"""Why runs forgot an old task: the answers in sentences."""

from collections.abc import Sequence

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from labcore.comparison.labels import shown_names
from labcore.explanation.answer import NOT_MEASURED, NOT_RESOLVED, NOTHING_TO_EXPLAIN, Answer
from labcore.explanation.explain import KINDS, explain
from labcore.jobs.control import RunAnalysis
from labcore.store.run import RunFolder
from labcore.store.schema.analyses import AnalysisRecord
from labcore.ui.widgets.messages import literal

_WIDTHS = (2.4, 3.4, 4.3, 5.4)
_GRID = (3, 3, 4, 4, 4)
# Small enough to leave the first chart in sight.
_STYLE = """<style>
.st-key-answers p { font-size: 0.875rem; line-height: 1.35; }
.st-key-answers strong { font-size: 1rem; }
.st-key-answers [data-testid="stColumn"] [data-testid="stVerticalBlock"] { gap: 0.25rem; }
</style>"""


def show_answers(runs: list[RunFolder], old: int, task: int, wanted: list[RunAnalysis]) -> None:
    """One run's answers in full. Several runs' verdicts in a grid, with the sentences folded."""
    found = {(each.run.id, each.kind): each for each in wanted}

    def evidence(run: RunFolder) -> dict[str, AnalysisRecord | str]:
        return {kind: _evidence(found.get((run.id, kind))) for kind in KINDS}

    answers = [explain(run, old, task, evidence(run)).answers for run in runs]
    st.html(_STYLE)
    with st.container(border=True, gap="xsmall", key="answers"):
        if len(runs) == 1:
            for place, answer in zip(st.columns(_WIDTHS), answers[0], strict=True):
                _question(place, [answer])
                place.markdown(f"{_verdict(answer)}  \n{literal(answer.text)}")
            return
        names = list(map(literal, shown_names(runs)))
        corner, *places = st.columns(_GRID)
        corner.caption(f"Task {old}, during task {task}")
        for place, *alike in zip(places, *answers, strict=True):
            _question(place, alike)
        for name, own in zip(names, answers, strict=True):
            _row(_GRID, [name, *map(_verdict, own)])
        with st.expander("The reasons, run by run", type="compact"):
            for name, own in zip(names, answers, strict=True):
                st.caption(name)
                _row(_WIDTHS, [f"{_verdict(each)}  \n{literal(each.text)}" for each in own])


def _question(place: DeltaGenerator, answers: list[Answer]) -> None:
    notes = dict.fromkeys(literal(answer.note) for answer in answers if answer.note)
    place.caption(answers[0].question, help="\n\n".join(notes) or None)


def _row(widths: Sequence[float], texts: list[str]) -> None:
    for place, text in zip(st.columns(widths), texts, strict=True):
        place.markdown(text)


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
