"""One click from single runs to a comparison with intervals."""

from collections.abc import Sequence
from itertools import count, islice

import streamlit as st

from labcore.comparison.groups import Group
from labcore.config.experiment import parse_experiment
from labcore.config.sweep_files import sweep_options
from labcore.errors import UserError
from labcore.jobs.sweeps import prepare_study, start_study
from labcore.store.studies import Sweep
from labcore.ui.study_picker import show_study
from labcore.ui.text import literal

ENOUGH_SEEDS = 3


def offer_more_seeds(groups: Sequence[Group], study: Sweep | None, picker_key: str) -> None:
    """Where groups have too few. The runs so far become part of a new study."""
    seeds = sorted({seed for group in groups for seed in group.outcomes})
    forked = any(run.manifest.get("fork") for group in groups for run in group.runs)
    if forked or len(seeds) >= ENOUGH_SEEDS:
        return
    seeds += islice((seed for seed in count() if seed not in seeds), ENOUGH_SEEDS - len(seeds))
    missing = sum(len(seeds) - len(group.runs) for group in groups)
    st.button(
        f"Train up to {ENOUGH_SEEDS} seeds ({missing} more run{'s' * (missing > 1)})",
        type="primary",
        help="The same experiments with further seeds, for intervals. Stored runs are reused.",
        on_click=_start,
        args=(groups, seeds, study, picker_key),
    )


def _start(groups: Sequence[Group], seeds: list[int], study: Sweep | None, picker_key: str) -> None:
    name = f"{study.name if study else 'Comparison'}, {ENOUGH_SEEDS} seeds"
    try:
        experiments = []
        for group in groups:
            stored = {run.config["seed"]: run.config for run in group.runs}
            tables = (stored.get(seed, group.runs[0].config | {"seed": seed}) for seed in seeds)
            experiments += [parse_experiment(table) for table in tables]
        layers = ({"study": study.options if study else {}}, {"study": {"name": name}})
        wider = prepare_study(experiments, sweep_options(*layers))
        start_study(wider)
    except UserError as error:
        st.error(literal(str(error)))
    else:
        show_study(picker_key, wider)
