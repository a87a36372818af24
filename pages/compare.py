"""Runs grouped by what differs: means over seeds, paired differences, curves and cost."""

from functools import partial
from typing import Any

import streamlit as st

from labcore import registry
from labcore.comparison.differences import difference, verdict
from labcore.comparison.groups import Group, baseline_of, group_runs, has_validation, one_seed_each
from labcore.comparison.metrics import METRICS, SPLITS, USUAL
from labcore.comparison.sweep_axes import is_sweep
from labcore.comparison.table_formats import FORMATS, to_text
from labcore.comparison.tables import Table, comparison_table
from labcore.figures.build import build_figure
from labcore.store.run import RunFolder
from labcore.ui.comparison_progress import follow_progress
from labcore.ui.downloads import figure_card, file_links
from labcore.ui.fields import Fields
from labcore.ui.more_seeds import offer_more_seeds
from labcore.ui.purpose import state_purpose
from labcore.ui.run_picker import MOST_SHOWN
from labcore.ui.share_box import share_menu
from labcore.ui.study_picker import pick_study_or_runs
from labcore.ui.text import literal
from labcore.ui.url import remember

MOST_VERDICTS = 6
MOST_ROWS_IN_VIEW = 14


def choose_baseline(groups: list[Group]) -> int:
    """Its number among the groups. The URL holds its label, which outlasts a change of runs."""
    labels, default = [group.label for group in groups], baseline_of(groups).label
    in_url = st.query_params.get("baseline")
    label = st.selectbox(
        "Baseline",
        labels,
        labels.index(in_url if in_url in labels else default),
        key=f"baseline-{hash(tuple(labels))}",
        disabled=len(groups) == 1,
        help="The group that the others are compared with, seed by seed.",
    )
    remember("baseline", label, default)
    return labels.index(label) + 1


def choose_split(groups: list[Group]) -> str:
    if not has_validation(groups):
        return SPLITS[0]
    in_url = st.query_params.get("split")
    split = st.segmented_control(
        "Scores on",
        SPLITS,
        default=in_url if in_url in SPLITS else SPLITS[0],
        format_func=str.capitalize,
        required=True,
        key="split",
        help="Choose settings on validation data, and report test data.",
    )
    remember("split", split, SPLITS[0])
    return split


def show_table(table: Table, groups: int) -> None:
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


def table_file(table: Table, format: str) -> bytes:
    return to_text(table, format).encode()


def show_verdicts(groups: list[Group], baseline: Group, keys: list[str], split: str) -> None:
    """Of the first columns, as far as there is room."""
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
        "sweep": is_sweep(groups),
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
            if name == "sweep":  # it keeps to validation data, and to the study's own criterion
                fixed = {} if select in (None, own["metric"].default) else {"metric": select}
            with place:
                figure_card(declaration, partial(build_figure, name, runs), runs, fixed=fixed)


state_purpose("Which setting did better, and whether that holds over seeds.")
study, runs = pick_study_or_runs("compare")
groups = group_runs(runs)
with st.container(horizontal=True, vertical_alignment="bottom"):
    with st.container(width=240):
        number = choose_baseline(groups)
    keys = Fields("compare").words(
        "columns", "Columns", list(METRICS), list(USUAL), format_func=lambda k: METRICS[k].label
    )
    split = choose_split(groups)
with st.container():
    offer_more_seeds(groups, study, "compare")
    follow_progress(groups)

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
        share_menu(runs, study.name if study else "Comparison", "compare", study)
    st.space("xxsmall")  # for the table's own toolbar
    show_table(table, len(groups))
    with st.container():
        show_verdicts(groups, baseline, keys, split)
        if table.cautions:
            st.warning("\n".join(f"- {literal(text)}" for text in table.cautions))
    st.caption(literal(" ".join(table.notes)))

if any(group.finished for group in groups):
    select = study.options.get("select") if study else None
    show_figures(groups, runs, {"split": split, "baseline": number}, select)
else:
    st.info("The figures appear when the first run has finished.")
