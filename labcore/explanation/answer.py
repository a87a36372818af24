"""One question's answer, and what the rules that give answers have in common."""

from dataclasses import dataclass, field

NOT_RESOLVED = "Not resolved"
NOT_MEASURED = "Not measured"
NOTHING_TO_EXPLAIN = "Nothing to explain"
STANDARD_ERRORS = 2
"""A difference counts when it exceeds this many standard errors."""


@dataclass(frozen=True)
class Answer:
    question: str
    verdict: str
    sentences: tuple[str, ...]
    rule: str = ""
    """How the verdict follows from the numbers."""
    measured_on: str = ""
    numbers: dict[str, float | None] = field(default_factory=dict)

    @property
    def text(self) -> str:
        return " ".join(self.sentences)

    @property
    def note(self) -> str:
        return self.rule and f"{self.rule} Measured on: {self.measured_on}"


def not_measured(question: str, reason: str) -> Answer:
    return Answer(question, NOT_MEASURED, (reason,))


def points(value: float, error: float | None = None) -> str:
    spread = "" if error is None else f" ± {error:.1f}"
    return f"{value:.1f}{spread} points"
