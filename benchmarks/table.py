"""Train a sweep and print its runs' means and standard deviations over seeds, as Markdown.

python benchmarks/table.py SWEEP.toml [--curvature] [--cost] [--report KEY]
    [--set KEY=VALUE]... [--jobs N]
"""

import argparse
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from seeds import spread, train_all

from labcore.comparison.metrics import value_of
from labcore.config.naming import run_names
from labcore.config.sweep_files import SweepOptions, expand
from labcore.config.toml import parse_overrides, read_toml
from labcore.store.runs import stored_run
from labcore.store.schema.events import TaskEnd


def figures(summary: dict[str, Any], curvature: bool) -> dict[str, float]:
    # A sweep with a validation split is for tuning, so the test split stays out of sight.
    scores, split = summary.get("validation", summary), " (validation)" * ("validation" in summary)
    row = {
        f"Last accuracy{split}": scores["last_accuracy"],
        f"Average accuracy{split}": scores["average_accuracy"],
        f"Forgetting{split}": scores["forgetting"],
        "Sharp steps (%)": 100 * summary["gate_rate"],
    }
    if curvature:
        run = stored_run(summary["id"])
        row |= {"λmax": value_of(run, "lambda_max"), "Trace": value_of(run, "trace")}
    return row


def reported(summary: dict[str, Any], key: str) -> float | None:
    """The mean of all numbers that the method reported under `key` at its tasks' ends."""
    ends = stored_run(summary["id"]).history().events(TaskEnd)
    reports = (end.method for end in ends)
    values = [value for report in reports for value in np.ravel(report.get(key, []))]
    return float(np.mean(np.array(values, dtype=float))) if values else None


def cell(values: list[Any], decimals: int) -> str:
    return "" if None in values else spread(values, decimals)


def costs(summary: dict[str, Any]) -> dict[str, float]:
    return {"Stored (MB)": summary["stored_bytes"] / 1e6, "Steps (s)": summary["step_seconds"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path)
    parser.add_argument("--curvature", action="store_true", help="add λmax and the trace")
    parser.add_argument(
        "--report",
        action="append",
        default=[],
        metavar="KEY",
        help="add the mean of what the method reports under KEY at each task's end",
    )
    parser.add_argument("--cost", action="store_true", help="add stored MB and step seconds")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--jobs", type=int, default=1, help="runs to train at once")
    arguments = parser.parse_args()

    experiments = expand(read_toml(arguments.sweep), overrides=parse_overrides(arguments.set))
    names = run_names([experiment.model_copy(update={"seed": 0}) for experiment in experiments])
    reports = {f"Mean of {key}": key for key in arguments.report}
    rows, unfinished = defaultdict(list), []
    options = SweepOptions(name=arguments.sweep.stem, curvature=arguments.curvature)
    for name, summary in zip(names, train_all(experiments, options, arguments.jobs), strict=True):
        if summary["status"] == "finished":
            means = {column: reported(summary, key) for column, key in reports.items()}
            rows[name].append(figures(summary, arguments.curvature) | means)
            rows[name][-1] |= costs(summary) if arguments.cost else {}
        else:
            unfinished.append(f"{name}, seed {summary['config']['seed']}: {summary['status']}")

    for number, (name, seeds) in enumerate(rows.items()):
        if number == 0:
            print(f"| Run | {' | '.join(seeds[0])} |\n|{'---|' * (len(seeds[0]) + 1)}")
        cells = (
            cell([seed[column] for seed in seeds], 3 if column in reports else 1)
            for column in seeds[0]
        )
        print(f"| {name} | {' | '.join(cells)} |")
    if unfinished:
        raise SystemExit("\n".join(["Left out of the table:", *unfinished]))


if __name__ == "__main__":
    main()
