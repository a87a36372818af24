"""Keeping a part of a page up to date while workers are busy."""

import time
from collections.abc import Callable
from typing import TypeVar

import streamlit as st

from labcore.jobs import pool

LONGEST_WAIT_SECONDS = 2.0
_POLL_SECONDS = 0.04
T = TypeVar("T")


def refresh_while_busy(
    read: Callable[[], T],
    draw: Callable[[T], None],
    seconds: float,
    is_busy: Callable[[T], bool] = bool,
) -> None:
    """Draws what `read` gives, and does so again every `seconds` while that is busy.

    The whole page is drawn again when the work starts or ends.
    """
    first = [read()]  # handed to the first pass, so that a page load reads the store once
    busy, drawn = is_busy(first[0]), False

    @st.fragment(run_every=seconds if busy else None)
    def refresh() -> None:
        nonlocal drawn
        if not first and not drawn:
            st.rerun()  # the first pass was cut short, and only it may claim places outside
        reading = first.pop() if first else read()
        if is_busy(reading) != busy:
            st.rerun()
        if busy:
            pool.ensure_workers()
        draw(reading)
        drawn = True

    refresh()


class BriefWait:
    """Waits for a page's first data, which the next refresh would be late for.

    It runs out soon after it is made, because the page takes no clicks while it waits.
    """

    def __init__(self) -> None:
        self._deadline = time.monotonic() + LONGEST_WAIT_SECONDS

    def until(self, condition: Callable[[], object]) -> None:
        while time.monotonic() < self._deadline and not condition():
            time.sleep(_POLL_SECONDS)
