"""From a command's RUN...|STUDY arguments to runs."""

from collections.abc import Sequence

from labcore.errors import UserError
from labcore.store.run import RunFolder
from labcore.store.runs import find_run
from labcore.store.studies import Study, stored_study, study_ids


def find_study(references: Sequence[str]) -> Study | None:
    """The study, if one study is all that the references name."""
    if len(set(references)) == 1 and references[0] in study_ids():
        return stored_study(references[0])
    return None


def find_runs(references: Sequence[str]) -> list[RunFolder]:
    """Each reference is a run's id or folder, or a study's id. In order, and each run once."""
    studies = study_ids()
    runs: list[RunFolder] = []
    for reference in references:
        if reference not in studies and not _is_meant_as_study(reference):
            runs.append(find_run(reference))
        elif members := stored_study(reference).runs():
            runs += members
        else:
            raise UserError(f"Study {reference} has no runs left. Start its sweep again.")
    return list({run.path: run for run in runs}.values())


def _is_meant_as_study(reference: str) -> bool:
    """So that a mistyped study is not reported as a missing run."""
    if not reference.startswith("study-"):
        return False
    try:
        find_run(reference)
    except UserError:
        return True
    return False
