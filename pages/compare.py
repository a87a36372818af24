"""Runs grouped by what differs: means over seeds, paired differences, curves and cost."""

from functools import partial
from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from labcore import registry
from labcore.comparison.differences import difference, verdict
from labcore.comparison.groups import (
    Group,
    baseline_of,
    group_runs,
    has_validation,
    leading_split,
    one_seed_each,
    poolable_keys,
)
from labcore.comparison.labels import counted
from labcore.comparison.metrics import METRICS, SPLITS, USUAL
from labcore.comparison.orders import ORDER
from labcore.comparison.plugin_metrics import plugin_metrics
from labcore.comparison.series import SUMMARIES, series_names
from labcore.comparison.sweeps import sweeps_a_number
from labcore.comparison.table_formats import FORMATS, to_text
from labcore.comparison.tables import TextTable, comparison_table, metric_of
from labcore.config.sweep_files import sweep_options
from labcore.errors import UserError
from labcore.jobs.more_runs import more_seeds
from labcore.jobs.sweeps import prepare_sweep, start_sweep
from labcore.store.run import RunFolder
from labcore.store.studies import Sweep
from labcore.ui.views.analyses import follow_comparison
from labcore.ui.views.fair import fair_baselines
from labcore.ui.views.sharing import share_menu
from labcore.ui.views.sweep_summary import sweep_summary
from labcore.ui.widgets.downloads import file_links
from labcore.ui.widgets.fields import Fields, from_url, keep_in_url
from labcore.ui.widgets.figures import groups_figure
from labcore.ui.widgets.layout import page_header
from labcore.ui.widgets.messages import literal, showing_errors
from labcore.ui.widgets.pickers import MOST_SHOWN, pick_sweep_or_runs, select_sweep

ENOUGH_SEEDS = 3
MOST_VERDICTS = 6
MOST_LOGS_READ = 32
MOST_ROWS_IN_VIEW = 14
NOT_POOLED = "Only the seed"


def choose_pooling(runs: list[RunFolder], apart: list[Group], hint: DeltaGenerator) -> list[Group]:
    """The groups to show. A single differing key is not offered, unless it is the order."""
    keys = poolable_keys(apart)
    if len(keys) < 2 and ORDER not in keys:
        return apart
    chosen = st.selectbox(
        "Pool over",
        options := [NOT_POOLED, *keys],
        options.index(from_url("over", options, NOT_POOLED)),
        key=f"over-{hash(tuple(keys))}-{st.session_state.get('pooled', 0)}",
        width=180,
        help="Runs that differ in this key count as further seeds, and are paired on it.",
    )
    keep_in_url("over", chosen, NOT_POOLED)
    if chosen != NOT_POOLED:
        with showing_errors(hint):
            return group_runs(runs, [chosen])
    elif ORDER in keys:
        with hint, st.container(horizontal=True, vertical_alignment="center"):
            st.markdown(
                "These runs differ in their class order, which keeps them apart.", width="content"
            )
            st.button("Pool over the orders", on_click=pool_over_orders)
    return apart


def pool_over_orders() -> None:
    """Makes the menu anew, since a value that is set in it can be lost in a busy page's refresh."""
    st.query_params["over"] = ORDER
    st.session_state["pooled"] = st.session_state.get("pooled", 0) + 1


def choose_baseline(groups: list[Group]) -> int:
    """Its number among the groups. The URL holds its label, which outlasts a change of runs."""
    labels, default = [group.label for group in groups], baseline_of(groups).label
    label = st.selectbox(
        "Baseline",
        labels,
        labels.index(from_url("baseline", labels, default)),
        key=f"baseline-{hash(tuple(labels))}",
        disabled=len(groups) == 1,
        width=240,
        help="The group that the others are compared with, seed by seed.",
    )
    keep_in_url("baseline", label, default)
    return labels.index(label) + 1


def choose_split(groups: list[Group]) -> str:
    if not has_validation(groups):
        return SPLITS[0]
    default = leading_split(groups)
    split = st.segmented_control(
        "Scores on",
        SPLITS,
        default=from_url("split", SPLITS, default),
        format_func=str.capitalize,
        required=True,
        key=f"split-{default}",
        help="Choose settings on validation data, and report test data.",
    )
    keep_in_url("split", split, default)
    return split


def offer_more_seeds(groups: list[Group], sweep: Sweep | None) -> None:
    """Offers to train enough seeds for intervals, where the groups have too few."""
    unrepeatable = any(run.fork or run.manifest.tracked for g in groups for run in g.runs)
    if unrepeatable or len({seed for group in groups for seed in group.outcomes}) >= ENOUGH_SEEDS:
        return
    try:
        count = more_seeds(groups, ENOUGH_SEEDS).to_start
    except UserError as error:
        st.caption(literal(f"More seeds cannot be trained here. {error}"))
        return
    st.button(
        f"Train up to {ENOUGH_SEEDS} seeds ({counted(count, 'more run')})"
        if count
        else f"Show {ENOUGH_SEEDS} seeds (already stored)",
        type="primary",
        help="The same experiments with further seeds, for intervals. Stored runs are reused.",
        on_click=train_seeds,
        args=(groups, count, sweep),
    )


def train_seeds(groups: list[Group], offered: int, sweep: Sweep | None) -> None:
    """Starts a new sweep, of which the runs so far become part, and turns the page to it."""
    name = f"{sweep.name if sweep else 'Comparison'}, {ENOUGH_SEEDS} seeds"
    with showing_errors():
        more = more_seeds(groups, ENOUGH_SEEDS)  # again: runs or data may have changed meanwhile
        if more.to_start != offered:
            raise UserError("The stored runs have changed, so nothing was started. Press it again.")
        layers = ({"study": sweep.options if sweep else {}}, {"study": {"name": name}})
        wider = prepare_sweep(more.experiments, sweep_options(*layers), found=more.found)
        start_sweep(wider)
        select_sweep("compare", wider)


def show_table(table: TextTable, groups: int = 0) -> None:
    """The first rows are numbered, if they are `groups`."""
    rows = [dict(zip(table.columns, row, strict=True)) for row in table.rows]
    if groups:
        rows = [{"#": str(n) * (n <= groups), **row} for n, row in enumerate(rows, start=1)]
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


def offer_table(table: TextTable, stem: str, key: str) -> None:
    with st.popover("Download table", type="tertiary", key=f"download-{key}"):
        files = {
            label: (partial(table_file, table, suffix), f"{stem}.{suffix}")
            for suffix, label in FORMATS.items()
        }
        file_links(files, key)


def show_controls(table: TextTable, heading: DeltaGenerator) -> None:
    with heading:
        offer_table(table, "fair-baselines", "controls")
    st.space("xxsmall")
    show_table(table)


def show_verdicts(groups: list[Group], baseline: Group, keys: list[str], split: str) -> None:
    """Puts differences into words as far as there is room, those of added columns first."""
    keys = sorted(keys, key=USUAL.__contains__)
    others = [group for group in groups if group is not baseline]
    lines = [
        verdict(group, baseline, metric_of(groups, key), split)
        for key in keys[: MOST_VERDICTS // max(len(others), 1)]
        for group in others
        if difference(group, baseline, key, split)
    ]
    if lines:
        st.markdown("\n".join(f"- {literal(line)}" for line in lines))


def choose_columns(groups: list[Group]) -> list[str]:
    """Seeds log the same series, so one run's log is read for each group."""
    labels = {key: metric.label for key, metric in (METRICS | plugin_metrics()).items()}
    for name in series_names(one_seed_each(groups)[:MOST_LOGS_READ]):
        labels |= {f"{summary}:{name}": f"{name} ({summary})" for summary in SUMMARIES}
    return Fields("compare").multiselect(
        "columns", "Columns", list(labels), list(USUAL), format_func=labels.__getitem__
    )


def show_means(groups: list[Group], baseline: Group, split: str, missing: int) -> list[str]:
    """Gives the columns that are chosen."""
    with st.container(border=True, gap="xsmall"):
        with st.container(horizontal=True, vertical_alignment="center"):
            st.markdown(f"**Means over seeds, on {split} data**", width="stretch")
            with st.popover("Columns", type="tertiary", key="columns"):
                keys = choose_columns(groups)
            table = comparison_table(groups, keys, baseline, split, missing)
            offer_table(table, "comparison", "table")
        st.space("xxsmall")  # for the table's own toolbar
        show_table(table, len(groups))
        with st.container():
            show_verdicts(groups, baseline, keys, split)
            if table.cautions:
                st.warning("\n".join(f"- {literal(text)}" for text in table.cautions))
        with st.expander("How to read it", type="compact"):
            st.caption(literal(" ".join(table.notes)))
    return keys


def figures_with_data(groups: list[Group], baseline: Group) -> dict[str, bool]:
    others = [group for group in groups if group is not baseline]
    return {
        "sweep": sweeps_a_number(groups),
        "compare-curves": True,
        "compare-differences": any(
            difference(g, baseline, "last_accuracy", "test") for g in others
        ),
        "compare-flatness": any(group.by_seed("lambda_max") for group in groups),
        "compare-cost": True,
    }


links = page_header("Which setting did better, and whether that holds over seeds.")
controls = st.container(horizontal=True, vertical_alignment="bottom")
sweep, runs = pick_sweep_or_runs("compare", controls)
apart, missing = group_runs(runs), len(sweep.run_ids) - len(runs) if sweep else 0
title, hint = sweep.name if sweep else "Comparison", st.container()
with controls:
    groups = choose_pooling(runs, apart, hint)
    number, split = choose_baseline(groups), choose_split(groups)
    offer_more_seeds(groups, sweep)
with links:
    if shown := one_seed_each(groups)[:MOST_SHOWN]:
        st.page_link(
            "pages/landscape.py",
            label="Surfaces side by side →",
            query_params={"run": [run.id for run in shown]},
            help="The Landscape page, with one seed of each group.",
        )
    share_menu(runs, title, "compare", sweep, groups[0].over)
progress = st.container()

baseline = baseline_of(groups, number)
drawn = figures_with_data(groups, baseline)
# Every place is there from the start, since a chart that moved would lose its zoom.
order = list(drawn)
order.insert(1 if drawn["sweep"] else 2, "means")
order.insert(order.index("means") + 1, "fair")
places = {name: st.container() for name in order}
with places["means"]:
    columns = show_means(groups, baseline, split, missing)
with progress:
    follow_comparison(apart, columns)
if not any(group.finished for group in groups):
    st.info("The figures appear when the first run has finished.")
    drawn = {}
for name in filter(drawn.__getitem__, drawn):
    with places[name]:
        if name == "sweep":
            sweep_summary(groups, runs, sweep)
        else:
            declaration = registry.get("figure", name)
            own = declaration.settings.model_fields
            chosen = {"split": split, "baseline": number}
            groups_figure(declaration, groups, runs, {k: v for k, v in chosen.items() if k in own})
with places["fair"]:  # last, since it searches the store
    fair_baselines(groups, baseline, title, show_controls)
