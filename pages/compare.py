"""Runs grouped by what differs: means over seeds, paired differences, curves and cost."""

from functools import partial
from itertools import count, islice
from typing import Any

import streamlit as st

from labcore import registry
from labcore.comparison.differences import difference, verdict
from labcore.comparison.groups import Group, baseline_of, group_runs, has_validation, one_seed_each
from labcore.comparison.metrics import METRICS, SPLITS, USUAL
from labcore.comparison.sweeps import sweeps_a_number
from labcore.comparison.table_formats import FORMATS, to_text
from labcore.comparison.tables import TextTable, comparison_table
from labcore.config.experiment import parse_experiment
from labcore.config.sweep_files import sweep_options
from labcore.jobs.sweeps import prepare_sweep, start_sweep
from labcore.store.run import RunFolder
from labcore.store.studies import Sweep
from labcore.ui.views.analyses import follow_comparison
from labcore.ui.views.sharing import share_menu
from labcore.ui.widgets.downloads import file_links
from labcore.ui.widgets.fields import Fields, from_url, keep_in_url
from labcore.ui.widgets.figures import groups_figure
from labcore.ui.widgets.layout import page_header
from labcore.ui.widgets.messages import literal, showing_errors
from labcore.ui.widgets.pickers import MOST_SHOWN, pick_sweep_or_runs, select_sweep

ENOUGH_SEEDS = 3
MOST_VERDICTS = 6
MOST_ROWS_IN_VIEW = 14


def choose_baseline(groups: list[Group]) -> int:
    """Its number among the groups. The URL holds its label, which outlasts a change of runs."""
    labels, default = [group.label for group in groups], baseline_of(groups).label
    label = st.selectbox(
        "Baseline",
        labels,
        labels.index(from_url("baseline", labels, default)),
        key=f"baseline-{hash(tuple(labels))}",
        disabled=len(groups) == 1,
        help="The group that the others are compared with, seed by seed.",
    )
    keep_in_url("baseline", label, default)
    return labels.index(label) + 1


def choose_split(groups: list[Group]) -> str:
    if not has_validation(groups):
        return SPLITS[0]
    split = st.segmented_control(
        "Scores on",
        SPLITS,
        default=from_url("split", SPLITS, SPLITS[0]),
        format_func=str.capitalize,
        required=True,
        key="split",
        help="Choose settings on validation data, and report test data.",
    )
    keep_in_url("split", split, SPLITS[0])
    return split


def offer_more_seeds(groups: list[Group], sweep: Sweep | None) -> None:
    """Offers to train enough seeds for intervals, where the groups have too few."""
    seeds = sorted({seed for group in groups for seed in group.outcomes})
    forked = any(run.fork for group in groups for run in group.runs)
    if forked or len(seeds) >= ENOUGH_SEEDS:
        return
    seeds += islice((seed for seed in count() if seed not in seeds), ENOUGH_SEEDS - len(seeds))
    missing = sum(len(seeds) - len(group.runs) for group in groups)
    st.button(
        f"Train up to {ENOUGH_SEEDS} seeds ({missing} more run{'s' * (missing > 1)})",
        type="primary",
        help="The same experiments with further seeds, for intervals. Stored runs are reused.",
        on_click=train_seeds,
        args=(groups, seeds, sweep),
    )


def train_seeds(groups: list[Group], seeds: list[int], sweep: Sweep | None) -> None:
    """Starts a new sweep, of which the runs so far become part, and turns the page to it."""
    name = f"{sweep.name if sweep else 'Comparison'}, {ENOUGH_SEEDS} seeds"
    with showing_errors():
        experiments = []
        for group in groups:
            stored = {run.config["seed"]: run.config for run in group.runs}
            tables = (stored.get(seed, group.runs[0].config | {"seed": seed}) for seed in seeds)
            experiments += [parse_experiment(table) for table in tables]
        layers = ({"study": sweep.options if sweep else {}}, {"study": {"name": name}})
        wider = prepare_sweep(experiments, sweep_options(*layers))
        start_sweep(wider)
        select_sweep("compare", wider)


def show_table(table: TextTable, groups: int) -> None:
    rows = [
        {"#": str(number) * (number <= groups), **dict(zip(table.columns, row, strict=True))}
        for number, row in enumerate(table.rows, start=1)
    ]
    # Left to itself, a column keeps its first width, and cuts off the digits that arrive later.
    columns = {
        name: st.column_config.TextColumn(
            width=24 + 7 * max(len(name), *(len(row[name]) for row in rows)),
            alignment="right" if place > 1 else "left",
        )
        for place, name in enumerate(rows[0])
    }
    height: Any = "content" if len(rows) <= MOST_ROWS_IN_VIEW else 35 * MOST_ROWS_IN_VIEW
    st.dataframe(rows, hide_index=True, height=height, column_config=columns)


def table_file(table: TextTable, format: str) -> bytes:
    return to_text(table, format).encode()


def show_verdicts(groups: list[Group], baseline: Group, keys: list[str], split: str) -> None:
    """Puts the first columns' differences into words, as far as there is room."""
    others = [group for group in groups if group is not baseline]
    lines = [
        verdict(group, baseline, METRICS[key], split)
        for key in keys[: MOST_VERDICTS // max(len(others), 1)]
        for group in others
        if difference(group, baseline, key, split)
    ]
    if lines:
        st.markdown("\n".join(f"- {literal(line)}" for line in lines))


def show_figures(
    groups: list[Group], runs: list[RunFolder], chosen: dict[str, Any], select: str | None
) -> None:
    baseline = baseline_of(groups, chosen["baseline"])
    others = [group for group in groups if group is not baseline]
    has_data = {
        "sweep": sweeps_a_number(groups),
        "compare-curves": True,
        "compare-differences": any(
            difference(g, baseline, "last_accuracy", "test") for g in others
        ),
        "compare-flatness": any(group.by_seed("lambda_max") for group in groups),
        "compare-cost": True,
    }
    for name, drawn in has_data.items():
        place = st.container()  # from the start, since a chart that moved would lose its zoom
        if drawn:
            declaration = registry.get("figure", name)
            own = declaration.settings.model_fields
            fixed = {key: value for key, value in chosen.items() if key in own}
            if name == "sweep":  # it keeps to validation data, and to the sweep's own criterion
                fixed = {} if select in (None, own["metric"].default) else {"metric": select}
            with place:
                groups_figure(declaration, groups, runs, fixed)


page_header("Which setting did better, and whether that holds over seeds.")
sweep, runs = pick_sweep_or_runs("compare")
groups = group_runs(runs)
with st.container(horizontal=True, vertical_alignment="bottom"):
    with st.container(width=240):
        number = choose_baseline(groups)
    keys = Fields("compare").multiselect(
        "columns", "Columns", list(METRICS), list(USUAL), format_func=lambda k: METRICS[k].label
    )
    split = choose_split(groups)
with st.container():
    offer_more_seeds(groups, sweep)
    follow_comparison(groups)

baseline = baseline_of(groups, number)
table = comparison_table(groups, keys, baseline, split)
with st.container(border=True):
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown("**Means over seeds**", width="stretch")
        if shown := one_seed_each(groups)[:MOST_SHOWN]:
            st.page_link(
                "pages/landscape.py",
                label="Surfaces side by side →",
                query_params={"run": [run.id for run in shown]},
                help="The Landscape page, with one seed of each group.",
            )
        with st.popover("Download table", type="tertiary", key="download-table"):
            files = {
                label: (partial(table_file, table, suffix), f"comparison.{suffix}")
                for suffix, label in FORMATS.items()
            }
            file_links(files, "table")
        share_menu(runs, sweep.name if sweep else "Comparison", "compare", sweep)
    st.space("xxsmall")  # for the table's own toolbar
    show_table(table, len(groups))
    with st.container():
        show_verdicts(groups, baseline, keys, split)
        if table.cautions:
            st.warning("\n".join(f"- {literal(text)}" for text in table.cautions))
    st.caption(literal(" ".join(table.notes)))

if any(group.finished for group in groups):
    select = sweep.options.get("select") if sweep else None
    show_figures(groups, runs, {"split": split, "baseline": number}, select)
else:
    st.info("The figures appear when the first run has finished.")
