"""Has a child process check a device, so that a crash or a hang is only a finding.

The child is `labcore.doctor.checks`. Before each check it writes the verdict so far, with that
check unfinished, so the file tells where it stopped.
"""

import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from labcore.paths import child_environment
from labcore.store.drafts import temporary_folder
from labcore.store.schema.base import Stored

CHILD = "labcore.doctor.checks"
QUICK_CHECK = "kernels"
CHECK_SECONDS = 40.0
# Importing torch from a cluster's shared disk can take minutes, which is no fault of the device.
LOADING_SECONDS = 300.0
RETRY_SECONDS = 600.0
_POLL_SECONDS = 0.05
# Ctrl-C, a scheduler or the system's want of memory. The last is Ctrl-C on Windows.
_STOPPED_FROM_OUTSIDE = (-signal.SIGINT, -signal.SIGTERM, -9, 0xC000013A)
_REINSTALL = "If it does so again, update its driver and reinstall torch."


class Check(Stored):
    name: str
    seconds: float | None = None
    """None until it has ended."""
    deviation: float | None = None
    """The largest difference from the CPU's answers, relative to their size."""
    tolerance: float | None = None
    problem: str = ""
    hint: str = ""


class Verdict(Stored):
    """The checks made on a device, which end with the first that failed."""

    device: str
    label: str = ""
    shared_bytes: int | None = None
    """The memory that runs may share, or None if the device takes one at a time."""
    checks: list[Check]
    expires: float | None = None
    """When a failure that may pass, such as a full GPU, is to be checked again."""

    @property
    def failure(self) -> Check | None:
        return next((check for check in self.checks if check.problem), None)

    @property
    def title(self) -> str:
        return f"{self.device} ({self.label})" if self.label else self.device

    def with_last(self, check: Check, passing: bool = False) -> "Verdict":
        """With `check` in place of the last one. `passing` is for a failure that may not last."""
        expires = time.time() + RETRY_SECONDS if passing else None
        return self.model_copy(update={"checks": [*self.checks[:-1], check], "expires": expires})


def examine(device: str, quick: bool) -> Verdict:
    """The child's runs go to a store of its own, which is deleted."""
    with temporary_folder() as folder:
        record, log = folder / "verdict.json", folder / "log"
        with log.open("wb") as output:
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", CHILD, device, record, "quick" if quick else "all"],
                env=child_environment(str(folder)),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        try:
            code = _wait_while_it_advances(child, record)
        finally:
            child.kill()
            with suppress(subprocess.TimeoutExpired):  # one stuck in a driver cannot be ended
                child.wait(1)
        verdict = Verdict(device=device, checks=[Check(name="loading")])
        if written := _contents(record):
            verdict = Verdict.model_validate_json(written)
        last = verdict.checks[-1]
        if last.seconds is not None:
            return verdict
        if code is None:
            limit = CHECK_SECONDS if written else LOADING_SECONDS
            problem = f"It gave no answer within {limit:.0f} s."
            hint = f"See whether another program keeps it or the machine busy. {_REINSTALL}"
        else:
            problem, hint = _crash(code, log.read_text("utf-8", "replace")), _REINSTALL
        passing = code is None or code in _STOPPED_FROM_OUTSIDE or not written
        return verdict.with_last(last.replace(problem=problem, hint=hint), passing)


def _wait_while_it_advances(child: subprocess.Popen[bytes], record: Path) -> int | None:
    """Its exit code, or None if it hangs."""
    seen, deadline = b"", time.monotonic() + LOADING_SECONDS
    while child.poll() is None and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        if (written := _contents(record)) and written != seen:
            seen, deadline = written, time.monotonic() + CHECK_SECONDS
    return child.poll()


def _contents(record: Path) -> bytes:
    try:
        return record.read_bytes()
    except OSError:  # not written yet, or on Windows being replaced
        return b""


def _crash(code: int, output: str) -> str:
    cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
    last_words = "".join(output.strip().splitlines()[-1:])[:300]
    return f"Its process crashed ({cause})." + (
        f" It last said: {last_words}" if last_words else ""
    )
