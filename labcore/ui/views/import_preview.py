"""The dialog that shows what an import would store, with the choices that change it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
import streamlit as st

from labcore.data import library
from labcore.data.library.previewing import ImportPreview, Outline, outline_of, preview_dataset
from labcore.data.readers.options import ImportOptions
from labcore.ui.views.benchmark_download import FIELDS, importing, without_flags
from labcore.ui.widgets.messages import literal, showing_errors

_MOST_COLUMNS, _MOST_CLASSES, _ROWS, _ROW_HEIGHT = 40, 12, 4, 26


def import_preview(
    source: Callable[[], AbstractContextManager[Path]],
    origin: str,
    first: ImportOptions,
    add: Callable[[ImportOptions], None],
) -> None:
    """`source` gives the file or folder, and `first` the choices to begin with."""
    form, result = st.columns([1, 3], gap="medium")
    with source() as path:
        with form:
            options, outline = _choices(path, origin, first)
            button = st.container()
        preview = None
        with result, st.container(gap="xsmall"):
            if outline.columns:
                st.markdown(f"**In {literal(outline.table)}**")
                _table(pd.DataFrame(outline.rows, columns=outline.columns))
            with showing_errors(), importing() as progress:
                preview = preview_dataset(path, origin=origin, progress=progress, **asdict(options))
            if preview:
                _show(preview)
    with button, showing_errors():
        if st.button("Add it", type="primary", disabled=preview is None):
            add(options)


def _choices(path: Path, origin: str, first: ImportOptions) -> tuple[ImportOptions, Outline]:
    """The files and the sheet come first, since they decide which columns there are."""
    outline = outline_of(path, origin, first)
    options = first
    if outline.entries:
        ignore = st.multiselect(FIELDS["--ignore"], outline.entries, placeholder="None")
        options = replace(options, ignore=ignore)
    if len(outline.sheets) > 1:
        options = replace(options, sheet=st.selectbox(FIELDS["--sheet"], outline.sheets, None))
    if options != first and (options.ignore or options.sheet):
        outline = outline_of(path, origin, options)
    if not (columns := outline.columns):
        return replace(
            options, label=st.text_input(FIELDS["--label"], first.label) or None
        ), outline
    labels = list(dict.fromkeys([*columns, *filter(None, [first.label])]))
    at = labels.index(first.label) if first.label else None
    label = st.selectbox(
        FIELDS["--label"], labels, at, placeholder="By its name", accept_new_options=True
    )
    drop = st.multiselect(FIELDS["--drop"], columns, placeholder="None")
    one_hot = st.multiselect(
        FIELDS["--one-hot"],
        columns,
        placeholder="None",
        help="Each value of the column becomes a feature that is 0 or 1.",
    )
    incomplete = st.checkbox(FIELDS["--drop-incomplete"])
    with st.expander("Advanced", type="compact"):
        image = st.selectbox(FIELDS["--image-column"], columns, None, placeholder="By its content")
    options = replace(options, label=label, drop=drop, one_hot=one_hot, image_column=image)
    return replace(options, drop_incomplete=incomplete), outline


def _show(preview: ImportPreview) -> None:
    st.markdown(f"**As it will be stored** · {literal(library.describe(preview))}")
    if preview.samples.ndim == 2:
        rows = preview.samples[:_ROWS, :_MOST_COLUMNS]
        names = preview.feature_names or [str(at + 1) for at in range(rows.shape[1])]
        titles = ["Class", *names[:_MOST_COLUMNS]]
        # By position, since names may repeat.
        frame = pd.DataFrame(rows, columns=[str(at) for at in range(1, len(titles))])
        frame.insert(0, "0", preview.labels[:_ROWS])
        _table(frame, titles)
    else:
        zoom = max(1, 56 // max(preview.shape[1:]))
        pixels = np.moveaxis(preview.samples, 1, 3).repeat(zoom, 1).repeat(zoom, 2)
        captions = [literal(label) for label in preview.labels]
        st.image(list(pixels), captions, width=64, output_format="PNG")
    totals = np.sum([*preview.counts.values()], axis=0)[:_MOST_CLASSES]
    counts = [f"{name} ({count:,})" for name, count in zip(preview.classes, totals, strict=False)]
    lines = [f"Classes: {', '.join(counts)}{', …' if preview.classes[_MOST_CLASSES:] else '.'}"]
    lines += [f"Note: {without_flags(note)}" for note in preview.notes]
    st.caption(literal("\n".join(lines)))


def _table(frame: pd.DataFrame, titles: list[str] | None = None) -> None:
    shown = frame.iloc[:, : _MOST_COLUMNS + 1]
    config = dict(zip(shown.columns, titles, strict=True)) if titles else None
    st.dataframe(shown, hide_index=True, row_height=_ROW_HEIGHT, column_config=config)
