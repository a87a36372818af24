"""Finding the stored runs of experiments."""

from collections.abc import Sequence
from contextlib import suppress

from labcore.config.experiment import Experiment, parse_experiment
from labcore.data.dataset import load_dataset
from labcore.errors import UserError
from labcore.jobs.attendance import ENDED
from labcore.store.run import RunFolder
from labcore.store.runs import run_ids, stored_run
from labcore.store.studies import stored_sweep


def matching_runs(
    experiments: Sequence[Experiment], study_id: str | None = None
) -> list[RunFolder | None]:
    """For each, the stored run with the same resolved config on the same data.

    Never a fork, nor an imported run, whose results are someone else's word. Of several, the one
    already in the study, else one that has ended, else the newest.
    """
    own: set[str] = set()
    with suppress(UserError):
        own = set(stored_sweep(study_id).run_ids if study_id else ())
    keys = [experiment.model_dump_json() for experiment in experiments]
    wanted, outlines = set(keys), {(e.seed, e.data.name, e.method.name) for e in experiments}
    fingerprints = {name: load_dataset(name).fingerprint for name in {o[1] for o in outlines}}
    best: dict[str, tuple[tuple[bool, bool, str], RunFolder]] = {}
    for run_id in run_ids():
        # Damaged, of a newer format, or of a plugin that is not loaded.
        with suppress(UserError, KeyError, TypeError):
            run = stored_run(run_id)
            data = run.config["data"]["name"]
            if (
                not {"fork", "imported"} & run.manifest.keys()
                and (run.config["seed"], data, run.config["method"]["name"]) in outlines
                and run.manifest.get("data_fingerprint") in (None, fingerprints[data])
                # Parsed, so that a key added since the run was stored takes its default.
                and (key := parse_experiment(run.config).model_dump_json()) in wanted
            ):
                rank = (run_id in own, run.stored_status in ENDED, run.manifest["created"])
                if key not in best or rank > best[key][0]:
                    best[key] = (rank, run)
    return [best[key][1] if key in best else None for key in keys]
