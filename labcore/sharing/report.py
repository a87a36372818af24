"""Runs as one HTML file that asks nothing of the network."""

import base64
import hashlib
import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

import tomli_w
from jinja2 import Environment, StrictUndefined

import labcore
from labcore import registry
from labcore.comparison.analysed import READINGS
from labcore.comparison.differences import headline
from labcore.comparison.groups import Group, baseline_of, group_runs, leading_split
from labcore.comparison.labels import shown_names
from labcore.comparison.metrics import METRICS, USUAL, Outcome
from labcore.comparison.sweeps import choose_winner, figure_options
from labcore.comparison.tables import comparison_table
from labcore.errors import UserError
from labcore.figures.build import build_figure, live_figure_names
from labcore.figures.palette import VIRIDIS, blend, run_colour, text_colour_on
from labcore.figures.render.screen import FONT, TEMPLATES, plotly_script, to_plotly
from labcore.figures.scales import sampled_tasks
from labcore.sharing.privacy import Redactor
from labcore.store.run import RunFolder
from labcore.store.schema.analyses import AnalysisRecord
from labcore.store.schema.base import Table
from labcore.store.schema.events import Note
from labcore.store.studies import Sweep

MOST_OVERLAID = 6
MOST_FIGURE_BYTES = 10 * 2**20
# Each takes a WebGL context, and browsers drop the oldest after 16.
MOST_SCENES = 12
MOST_DETAILED = 200
MOST_MATRIX_TASKS = 20
_HEADLINE = ("last_accuracy", "average_accuracy", "forgetting")
_COMPARING = ("compare-differences", "compare-curves", "compare-flatness", "compare-cost")
_HERE = Path(__file__).parent

_Wanted = tuple[str, str, list[RunFolder], list[AnalysisRecord] | None, Table]
"""A section, and the arguments of `build_figure`."""


def report_html(
    runs: Sequence[RunFolder], title: str, sweep: Sweep | None = None, over: Sequence[str] = ()
) -> str:
    """Writes the page. The options of `sweep` say by which metric its figure picks a winner."""
    if not runs:
        raise UserError("There are no runs to report. Choose at least one.")
    redactor = Redactor(runs)
    groups = group_runs(runs, over) if len(runs) > 1 else []
    split = leading_split(groups)
    sections, left_out = _figures(list(runs), groups, sweep)
    sections = redactor.within(sections)
    plots = [figure.pop("plot") for figures in sections.values() for figure in figures]
    scripts = [plotly_script().read_text("utf-8")] if plots else []
    scripts.append((_HERE / "report.js").read_text("utf-8"))
    content = {
        "title": title,
        "comparison": _comparison(groups, sweep) if groups else None,
        "runs": [
            _described(run, name, redactor, split)
            for run, name in zip(runs, shown_names(runs), strict=True)
        ],
        "left_out": left_out,
    }
    data = {"plots": plots, "templates": TEMPLATES}
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return environment.from_string((_HERE / "report.html").read_text("utf-8")).render(
        **redactor.within(content),
        sections=sections,
        split=split,
        most_detailed=MOST_DETAILED,
        headline=[METRICS[key].heading for key in _HEADLINE],
        version=labcore.__version__,
        written=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        font=FONT,
        data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
        scripts=scripts,
        script_hashes=" ".join(map(_policy_hash, scripts)),
    )


def title_of(runs: Sequence[RunFolder], sweep: Sweep | None) -> str:
    return sweep.name if sweep else runs[0].name if len(runs) == 1 else f"{len(runs)} runs"


def _policy_hash(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _figures(
    runs: list[RunFolder], groups: Sequence[Group], sweep: Sweep | None
) -> tuple[dict[str, list[Table]], list[str]]:
    """Draws the figures of each section, within a bound on size, and says what was left out."""
    sections: dict[str, list[Table]] = {"comparison": [], "training": [], "analyses": []}
    wanted = list(_of_groups(runs, groups, sweep))
    left_out = []
    if len(runs) <= MOST_OVERLAID:
        wanted += [("training", name, runs, None, {}) for name in live_figure_names(runs)]
        wanted += _of_records(runs)
    else:
        left_out.append(
            f"The runs' own figures are in reports of up to {MOST_OVERLAID} runs: "
            "flatlab report RUN -o FILE.html."
        )
    room, scenes, too_much = MOST_FIGURE_BYTES, MOST_SCENES, []
    for section, name, shown, records, options in wanted:
        try:
            figure = build_figure(name, shown, records, options)
        except UserError:
            continue  # these runs have no data for it
        plot = to_plotly(figure)
        del plot["layout"]["template"]
        size, solid = len(json.dumps(plot)), sum(panel.z is not None for panel in figure.panels)
        if size > room or solid > scenes:
            too_much.append(figure.title)
            continue
        room, scenes = room - size, scenes - solid
        texts = {"title": figure.title, "caption": figure.caption, "notes": figure.remarks}
        sections[section].append({**texts, "plot": plot, "height": plot["layout"]["height"]})
    if too_much:
        left_out.append(f"Left out to keep the file small: {', '.join(dict.fromkeys(too_much))}.")
    return sections, left_out


def _of_groups(
    runs: list[RunFolder], groups: Sequence[Group], sweep: Sweep | None
) -> Iterator[_Wanted]:
    pooled = {"over": list(groups[0].over if groups else ())}
    if len(groups) > 1:
        yield "comparison", "sweep", runs, None, figure_options(sweep) | pooled
    for name in _COMPARING if groups else ():
        scored = "split" in registry.get("figure", name).settings.model_fields
        split = {"split": leading_split(groups)} if scored else {}
        yield "comparison", name, runs, None, {**split, **pooled}


def _of_records(runs: Sequence[RunFolder]) -> Iterator[_Wanted]:
    """Asks for every complete record, beside those of other runs that answer the same request."""
    for entry in registry.declared("figure"):
        alike: dict[str, dict[RunFolder, AnalysisRecord]] = {}
        for run in runs if entry.target.analysis else ():
            for record in run.analyses.records(entry.target.analysis):
                if record.complete:
                    request = json.dumps(record.request, sort_keys=True)
                    alike.setdefault(request, {})[run] = record
        for records in alike.values():
            yield "analyses", entry.name, list(records), list(records.values()), {}


def _comparison(groups: list[Group], sweep: Sweep | None) -> Table:
    """A sweep that tunes is told on validation data, with the test scores of its winner alone."""
    split, options = leading_split(groups), figure_options(sweep)
    measured = [key for key in USUAL if any(group.by_seed(key, split) for group in groups)]
    baseline = baseline_of(groups) if len(groups) > 1 else None
    told = asdict(comparison_table(groups, measured, baseline, split, options["missing"]))
    if sweep and split == "validation":
        choice = choose_winner(groups, options["metric"], options["missing"])
        return told | {
            "finding": choice.text,
            "test": choice.test_scores and asdict(choice.test_scores),
        }
    return told | {"finding": headline(groups, baseline_of(groups), split), "test": None}


def _described(run: RunFolder, name: str, redactor: Redactor, split: str) -> Table:
    """Gives what the template shows of one run."""
    state, outcome = run.state(), Outcome(run)
    results = {}
    for key, metric in METRICS.items():
        # An unfinished run has no outcome, but it has its accuracies so far.
        value = (
            getattr(state.results, key)
            if metric.by_split and key not in READINGS
            else outcome.value(key)
        )
        if value is not None:
            results[metric.heading] = f"{value:,.{metric.decimals}f}"
    if (held_out := state.results.validation) and held_out.last_accuracy is not None:
        results["Last accuracy on validation data (%)"] = f"{held_out.last_accuracy:.2f}"
    scores = state.results.validation if split == "validation" else state.results
    leading = (getattr(scores, key, None) for key in _HEADLINE)
    matrix = state.results.accuracy_matrix
    shown = sampled_tasks(len(matrix), MOST_MATRIX_TASKS)
    return {
        "id": run.id,
        "name": name,
        "status": state.status.value,
        "message": redactor.message(state.message),
        "seed": run.config.get("seed"),
        "colour": run_colour(run),
        "warnings": outcome.warnings,
        "headline": ["–" if value is None else f"{value:.2f}" for value in leading],
        "results": results,
        "tasks": len(matrix),
        "matrix": {
            after: [_cell(matrix[after - 1][task - 1]) for task in shown if task <= after]
            for after in shown
        },
        "notes": [redactor.message(note.text) for note in run.history().events(Note)[:20]],
        "origin": _origin(run, state.results.weights_sha256),
        "config": tomli_w.dumps(redactor.exact(run.config)),
        "command": _command(run),
    }


def _cell(accuracy: float) -> dict[str, str]:
    colour = blend(VIRIDIS, accuracy / 100)
    return {"text": f"{accuracy:.1f}", "colour": colour, "ink": text_colour_on(colour)}


def _origin(run: RunFolder, weights_sha256: str | None) -> dict[str, str]:
    manifest, fork = run.manifest, run.fork
    created = datetime.fromisoformat(manifest.created).astimezone(UTC)
    facts = {
        "Created": f"{created:%Y-%m-%d %H:%M} UTC",
        "Forked from": fork and f"{fork.parent} at {fork.checkpoint}",
        "Device": manifest.device,
        "Versions": ", ".join(" ".join(pair) for pair in manifest.versions.items()),
        "Data": run.config["data"]["name"],
        "Data fingerprint": manifest.data_fingerprint,
        "Weights, SHA-256": weights_sha256,
    }
    return {label: text for label, text in facts.items() if text}


def _command(run: RunFolder) -> str:
    """Gives the command that trains the run again, if the lab trained it."""
    if run.manifest.tracked:
        return ""
    if not run.fork:
        return "flatlab train config.toml"
    words = ["flatlab", "fork", run.fork.parent]
    if run.fork.checkpoint.startswith("task"):
        words += ["--task", str(run.fork.task)]
    for key, (_, new) in run.fork.changes.items():
        if new is not None:
            words += ["--set", f"{key}={json.dumps(new)}"]
    paused = "" if "--task" in words else f"  # with the parent paused at step {run.fork.step}"
    return shlex.join(words) + paused
