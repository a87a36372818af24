"""The presets: one to a file, and one for each cell of a paper's table."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from labcore.config.dotted import flatten
from labcore.config.sweep_files import nest
from labcore.config.toml import read_toml
from labcore.errors import UserError, suggestion
from labcore.paths import ASSETS

Preset = dict[str, Any]
"""A sweep. Its `about` has a `title`, a `description` and an `order`; and, for one at a paper's
scale, `paper`: the `source`, the `metric`, and the `figures` that the paper reports, by step."""

_PAPER_ORDER = 10_000


@cache
def presets() -> dict[str, Preset]:
    """In the order offered."""
    folder = ASSETS / "presets"
    tables = {path.stem: read_toml(path) for path in sorted(folder.glob("*.toml"))}
    for path in sorted(folder.glob("papers/*.toml")):
        tables |= _cells(read_toml(path))
    return dict(sorted(tables.items(), key=lambda item: item[1]["about"]["order"]))


def preset(name: str) -> Preset:
    known = presets()
    if name not in known:
        hint = suggestion(name, known)  # there are too many to list
        raise UserError(f"Unknown preset '{name}'.{hint} 'flatlab list presets' shows them.")
    return known[name]


def _cells(table: dict[str, Any]) -> Iterator[tuple[str, Preset]]:
    """`shared`, a row's `set` and then a column's `set` make a cell's experiment."""
    about = table["about"]
    for row_name, row in table["rows"].items():
        for column_name in row.get("columns", table["columns"]):
            column, reported = table["columns"][column_name], row.get("reported", {})
            figures = dict(zip(about["steps"], reported.get(column_name, []), strict=False))
            yield (
                f"paper-{row_name}-{column_name}",
                {
                    **nest(flatten(table["shared"]) | flatten(row["set"])),
                    # As an arm, so that keys of a model that the column replaces are dropped.
                    "runs": [column["set"]],
                    "sweep": {"step.name": about["steps"]},
                    "about": {
                        "order": _PAPER_ORDER,
                        "title": f"{row['label']} on {column['label']}",
                        "description": f"Needs a GPU. {about['description']}",
                        "paper": {key: about[key] for key in ("source", "metric")}
                        | {"figures": figures},
                    },
                },
            )
