"""What the Start button does."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import streamlit as st

from labcore.config.experiment import Experiment
from labcore.config.sweep_files import SweepOptions
from labcore.jobs import control, sweeps
from labcore.store.studies import save_sweep

MOST_LIVE_RUNS = 6
DOUBLE_CLICK_SECONDS = 3.0
Destination = tuple[str, dict[str, str | list[str]]]


@dataclass
class _LastStart:
    """A second click reruns the page in a new thread, perhaps before the first has ended."""

    turn: threading.Lock = field(default_factory=threading.Lock)
    sweep_id: str = ""
    at: float = 0.0
    destination: Destination = field(default_factory=lambda: ("", {}))


def start_and_follow(
    experiments: Sequence[Experiment], options: SweepOptions, as_sweep: bool
) -> None:
    """For planned experiments. A sweep reuses stored runs; anything else trains new ones."""
    last: _LastStart = st.session_state.setdefault("last-start", _LastStart())
    sweep_id = sweeps.sweep_id(experiments, options)
    with last.turn:
        if last.sweep_id != sweep_id or time.monotonic() - last.at > DOUBLE_CLICK_SECONDS:
            last.destination = _start(experiments, options, as_sweep)
            last.sweep_id, last.at = sweep_id, time.monotonic()
        page, query = last.destination
    st.switch_page(page, query_params=query)


def _start(experiments: Sequence[Experiment], options: SweepOptions, as_sweep: bool) -> Destination:
    if as_sweep:
        study = sweeps.prepare_study(experiments, options, planned=True)
        sweeps.start_study(study)
    else:
        ids = [run.id for run in control.start(experiments)]
        if len(ids) < 2:
            return "pages/live.py", {"run": ids}
        study = save_sweep(options.name, ids, options.model_dump())
    if len(study.run_ids) > MOST_LIVE_RUNS:
        return "pages/sweeps.py", {"study": study.id}
    return "pages/live.py", {"run": list(study.run_ids), "study": study.id}
