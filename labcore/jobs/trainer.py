"""A foreground sweep's child process: `python -m labcore.jobs.trainer ORDER`.

It reads run ids, one a line, and answers each with a line of JSON. If its parent or the command
goes, it saves a checkpoint and leaves.
"""

import json
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

from labcore.errors import UserError
from labcore.jobs.attendance import ABANDONED, lacks_curvature, unqueue
from labcore.jobs.errand import Order
from labcore.jobs.slots import Usher, need_of
from labcore.registry import loading
from labcore.store import locks
from labcore.store.run import RunFolder
from labcore.store.runs import stored_run
from labcore.store.studies import stored_sweep

POLL_SECONDS = 0.1
WATCH_SECONDS = 0.25
# Not paused, which someone has asked for since the sweep began.
_TO_TRAIN = ("queued", "running", "interrupted")


class _Leaving(BaseException):
    """Not an Exception, so that no fallback within a measurement takes it for a failure."""


class Trainer:
    def __init__(self, order: Order) -> None:
        self._order = order
        self._usher = Usher()
        self.leaving = threading.Event()

    def finish(self, run: RunFolder) -> None:
        """Waits for room, and for any other process that is training the run."""
        try:
            while not self.leaving.is_set() and self._has_work(run):
                if run.is_claimed():
                    self._usher.leave_line()
                else:
                    with self._usher.seat(need_of(run.config)) as seated:
                        if seated and self._train(run):
                            self._measure(run)
                            return
                time.sleep(POLL_SECONDS)
        finally:
            self._usher.leave_line()

    def _has_work(self, run: RunFolder) -> bool:
        return run.stored_status in _TO_TRAIN or (self._order.curvature and lacks_curvature(run))

    def _train(self, run: RunFolder) -> bool:
        """False if another process got there first."""
        from labcore.training.runner import record_failure, train_run

        def watch(_: object) -> None:
            if self.leaving.is_set():
                run.request_pause()

        with suppress(UserError), run.claim():
            run.reread_manifest()  # another process may have trained it since it was opened
            if run.stored_status in _TO_TRAIN and not self._order.stop_sign.exists():
                try:
                    train_run(run, watch)
                except Exception as error:
                    record_failure(run, error)
                abandoned = self.leaving.is_set() and not self._order.stop_sign.exists()
                if abandoned and run.stored_status == "paused":
                    run.set_state("interrupted", ABANDONED)
            return True
        return False

    def _measure(self, run: RunFolder) -> None:
        from labcore.jobs.perform import measure_curvature
        from labcore.landscape.pulse import on_pulse

        def stop_if_leaving() -> None:
            if self.leaving.is_set():
                raise _Leaving

        if self._order.curvature:
            with suppress(_Leaving), on_pulse(stop_if_leaving):
                measure_curvature(run)


def _reply(order: Order, trainer: Trainer, run_id: str) -> dict[str, str]:
    try:
        for file in order.plugin_files:
            loading.load_plugin(file)
    except UserError as error:
        return {"refusal": str(error)}
    if loading.fingerprint() != order.plugin_fingerprint:
        return {"refusal": "A plugin differs from the one the sweep began with. Start it again."}
    try:
        trainer.finish(stored_run(run_id))
    except UserError as error:
        return {"problem": str(error)}
    except Exception as error:
        return {"problem": f"{type(error).__name__}: {error}"}
    return {"problem": ""}


def main(order: Order) -> None:
    replies = os.dup(1)
    os.dup2(2, 1)  # what a plugin prints is no reply
    trainer, requests = Trainer(order), SimpleQueue[str]()

    def leave() -> None:
        trainer.leaving.set()
        requests.put("")

    def listen() -> None:
        for line in sys.stdin:
            requests.put(line.strip())
        leave()

    def watch_command() -> None:
        while not order.called_off:
            time.sleep(WATCH_SECONDS)
        leave()

    for duty in (listen, watch_command):
        threading.Thread(target=duty, daemon=True).start()
    with suppress(BrokenPipeError):
        for run_id in iter(requests.get, ""):
            os.write(replies, f"{json.dumps(_reply(order, trainer, run_id))}\n".encode())
    if not locks.is_held(Path(order.lock)):
        with suppress(UserError):
            unqueue(stored_sweep(order.study_id).runs(), "interrupted")


if __name__ == "__main__":
    main(Order(*json.loads(sys.argv[1])))
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(0)  # an ordinary exit would trip over the thread that is reading standard input
