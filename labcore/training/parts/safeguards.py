"""What keeps a measurement from ending a run."""

from collections.abc import Iterator
from contextlib import contextmanager

from labcore.out_of_memory import OutOfMemory, cause_of
from labcore.store.files import is_disk_full, remove
from labcore.store.run import RunFolder
from labcore.store.writer import Diverged, RunWriter

# A smaller probe is not what a process is killed for.
HEAVY_BYTES = 512 * 2**20
# One death may be a time limit's, after which the run must resume exactly.
_MOST_DEATHS = 2


@contextmanager
def skipping_failure(writer: RunWriter, missing: str) -> Iterator[None]:
    """Turns the failure of a measurement into a warning that says what is `missing`, and why."""
    try:
        yield
    except Exception as error:
        if isinstance(error, Diverged) or is_disk_full(error):
            raise
        writer.warn(f"{missing}: {cause_of(error)}")


@contextmanager
def counting_deaths(run: RunFolder, needed_bytes: float) -> Iterator[None]:
    """Refuses a heavy probe that keeps killing its process, so that the run can be resumed.

    Linux seldom refuses an allocation, and kills the process when the memory is first used.
    """
    if needed_bytes < HEAVY_BYTES:
        yield
        return
    tally = run.path / "probing"
    deaths = tally.stat().st_size if tally.exists() else 0
    if deaths >= _MOST_DEATHS:
        raise OutOfMemory(
            f"The process died {deaths} times during a probe, probably out of memory, so no more "
            "are taken. Lower probe.samples in a new run, or use a machine with more memory."
        )
    tally.write_bytes(b"x" * (deaths + 1))
    try:
        yield
    finally:
        remove(tally)
