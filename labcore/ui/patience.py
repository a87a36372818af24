"""Waiting a moment for a page's first data, which a regular refresh would be late for."""

import time
from collections.abc import Callable

LONGEST_SECONDS = 2.0
_LOOK_SECONDS = 0.04


class Patience:
    """Runs out soon after it is made, because the page takes no clicks while it waits."""

    def __init__(self) -> None:
        self._deadline = time.monotonic() + LONGEST_SECONDS

    def wait_for(self, condition: Callable[[], object]) -> None:
        while time.monotonic() < self._deadline and not condition():
            time.sleep(_LOOK_SECONDS)
