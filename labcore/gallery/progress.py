"""What the store has of an entry's runs and analyses, and what is left to do."""

from collections.abc import Sequence
from dataclasses import dataclass

from labcore.analysis.measure import make_request
from labcore.claims.outlook import WorkLeft
from labcore.claims.wording import work
from labcore.config.experiment import Experiment
from labcore.gallery.entry import Entry, Part
from labcore.jobs.control import RunAnalysis
from labcore.jobs.overview import estimate_bytes, estimate_seconds
from labcore.jobs.runs import plan_all
from labcore.jobs.sweeps import matching_runs, prepare_sweep
from labcore.store.run import RunFolder
from labcore.store.schema.run import Status
from labcore.store.studies import Sweep

READY = "ready"


@dataclass(frozen=True)
class Progress:
    entry: Entry
    runs: dict[str, RunFolder]
    """The stored runs, by the JSON of their experiments."""

    @property
    def untrained(self) -> list[Experiment]:
        """A run that diverged counts as trained, and its figure says so."""
        return [
            experiment
            for key, experiment in self.entry.experiments.items()
            if key not in self.runs or not self.runs[key].status.ended
        ]

    def parts(self) -> list[tuple[Part, list[RunFolder]]]:
        """Each part with its runs, which must all be stored."""
        return [
            (part, [self.runs[experiment.model_dump_json()] for experiment in own])
            for part, own in zip(self.entry.parts, self.entry.part_experiments, strict=True)
        ]

    def analyses(self) -> list[RunAnalysis]:
        """Those that its figures draw, once it is trained."""
        found = (analysis_of(part, run) for part, runs in self.parts() for run in runs)
        return [analysis for analysis in found if analysis]

    @property
    def state(self) -> str:
        total = len(self.entry.experiments)
        if left := len(self.untrained):
            return f"{total - left} of {total} runs trained"
        return READY if all(each.complete for each in self.analyses()) else "trained, not measured"

    def cost(self, jobs: int | None = None) -> str:
        """What its untrained runs, of which there must be one, will take on this machine."""
        left = self.untrained
        plans = plan_all(left)
        disk = sum(map(estimate_bytes, left, plans))
        measured = any(part.kind for part in self.entry.parts)
        words = work(WorkLeft(len(left), estimate_seconds(left, plans, jobs), disk))
        return f"{words}.{' Their analyses follow.' * measured}"


def analysis_of(part: Part, run: RunFolder) -> RunAnalysis | None:
    if not part.kind or run.status is not Status.FINISHED:
        return None
    return RunAnalysis(run, part.kind, make_request(run, part.kind, part.analysis))


def progress_of(entries: Sequence[Entry]) -> list[Progress]:
    """Looks through the store once for all of them."""
    wanted = {key: each for entry in entries for key, each in entry.experiments.items()}
    found = dict(zip(wanted, matching_runs(list(wanted.values())), strict=True))
    return [
        Progress(entry, {key: run for key in entry.experiments if (run := found[key])})
        for entry in entries
    ]


def prepare_entry(entry: Entry) -> Sweep:
    return prepare_sweep(list(entry.experiments.values()), entry.options)
