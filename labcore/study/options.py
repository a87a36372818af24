"""A sweep file's `[study]` table."""

from collections.abc import Mapping
from typing import Any, Literal

from labcore.errors import UserError
from labcore.settings import Settings, setting, validate

Selectable = Literal[
    "average_accuracy",
    "last_accuracy",
    "forgetting",
    "backward_transfer",
    "old_task_accuracy",
    "new_task_accuracy",
]
"""The figures that a run also scores on validation data."""


class StudyOptions(Settings):
    name: str = setting("", "What the study is listed as. Empty: its file's or preset's name.")
    select: Selectable = setting(
        "average_accuracy", "The figure that picks the winner, on validation data."
    )
    curvature: bool = setting(False, "Also measure λmax and the trace of every finished run.")


def study_options(*layers: Mapping[str, Any]) -> StudyOptions:
    """Later layers win."""
    merged: dict[str, Any] = {}
    for layer in layers:
        table = layer.get("study", {})
        if not isinstance(table, Mapping):
            raise UserError("'study' must be a table, such as [study] name = \"Radius\".")
        merged |= table
    return validate(StudyOptions, merged, prefix="study.")
