"""The tour's chapters: sweep files in `assets/tour`, with their words under `[about]`."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from pydantic import BaseModel, ConfigDict

from labcore import registry
from labcore.comparison.metrics import METRICS, Outcome
from labcore.config.experiment import Experiment
from labcore.config.sweep_files import SweepOptions, expand, flatten
from labcore.config.toml import read_toml
from labcore.paths import ASSETS
from labcore.store.run import RunFolder


class Chapter(BaseModel):
    """`text`, `bridge` and `look` are Markdown."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    title: str
    text: str
    toy: str = ""
    bridge: str = ""
    """Leads from the toy to the runs."""
    look: str = ""
    figures: tuple[str, ...] = ()
    reading: str = ""
    """A format string over the runs' `facts`. It gives numbers, and never says who won."""
    links: dict[str, str] = {}
    """Labels, by page."""
    sweep: dict[str, Any]

    @property
    def experiments(self) -> list[Experiment]:
        return expand(self.sweep) if self.sweep else []

    @property
    def options(self) -> SweepOptions:
        return SweepOptions(name=f"Tour: {self.title}")

    @property
    def analyses(self) -> list[str]:
        """What has to be measured for its figures."""
        kinds = (registry.get("figure", name).target.analysis for name in self.figures)
        return list(dict.fromkeys(filter(None, kinds)))

    def measured(self, runs: Sequence[RunFolder]) -> str | None:
        """None while one of its numbers is missing."""
        try:
            return self.reading.format(*map(facts, runs))
        except KeyError:
            return None


@cache
def chapters() -> dict[str, Chapter]:
    """In order, by the name in the URL: `2-sharpness.toml` is `sharpness`."""
    found = {}
    for path in sorted((ASSETS / "tour").glob("*.toml")):
        table = read_toml(path)
        about = table.pop("about")
        found[path.stem.partition("-")[2]] = Chapter(**about, sweep=table)
    return found


def facts(run: RunFolder) -> dict[str, Any]:
    """A finished run's settings and results, without those that were not measured."""
    outcome = Outcome(run)
    if not outcome.finished:
        return {}
    matrix = run.summary()["accuracy_matrix"]
    reports = (end.get("method") or {} for end in run.history().events("task_end"))
    queues = [length for report in reports for length in report.get("queues", []) if length]
    values = {
        **flatten(run.config),
        **{key: outcome.value(key) for key in METRICS},
        "first_task_learnt": matrix[0][0],
        "first_task_left": matrix[-1][0],
        "last_task_learnt": matrix[-1][-1],
        "longest_queue": max(queues, default=0.0),
    }
    return {key: value for key, value in values.items() if value is not None}
