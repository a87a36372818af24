"""Having one run of a foreground sweep finished, from a thread here or in a Dask worker.

Torch's generators and thread count belong to the process, so each thread keeps a child process
of its own to train in.
"""

import json
import socket
import subprocess
import threading
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path

from labcore.errors import UserError
from labcore.jobs.pool import spawn
from labcore.store import locks


@dataclass(frozen=True)
class Order:
    """What all the runs of one foreground sweep share."""

    store: str
    study_id: str
    lock: str
    """Held by the command."""
    curvature: bool
    plugin_files: tuple[str, ...]
    plugin_fingerprint: str

    @property
    def stop_sign(self) -> Path:
        return Path(self.lock).with_suffix(".stop")

    @property
    def called_off(self) -> bool:
        return self.stop_sign.exists() or not locks.is_held(Path(self.lock))


_children: dict[tuple[Order, int], subprocess.Popen[bytes]] = {}


def check_reach(order: Order) -> None:
    """Raises a UserError if this machine cannot take part in the sweep."""
    worker = f"The worker on {socket.gethostname()}"
    if not Path(order.lock).exists():
        raise UserError(
            f"{worker} cannot see the store {order.store}. Set FLATLAB_HOME to a folder that "
            "every machine has under the same path."
        )
    if not locks.is_held(Path(order.lock)):
        raise UserError(
            f"{worker} does not see this machine's file locks in {order.store}. Mount the disk "
            "with locking (NFS without nolock, Lustre with flock)."
        )
    for file in order.plugin_files:
        if not Path(file).is_file():
            raise UserError(f"{worker} lacks the plugin {file}. Put it on the shared disk.")


def finish_run(order: Order, run_id: str) -> str:
    """Blocks until the run has ended or stopped. Returns what went wrong outside it, if anything.

    A UserError means that no other run would fare better.
    """
    if order.stop_sign.exists():
        return ""
    child = _child(order)
    assert child.stdin and child.stdout
    with suppress(OSError):  # it has died, as the reply will show
        child.stdin.write(f"{run_id}\n".encode())
    if line := child.stdout.readline():
        reply = json.loads(line)
        if "refusal" in reply:
            raise UserError(f"On {socket.gethostname()}: {reply['refusal']}")
        return reply["problem"]
    code = child.wait()
    return f"Its process died (exit code {code}), perhaps out of memory." if code else ""


def _child(order: Order) -> subprocess.Popen[bytes]:
    for key, child in list(_children.items()):
        # Only its own thread may be reading a child's reply.
        if key[1] == threading.get_ident() and (key[0] != order or child.poll() is not None):
            _dismiss(key)
    key = (order, threading.get_ident())
    if key not in _children:
        check_reach(order)
        _children[key] = spawn(
            "labcore.jobs.trainer",
            [json.dumps(astuple(order))],
            Path(order.store),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
    return _children[key]


def dismiss_children(order: Order) -> None:
    """Once no thread has an errand of this order any more."""
    for key in [key for key in list(_children) if key[0] == order]:
        _dismiss(key)


def _dismiss(key: tuple[Order, int]) -> None:
    _children.pop(key).communicate()  # the end of its input tells it to leave
