"""The main numbers of an analysis's result, as tables for the terminal."""

from collections.abc import Callable
from typing import Any

from labcore.cli.output import number, print_table
from labcore.store.schema.analyses import (
    ForgettingResult,
    HessianResult,
    LayersResult,
    SharpnessResult,
)
from labcore.store.schema.base import Stored, Table

LONGEST_ROW = 12
LONGEST_CELL = 6


def print_result(result: Stored) -> None:
    if print_own := _OWN_TABLES.get(type(result)):
        print_own(result)
    else:
        _print_fields(result.to_table())


def _print_fields(fields: Table) -> None:
    """Prints any result by the shape of its fields, under the names that they have in --json."""
    rows, tables, left_out = [], {}, []
    for key, value in fields.items():
        if _fits(value, LONGEST_ROW):
            rows += [[key, *_cells(value)]] if value not in (None, [], "") else []
        elif isinstance(value, list) and all(isinstance(item, dict) for item in value):
            tables[key] = value
        elif _is_small_matrix(value):
            rows += [[key * (not place), *_cells(row)] for place, row in enumerate(value)]
        else:
            left_out.append(key)
    if rows:
        print_table(["Field", "Value", *[""] * (max(map(len, rows)) - 2)], rows)
    for name, records in tables.items():
        every = dict.fromkeys(key for record in records for key in record)
        keys = [key for key in every if all(_fits(r.get(key), LONGEST_CELL) for r in records)]
        left_out += [f"{name}.{key}" for key in every if key not in keys]
        lines = [keys, *([", ".join(_cells(r.get(key))) for key in keys] for r in records)]
        if len(records) < len(keys):  # the longer side goes down the page
            lines = [list(line) for line in zip(*lines, strict=True)]
        print()
        print_table(lines[0], lines[1:])
    if left_out:
        print(f"Only in --json: {', '.join(left_out)}.")


def _fits(value: Any, most: int) -> bool:
    """Whether it is one value, or a list of at most `most`."""
    items = value if isinstance(value, list) else [value]
    return len(items) <= most and not any(isinstance(item, list | dict) for item in items)


def _is_small_matrix(value: Any) -> bool:
    is_short = isinstance(value, list) and len(value) <= LONGEST_ROW
    return is_short and all(_fits(row, LONGEST_ROW) for row in value)


def _cells(value: Any) -> list[str]:
    if isinstance(value, list):
        return [cell for item in value for cell in _cells(item)]
    if isinstance(value, bool):
        return ["yes" if value else "no"]
    return _numbers(value) if value is None or isinstance(value, float) else [str(value)]


def _print_curvature(result: HessianResult) -> None:
    of = " of DHD" * result.adaptive
    top = zip(result.eigenvalues, result.residuals, strict=True)
    low = zip(result.lowest_eigenvalues, result.lowest_residuals, strict=True)
    rows = [(str(rank), *pair) for rank, pair in enumerate(top, start=1)]
    rows += [(f"lowest {rank}", *pair) for rank, pair in enumerate(low, start=1)]
    print_table(
        ["Rank", f"Eigenvalue{of}", "Residual"],
        ([rank, number(value, ".5g"), number(left, ".1e")] for rank, value, left in rows),
    )
    if not result.converged or result.lowest_converged is False:
        print("NOT CONVERGED: trust these only as far as their residuals allow.")
    error = f"± {number(result.trace_stderr, '.2g')}" if result.trace_stderr else "(exact)"
    print(f"Trace{of} {number(result.trace, '.5g')} {error}")
    if not result.adaptive:
        print(f"Empirical Fisher trace {number(result.fisher_trace, '.5g')}")


def _print_layers(result: LayersResult) -> None:
    columns = result.labels, result.traces, result.trace_stderrs, result.eigenvalues
    print_table(
        ["Layer", "Trace", "Standard error", "Top eigenvalue", "Converged"],
        (
            [label, *_numbers(trace), number(error, ".2g"), *_numbers(top), _yes(converged)]
            for label, trace, error, top, converged in zip(*columns, result.converged, strict=True)
        ),
    )


def _print_sharpness(result: SharpnessResult) -> None:
    values = zip(result.rho, result.r0, result.r1, result.rho2_lambda, strict=True)
    print_table(
        ["ρ", "R⁰", "R¹", "ρ²λmax", "Settled"],
        ([*_numbers(*row), _yes(ok)] for row, ok in zip(values, result.settled, strict=True)),
    )


def _print_forgetting(result: ForgettingResult) -> None:
    share = f"Share of Δ in top {result.top}"
    print_table(
        ["Old task", "Rise in loss", "Predicted", "gᵀΔ", "½ΔᵀHΔ", "‖Δ‖", "Bound ½λmax‖Δ‖²", share],
        (
            [
                str(t.task),
                *_numbers(t.rise, t.predicted, t.linear, t.quadratic),
                *_numbers(result.move_norm, t.bound, t.move_share),
            ]
            for t in result.tasks
        ),
    )


def _numbers(*values: float | None) -> list[str]:
    return [number(value, ".4g") for value in values]


def _yes(holds: bool | None) -> str:
    return "yes" if holds else "NO"


_OWN_TABLES: dict[type, Callable[[Any], None]] = {
    HessianResult: _print_curvature,
    LayersResult: _print_layers,
    SharpnessResult: _print_sharpness,
    ForgettingResult: _print_forgetting,
}
