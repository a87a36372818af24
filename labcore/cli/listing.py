"""`show` and `list`."""

from typing import Annotated, Any

import typer

from labcore.cli.output import AsJson, RunArgument, print_json, print_run, print_runs, print_table
from labcore.errors import unknown
from labcore.store.runs import find_run, run_summaries
from labcore.store.studies import stored_sweeps

LISTS = [
    "runs",
    "studies",
    "methods",
    "steps",
    "optimizers",
    "models",
    "datasets",
    "scenarios",
    "presets",
    "analyses",
    "figures",
]


def show(run: RunArgument, as_json: AsJson = False) -> None:
    """Print a run's status and results."""
    (print_json if as_json else print_run)(find_run(run).summary())


def list_entries(
    what: Annotated[str, typer.Argument(help=" | ".join(LISTS))] = "runs", as_json: AsJson = False
) -> None:
    """List the stored runs, or what an experiment can be made of."""
    if what not in LISTS:
        raise unknown("list", what, LISTS)
    if what == "runs":
        (print_json if as_json else print_runs)(run_summaries())
        return
    if what == "studies":
        _list_studies(as_json)
        return
    entries = _presets() if what == "presets" else _declared(_singular(what))
    if as_json:
        print_json(entries)
    else:
        print_table(["Name", "Description"], ([e["name"], _describe(e)] for e in entries))


def _list_studies(as_json: bool) -> None:
    studies = stored_sweeps()
    if as_json:
        print_json([study.model_dump() for study in studies])
    else:
        rows = ([study.id, study.name, str(len(study.run_ids))] for study in studies)
        print_table(["Study", "Name", "Runs"], rows)


def _singular(plural: str) -> str:
    return "analysis" if plural == "analyses" else plural.removesuffix("s")


def _describe(entry: dict[str, Any]) -> str:
    keys = ", ".join(f"{key['name']} = {key['default']}" for key in entry.get("parameters", []))
    if (paper := entry.get("paper")) and paper["figures"]:
        figures = "; ".join(f"{step} {figure}" for step, figure in paper["figures"].items())
        return f"{entry['label']}. Needs a GPU. The paper's {paper['metric']}: {figures}"
    return entry["description"] + (f"\n  {keys}" if keys else "")


def _presets() -> list[dict[str, Any]]:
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


def _declared(kind: str) -> list[dict[str, Any]]:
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
