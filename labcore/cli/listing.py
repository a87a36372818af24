"""`show` and `list`."""

from typing import Annotated

import typer

from labcore.cli.output import AsJson, RunArgument, print_json, print_run, print_runs, print_table
from labcore.comparison.labels import sweep_title
from labcore.errors import unknown
from labcore.store.runs import find_run, run_summaries
from labcore.store.schema.base import Table
from labcore.store.studies import stored_sweeps

LISTS = [
    "runs",
    "sweeps",
    "studies",  # as the first release called sweeps
    "methods",
    "steps",
    "optimizers",
    "models",
    "datasets",
    "scenarios",
    "metrics",
    "presets",
    "analyses",
    "figures",
]


def show(run: RunArgument, as_json: AsJson = False) -> None:
    """Print a run's status and results."""
    folder = find_run(run)
    if as_json:
        print_json(folder.summary())
    else:
        print_run(folder)


def list_entries(
    what: Annotated[str, typer.Argument(help=" | ".join(LISTS))] = "runs", as_json: AsJson = False
) -> None:
    """List the stored runs, or what an experiment can be made of."""
    if what not in LISTS:
        raise unknown("list", what, LISTS)
    if what == "runs":
        (print_json if as_json else print_runs)(run_summaries(with_matrices=as_json))
        return
    if what in ("sweeps", "studies"):
        _list_sweeps(as_json)
        return
    entries = _presets() if what == "presets" else _declared(_singular(what))
    if as_json:
        print_json(entries)
    else:
        print_table(["Name", "Description"], ([e["name"], _describe(e)] for e in entries))


def _list_sweeps(as_json: bool) -> None:
    sweeps = stored_sweeps()
    if as_json:
        print_json([sweep.model_dump() for sweep in sweeps])
    else:
        rows = ([sweep.id, sweep_title(sweep)] for sweep in sweeps)
        print_table(["Sweep", "Name · data · model · runs · started"], rows)


def _singular(plural: str) -> str:
    return "analysis" if plural == "analyses" else plural.removesuffix("s")


def _describe(entry: Table) -> str:
    keys = ", ".join(f"{key['name']} = {key['default']}" for key in entry.get("parameters", []))
    if (paper := entry.get("paper")) and paper["figures"]:
        figures = "; ".join(f"{step} {figure}" for step, figure in paper["figures"].items())
        return f"{entry['label']}. Needs a GPU. The paper's {paper['metric']}: {figures}"
    return entry["description"] + (f"\n  {keys}" if keys else "")


def _presets() -> list[Table]:
    from labcore.config.presets import presets

    return [
        {
            "name": name,
            "label": table["about"]["title"],
            "description": table["about"]["description"],
            "paper": table["about"].get("paper"),
        }
        for name, table in presets().items()
    ]


def _declared(kind: str) -> list[Table]:
    from labcore import registry
    from labcore.settings import parameters

    return [
        {
            "name": entry.name,
            "label": entry.label,
            "description": entry.description,
            "citation": entry.citation,
            "parameters": [
                {"name": p.key, "default": p.default, "allowed": p.allowed, "help": p.help}
                for p in parameters(entry.settings)
            ],
        }
        for entry in registry.declared(kind)
    ]
