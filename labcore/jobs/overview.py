"""How much time and disk a sweep will take, and how far it has come."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from labcore.comparison.metrics import missing_analyses
from labcore.config.experiment import Experiment, parse_experiment
from labcore.config.sweep_files import SweepOptions
from labcore.data.dataset import load_dataset
from labcore.data.scenarios import cut
from labcore.errors import UserError
from labcore.jobs.queue import runs_in_queue
from labcore.jobs.runs import plan_all
from labcore.jobs.slots import GPU_SHARES, MOST_AT_ONCE, most_at_once, need_of, usable_cores
from labcore.store.checkpoints import KEPT_WHOLE
from labcore.store.run import RunFolder
from labcore.store.schema.run import State, Status
from labcore.training.estimate import Plan


def to_train(found: Sequence[RunFolder | None]) -> list[int]:
    """The positions of the experiments that have no run that has ended."""
    return [index for index, run in enumerate(found) if run is None or not run.status.ended]


def estimate_seconds(
    experiments: Sequence[Experiment], plans: Sequence[Plan], jobs: int | None = None
) -> float:
    """The time until the last of these runs is done, if the machine has nothing else to do."""
    lanes, cores = [0.0] * min(jobs or MOST_AT_ONCE, len(plans)), [0.0] * len(usable_cores())
    gpus: dict[str, list[float]] = defaultdict(lambda: [0.0] * GPU_SHARES)
    for experiment, planned in zip(experiments, plans, strict=True):
        need = need_of(experiment.to_table())
        ready, gpu = min(((gpus[g][n - 1], g) for g, n in need.gpus.items()), default=(0.0, ""))
        end = max(lanes[0], cores[need.cores - 1], ready) + planned.seconds
        lanes, cores = _busy_until(lanes, 1, end), _busy_until(cores, need.cores, end)
        if gpu:
            gpus[gpu] = _busy_until(gpus[gpu], need.gpus[gpu], end)
    return max(cores)


def _busy_until(free_at: list[float], count: int, end: float) -> list[float]:
    """When each will be free, soonest first, once the first `count` are taken until `end`."""
    return sorted([*free_at[count:], *[end] * count])


def estimate_bytes(experiment: Experiment, planned: Plan) -> int:
    """The size of a run's checkpoints, counting the weights and any gradients that a method stores.

    Other state, path snapshots and the log are left out.
    """
    tasks = len(cut(load_dataset(experiment.data.name), experiment.data).tasks)
    weights = 4 * planned.parameters
    method = experiment.declaration("method").target
    states = [weights * method.stored_gradients(experiment, task + 1) for task in range(tasks)]
    budget = experiment.train.checkpoint_mib * 2**20
    last = states[-1] * (states[-1] <= budget)
    older = min(sum(size for size in states[:-KEPT_WHOLE] if size <= budget), budget)
    copies = tasks + 1 + planned.saved_epochs
    return copies * weights + last + sum(states[-KEPT_WHOLE:-1]) + older


class SweepProgress:
    """A sweep's runs at one moment."""

    def __init__(self, runs: Sequence[RunFolder], options: SweepOptions) -> None:
        in_queue = runs_in_queue()
        self.states = {run: run.state() for run in runs}
        self.counts = Counter(state.status for state in self.states.values())
        self.under_way: list[RunFolder] = []
        self.stalled: list[RunFolder] = []
        """Those with work left that nobody is going to do."""
        for run, state in self.states.items():
            status = state.status
            unmeasured = bool(missing_analyses(run, options.metrics))
            if status is Status.RUNNING or (run.id in in_queue and (status.active or unmeasured)):
                self.under_way.append(run)
            elif not status.ended or unmeasured:
                self.stalled.append(run)

    @property
    def share_done(self) -> float:
        return sum(state.share_done for state in self.states.values()) / max(len(self.states), 1)

    def seconds_left(self) -> float | None:
        """The time that the runs under way still need; None if this machine cannot plan them."""
        try:
            each = [_seconds_left(run, self.states[run]) for run in self.under_way]
            fitting = most_at_once(need_of(run.config) for run in self.under_way[:MOST_AT_ONCE])
        except UserError:
            return None
        # A cluster trains more at once than fit here.
        return max([*each, sum(each) / max(self.counts[Status.RUNNING], fitting, 1)])


def _seconds_left(run: RunFolder, state: State) -> float:
    measured = state.progress.seconds_left if state.progress else None
    if state.status is Status.RUNNING and measured is not None:
        return measured
    return _planned_seconds(run.path) * (1 - state.share_done)


@lru_cache(maxsize=4096)
def _planned_seconds(folder: Path) -> float:
    return plan_all([parse_experiment(RunFolder(folder).config)])[0].seconds
