"""A figure's numbers as a tidy table: one row a value, and none left out."""

import csv
import io
import math
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from labcore.comparison.table_formats import without_formula
from labcore.figures.description import (
    Band,
    Bars,
    Classes,
    Field,
    Figure,
    HeatMap,
    Line,
    Mark,
    Panel,
    Points,
    Region,
    Strip,
)

if TYPE_CHECKING:
    import pandas as pd

_LAST_COLUMNS = ("value", "low", "high", "error", "residual", "converged", "measured_on")


def _tables(figure: Figure) -> tuple[list[str], list[dict[str, Any]]]:
    """The header, and each mark's columns: arrays, or one value for all its rows."""
    tables = []
    for panel in figure.panels:
        layers = [({"step": frame.step}, frame.marks) for frame in panel.frames]
        for when, marks in (*layers, ({}, panel.marks)):
            tables += [when | _columns(panel, mark) for mark in marks if mark.quantity]
    tables += [
        {"run": run.name, "run_id": run.id, "quantity": np.array(["not measured"])}
        for run in figure.left_out
    ]
    names = dict.fromkeys(name for table in tables for name in table)
    header = [name for name in names if name not in _LAST_COLUMNS]
    header += [name for name in _LAST_COLUMNS if name in names]
    return header, tables


def to_frame(figure: Figure) -> "pd.DataFrame":
    import pandas as pd

    header, tables = _tables(figure)
    frames = [pd.DataFrame(table) for table in tables] or [pd.DataFrame()]
    frame = pd.concat(frames, ignore_index=True)[header]
    for name in {"task", "epoch", "step", "rank", "layer", "seed"} & {*frame.select_dtypes(float)}:
        if (frame[name] % 1 == 0).all():  # marks hold even these as floats
            frame[name] = frame[name].astype(int)
    return frame


def to_csv(figure: Figure) -> str:
    header, tables = _tables(figure)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(header)
    for table in tables:
        columns = [table.get(name, "") for name in header]
        cells = [
            map(_cell, column.tolist()) if isinstance(column, np.ndarray) else repeat(_cell(column))
            for column in columns
        ]
        writer.writerows(zip(*cells, strict=False))
    return text.getvalue()


def _columns(panel: Panel, mark: Mark) -> dict[str, Any]:
    x, y = panel.x.column, panel.y.column
    data: dict[str, Any]
    match mark:
        case Line() | Bars():
            data = {x: mark.x, "value": mark.y}
            if mark.error is not None:
                data["error"] = mark.error
        case Band():
            data = {x: mark.x, "low": mark.low, "high": mark.high}
        case Strip():
            data = {x: mark.x, "value": mark.happened}
        case Points():
            data = {x: mark.x, y or "value": mark.y}
            if mark.z is not None:
                data["value"] = mark.z
            if mark.names:
                data["name"] = np.array(mark.names)
        case Field() | Region():
            present = np.isfinite(mark.values) | (not isinstance(mark, HeatMap))
            i, j = np.nonzero(present)
            data = {x: mark.x[i], y: mark.y[j], "value": mark.values[i, j]}
        case Classes():
            i, j = np.nonzero(np.isfinite(mark.values))
            indices = mark.values[i, j].astype(int)
            data = {x: mark.x[i], y: mark.y[j], "value": indices}
            data["name"] = np.array(mark.names)[indices]
        case _:
            raise TypeError(f"{type(mark).__name__} holds no numbers to export.")
    data.pop("", None)  # an axis without a column only places the mark
    run = {"run": mark.run.name, "run_id": mark.run.id} if mark.run else {}
    return {**run, "quantity": mark.quantity, **data, **mark.details}


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        if not math.isfinite(value):
            return ""
        return int(value) if value.is_integer() and abs(value) < 1e15 else value
    return without_formula(value)
