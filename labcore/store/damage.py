"""Quick checks that a run's files have the shape that their readers rely on.

Each raises a ValueError. They run for every listed run, so they look no deeper than a listing does.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

STATUSES = ("queued", "running", "paused", "interrupted", "failed", "diverged", "finished")
Kinds = Mapping[str, Any]

_SCORE = int | float | None
_SCORES = dict.fromkeys(("last_accuracy", "average_accuracy", "forgetting"), _SCORE)
_PLACE = {"task": int, "step": int, "events_offset": int}
_NAMED_TABLES = ("data", "model", "method", "step", "optimizer")


def require(table: Any, kinds: Kinds, optional: Kinds | None = None) -> None:
    if not isinstance(table, dict):
        raise ValueError("it holds no table where one belongs")
    for key, kind in kinds.items():
        if not isinstance(table.get(key), kind):
            raise ValueError(f"'{key}' is missing or of the wrong kind")
    for key, kind in (optional or {}).items():
        if key in table and not isinstance(table[key], kind):
            raise ValueError(f"'{key}' is of the wrong kind")


def check_manifest(manifest: Any) -> None:
    require(manifest, {"created": str}, {"tasks": list, "device": str | None})
    datetime.fromisoformat(manifest["created"])
    for task in manifest.get("tasks", ()):
        require(task, {"steps": int})
    if manifest.get("fork") is not None:
        require(manifest["fork"], {"parent": str, "checkpoint": str, "changes": dict, **_PLACE})


def check_label(label: Any) -> None:
    require(label, {"name": str, "colour": int})


def check_state(state: Any) -> None:
    require(state, {"status": str, "message": str})
    if state["status"] not in STATUSES:
        raise ValueError(f"there is no status {state['status']!r}")
    if "progress" in state:
        require(state["progress"], {"step": int, "total_steps": int})
    if "results" in state:
        require(state["results"], {}, {"accuracy_matrix": list, "steps": int, **_SCORES})


def check_config(config: Any) -> None:
    require(config, {"seed": int, "train": dict, "probe": dict})
    for name in _NAMED_TABLES:
        require(config, {name: dict})
        require(config[name], {"name": str})


def check_header(header: Any) -> None:
    require(
        header, {"file_sha256": str, "weights_sha256": str, "spec": dict, "state": dict, **_PLACE}
    )


def check_record(record: Any) -> None:
    kinds = {"key": str, "complete": bool, "time": int | float, "result": dict}
    require(record, kinds, {"request": dict, "measured_on": dict})
