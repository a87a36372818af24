"""Measurements, for people to read."""

from typing import Any

from labcore.cli.output import number, print_table
from labcore.errors import UserError
from labcore.figures.build import build_figure, figures_of
from labcore.store.results import AnalysisRecord
from labcore.store.run import RunFolder


def print_measured(run: RunFolder, records: dict[str, AnalysisRecord]) -> None:
    """Each analysis's table, its figures' notes, and how to export those figures."""
    said: set[str] = set()
    for kind, record in records.items():
        if said:
            print()
        if kind in _TABLES:
            _TABLES[kind](record["result"])
        figures = figures_of(kind)
        notes = [note for figure in figures for note in _notes(figure.name, run, record)]
        for note in [*notes, record["measured_on"]["text"]]:
            if note not in said:
                print(note)
                said.add(note)
        for figure in figures:
            command = f"flatlab export {figure.name} {run.id} -o {figure.name}.pdf"
            print(f"{figure.label}: {command} (or .csv)")


def _notes(figure: str, run: RunFolder, record: AnalysisRecord) -> tuple[str, ...]:
    try:
        return build_figure(figure, [run], [record]).notes
    except UserError as error:  # the measurement stands, even if this figure cannot show it
        return (str(error),)


def _print_curvature(result: dict[str, Any]) -> None:
    top = zip(result["eigenvalues"], result["residuals"], strict=True)
    low = zip(result.get("lowest_eigenvalues", []), result.get("lowest_residuals", []), strict=True)
    rows = [(str(rank), *pair) for rank, pair in enumerate(top, start=1)]
    rows += [(f"lowest {rank}", *pair) for rank, pair in enumerate(low, start=1)]
    print_table(
        ["Rank", "Eigenvalue", "Residual"],
        ([rank, number(value, ".5g"), number(left, ".1e")] for rank, value, left in rows),
    )
    if not result["converged"] or result.get("lowest_converged") is False:
        print("NOT CONVERGED: trust these only as far as their residuals allow.")
    error = f"± {number(result['trace_stderr'], '.2g')}" if result["trace_stderr"] else "(exact)"
    print(f"Trace {number(result['trace'], '.5g')} {error}")
    print(f"Empirical Fisher trace {number(result.get('fisher_trace'), '.5g')}")


def _print_layers(result: dict[str, Any]) -> None:
    keys = ("labels", "traces", "trace_stderrs", "eigenvalues", "converged")
    columns = [result[key] for key in keys]
    print_table(
        ["Layer", "Trace", "Standard error", "Top eigenvalue", "Converged"],
        (
            [label, *_numbers(trace), number(error, ".2g"), *_numbers(top), _yes(converged)]
            for label, trace, error, top, converged in zip(*columns, strict=True)
        ),
    )


def _print_sharpness(result: dict[str, Any]) -> None:
    columns = [result[key] for key in ("rho", "r0", "r1", "rho2_lambda", "settled")]
    print_table(
        ["ρ", "R⁰", "R¹", "ρ²λmax", "Settled"],
        ([*_numbers(*values), _yes(settled)] for *values, settled in zip(*columns, strict=True)),
    )


def _print_forgetting(result: dict[str, Any]) -> None:
    keys = ("rise", "predicted", "linear", "quadratic", "move_share")
    share = f"Share of Δ in top {result['top']}"
    print_table(
        ["Old task", "Rise in loss", "Predicted", "gᵀΔ", "½ΔᵀHΔ", share],
        ([str(row["task"]), *_numbers(*(row[key] for key in keys))] for row in result["tasks"]),
    )


def _numbers(*values: float | None) -> list[str]:
    return [number(value, ".4g") for value in values]


def _yes(holds: bool) -> str:
    return "yes" if holds else "NO"


_TABLES = {
    "hessian": _print_curvature,
    "layers": _print_layers,
    "sharpness": _print_sharpness,
    "forgetting": _print_forgetting,
}
