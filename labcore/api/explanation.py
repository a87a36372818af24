"""Why a run forgot a task, as `Run.why` gives it."""

from labcore.api import display
from labcore.explanation.explain import Explanation


class ShownExplanation(Explanation):
    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        answers = (
            display.paragraphs([f"{answer.question} {answer.verdict}."], "b")
            + display.paragraphs([answer.text])
            for answer in self.answers
        )
        notes = display.paragraphs(self.notes, "small")
        return display.block(display.paragraphs([self.title]), *answers, notes)
