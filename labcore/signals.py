"""SIGTERM, by which Slurm and containers ask a process to end, shortly before they kill it.

Work is saved or cleaned up first, and then the signal goes to whatever handler the program had.
"""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext


@contextmanager
def handling(number: signal.Signals, handler: Callable[..., object]) -> Iterator[None]:
    """Handle a signal within the block. Outside the main thread, this does nothing."""
    with ExitStack() as restore:
        before = signal.getsignal(number)  # None for a handler that was not set from Python
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and before is not None:
            restore.callback(signal.signal, number, before)
            signal.signal(number, handler)
        yield


class _Deferral:
    """A handler that only notes the signal, and tells those who listen."""

    def __init__(self) -> None:
        self.received = False
        self.listeners: list[Callable[[], object]] = []

    def __call__(self, *_: object) -> None:
        self.received = True
        for listener in self.listeners:
            listener()


@contextmanager
def deferring_sigterm(notify: Callable[[], object] = lambda: None) -> Iterator[Callable[[], bool]]:
    """Hold SIGTERM back until the outermost such block ends, and call `notify` when it comes.

    Gives a function that tells whether it has come. A program that ignores it goes on doing so.
    """
    outer = signal.getsignal(signal.SIGTERM)
    deferral = outer if isinstance(outer, _Deferral) else _Deferral()
    deferral.listeners.append(notify)
    try:
        with nullcontext() if outer is signal.SIG_IGN else handling(signal.SIGTERM, deferral):
            if deferral.received:
                notify()
            yield lambda: deferral.received
    finally:
        deferral.listeners.remove(notify)
        if deferral.received and deferral is not outer:
            _pass_on()


class _Terminated(KeyboardInterrupt):
    """Whatever cleans up at Ctrl-C then does so at SIGTERM too."""


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Let the block clean up before SIGTERM ends the process. A handler is left in its place."""
    received = False

    def unwind(*_: object) -> None:
        nonlocal received
        if not received:  # srun and timeout pass on a signal that the process has had already
            received = True
            raise _Terminated

    try:
        with ExitStack() as restore:
            if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
                restore.enter_context(handling(signal.SIGTERM, unwind))
            yield
    finally:
        if received:
            _pass_on()


def _pass_on() -> None:
    is_fatal = signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    signal.raise_signal(signal.SIGTERM)
    if is_fatal:  # a container's first process is spared the signal's default action
        sys.exit(128 + signal.SIGTERM)
