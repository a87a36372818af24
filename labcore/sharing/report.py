"""Runs as one HTML file that asks nothing of the network."""

import base64
import hashlib
import json
import shlex
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import tomli_w
from jinja2 import Environment, StrictUndefined

import labcore
from labcore.comparison.groups import Group, baseline_of, group_runs
from labcore.comparison.metrics import METRICS, USUAL, Outcome
from labcore.comparison.tables import comparison_table
from labcore.errors import UserError
from labcore.figures.palette import VIRIDIS, blend, run_colour, text_colour_on
from labcore.figures.render.screen import FONT, TEMPLATES, plotly_script
from labcore.sharing.privacy import Redactor
from labcore.sharing.report_figures import report_figures
from labcore.store.run import RunFolder
from labcore.store.studies import Sweep

MOST_DETAILED = 200
MOST_MATRIX_CELLS = 20_000
_HEADLINE = ("last_accuracy", "average_accuracy", "forgetting")
_HERE = Path(__file__).parent


def report_html(runs: Sequence[RunFolder], title: str, study: Sweep | None = None) -> str:
    """The `study`'s options say by which metric its sweep figure picks a winner."""
    if not runs:
        raise UserError("There are no runs to report. Choose at least one.")
    redactor = Redactor(runs)
    groups = group_runs(runs) if len(runs) > 1 else []
    sections, left_out = report_figures(runs, groups, study)
    sections = redactor.within(sections)
    plots = [figure.pop("plot") for figures in sections.values() for figure in figures]
    cells = MOST_MATRIX_CELLS // min(len(runs), MOST_DETAILED)
    scripts = [plotly_script().read_text("utf-8")] if plots else []
    scripts.append((_HERE / "report.js").read_text("utf-8"))
    content = {
        "title": title,
        "comparison": _comparison(groups) if groups else None,
        "runs": [_described(run, redactor, cells) for run in runs],
        "left_out": left_out,
    }
    data = {"plots": plots, "templates": TEMPLATES}
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return environment.from_string((_HERE / "report.html").read_text("utf-8")).render(
        **redactor.within(content),
        sections=sections,
        most_detailed=MOST_DETAILED,
        headline=[METRICS[key].heading for key in _HEADLINE],
        version=labcore.__version__,
        written=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        font=FONT,
        data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
        scripts=scripts,
        script_hashes=" ".join(map(_policy_hash, scripts)),
    )


def title_of(runs: Sequence[RunFolder], study: Sweep | None) -> str:
    return study.name if study else runs[0].name if len(runs) == 1 else f"{len(runs)} runs"


def _policy_hash(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _comparison(groups: list[Group]) -> dict[str, Any]:
    measured = [key for key in USUAL if any(group.by_seed(key) for group in groups)]
    table = comparison_table(groups, measured, baseline_of(groups) if len(groups) > 1 else None)
    return {
        name: getattr(table, name)
        for name in ("columns", "rows", "notes", "cautions", "first_difference")
    }


def _described(run: RunFolder, redactor: Redactor, most_cells: int) -> dict[str, Any]:
    summary, outcome = run.summary(), Outcome(run)
    results = {}
    for key, metric in METRICS.items():
        # An unfinished run has no outcome, but it has its accuracies so far.
        value = summary.get(key) if metric.by_split else outcome.value(key)
        if value is not None:
            results[metric.heading] = f"{value:,.{metric.decimals}f}"
    if (held := summary.get("validation", {}).get("last_accuracy")) is not None:
        results["Last accuracy on validation data (%)"] = f"{held:.2f}"
    matrix = summary["accuracy_matrix"]
    fits = sum(map(len, matrix)) <= most_cells
    return {
        **{key: summary[key] for key in ("id", "name", "status")},
        "message": redactor.message(summary["message"]),
        "seed": run.config.get("seed"),
        "colour": run_colour(run),
        "results": results,
        "tasks": len(matrix),
        "matrix": [[_cell(value) for value in row] for row in matrix] if fits else None,
        "notes": [redactor.message(note["text"]) for note in run.history().events("note")[:20]],
        "origin": _origin(run, summary),
        "config": tomli_w.dumps(redactor.exact(run.config)),
        "command": _command(run),
    }


def _cell(accuracy: float) -> dict[str, str]:
    colour = blend(VIRIDIS, accuracy / 100)
    return {"text": f"{accuracy:.1f}", "colour": colour, "ink": text_colour_on(colour)}


def _origin(run: RunFolder, summary: dict[str, Any]) -> dict[str, str]:
    manifest, fork = run.manifest, run.fork
    created = datetime.fromisoformat(manifest["created"]).astimezone(UTC)
    facts = {
        "Created": f"{created:%Y-%m-%d %H:%M} UTC",
        "Forked from": fork and f"{fork['parent']} at {fork['checkpoint']}",
        "Device": manifest.get("device"),
        "Versions": ", ".join(" ".join(pair) for pair in manifest.get("versions", {}).items()),
        "Data": run.config["data"]["name"],
        "Data fingerprint": manifest.get("data_fingerprint"),
        "Weights, SHA-256": summary["weights_sha256"],
    }
    return {label: text for label, text in facts.items() if text}


def _command(run: RunFolder) -> str:
    if not run.fork:
        return "flatlab train config.toml"
    words = ["flatlab", "fork", run.fork["parent"]]
    if run.fork["checkpoint"].startswith("task"):
        words += ["--task", str(run.fork["task"])]
    for key, (_, new) in run.fork["changes"].items():
        if new is not None:
            words += ["--set", f"{key}={json.dumps(new)}"]
    paused = "" if "--task" in words else f"  # with the parent paused at step {run.fork['step']}"
    return shlex.join(words) + paused
