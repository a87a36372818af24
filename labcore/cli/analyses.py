"""`measure`, `hessian`, `surface` and `why`, which run analyses and print their results."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from labcore.api import open_run
from labcore.cli.output import AsJson, RunArgument, console, print_json
from labcore.cli.result_tables import print_result
from labcore.errors import UserError, unknown
from labcore.figures.build import build_figure, figures_of
from labcore.store.run import RunFolder
from labcore.store.runs import find_run
from labcore.store.schema.analyses import VARIANT_KEYS, AnalysisRecord

# Each plane's analysis. The first two share one, which takes the plane as a key.
PLANES = {
    "eigen": "surface",
    "random": "surface",
    "trajectory": "trajectory",
    "tasks": "tasks",
    "line": "interpolation",
}

Task = Annotated[int | None, typer.Option(help="Use the weights after this task. Default: last.")]
Epoch = Annotated[
    int | None, typer.Option(help="Use the weights after this epoch of it; see train.save_epochs.")
]
OnTask = Annotated[int | None, typer.Option(help="Measure on this task alone. Default: all seen.")]
Split = Annotated[str | None, typer.Option(help="train (default), test or memory.")]
SampleCount = Annotated[int | None, typer.Option(help="Samples to measure on. Default: 1024.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Any other key; see 'flatlab list analyses'."),
]


def _flag(name: str, help: str) -> Any:
    return typer.Option(f"--{name}", help=help)


def measure_any(
    run: RunArgument,
    kind: Annotated[
        str, typer.Argument(metavar="KIND", help="An analysis; see 'flatlab list analyses'.")
    ],
    task: Task = None,
    epoch: Epoch = None,
    split: Annotated[str | None, typer.Option(help="train, test or memory.")] = None,
    samples: Annotated[int | None, typer.Option(help="Samples to measure on.")] = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Run any analysis of a checkpoint, and print its main numbers and findings."""
    folder, on = find_run(run), {"task": task, "epoch": epoch, "split": split, "samples": samples}
    _report(folder, _measure(folder, f"The analysis '{kind}'", [kind], assignments, **on), as_json)


def hessian(
    run: RunArgument,
    task: Task = None,
    epoch: Epoch = None,
    top: Annotated[int | None, typer.Option(help="How many eigenvalues. Default: 5.")] = None,
    lowest: Annotated[int | None, typer.Option(help="How many of the lowest too.")] = None,
    engine: Annotated[str | None, typer.Option(help="lanczos (default) or pyhessian.")] = None,
    density: Annotated[bool, _flag("density", "Add the spectral density.")] = False,
    layers: Annotated[bool, _flag("layers", "Add each layer's trace and top eigenvalue.")] = False,
    sharpness: Annotated[bool, _flag("sharpness", "Add R⁰ and R¹ over the radius ρ.")] = False,
    forgetting: Annotated[bool, _flag("forgetting", "Explain the task's forgetting.")] = False,
    cross_check: Annotated[bool, _flag("cross-check", "Compare with PyHessian.")] = False,
    adaptive: Annotated[
        bool, _flag("adaptive", "Of DHD, with D = diag|θ|, which rescaling layers cannot change.")
    ] = False,
    on_task: OnTask = None,
    split: Split = None,
    samples: SampleCount = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Measure the curvature at a checkpoint: the Hessian's largest eigenvalues and its trace."""
    wanted = {
        "hessian": True,
        "spectrum": density,
        "layers": layers,
        "adaptive" if adaptive else "sharpness": sharpness,
        "forgetting": forgetting,
        "engines": cross_check,
    }
    folder, kinds = find_run(run), [kind for kind in wanted if wanted[kind]]
    on = {"task": task, "epoch": epoch, "on_task": on_task, "split": split, "samples": samples}
    solver = {"top": top, "lowest": lowest, "engine": engine, "adaptive": adaptive or None}
    records = _measure(folder, "This measurement", kinds, assignments, **solver, **on)
    _report(folder, records, as_json)


def surface(
    run: RunArgument,
    task: Task = None,
    epoch: Epoch = None,
    plane: Annotated[str, typer.Option(help=" | ".join(PLANES))] = "eigen",
    points: Annotated[int | None, typer.Option(help="Along each axis.")] = None,
    radius: Annotated[float | None, typer.Option(help="Default: one that shows the bowl.")] = None,
    on_task: OnTask = None,
    split: Split = None,
    samples: SampleCount = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Measure the loss on a plane, or along a line, through a checkpoint."""
    if plane not in PLANES:
        raise unknown("plane", plane, PLANES)
    folder, kind = find_run(run), PLANES[plane]
    on = {"task": task, "epoch": epoch, "on_task": on_task, "split": split, "samples": samples}
    grid = {"plane": plane if kind == "surface" else None, "points": points, "radius": radius}
    records = _measure(folder, f"The plane '{plane}'", [kind], assignments, **grid, **on)
    _report(folder, records, as_json)


def why(
    run: RunArgument,
    old: Annotated[
        int | None, typer.Option(help="The task to explain. Default: the one before --task.")
    ] = None,
    task: Annotated[
        int | None, typer.Option(help="The task that was learnt meanwhile. Default: last.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say how much of an old task was lost while a later one was learnt, where, and why."""
    with console(stderr=True).status("Measuring"):
        explanation = open_run(run).why(old, task)
    if as_json:
        print_json(asdict(explanation))
    else:
        print(explanation)


def _measure(
    run: RunFolder, what: str, kinds: list[str], assignments: list[str] | None, **options: Any
) -> dict[str, AnalysisRecord]:
    """Run each analysis with the options that it has a key for. All are checked first."""
    from labcore import registry
    from labcore.analysis.measure import make_request, measure
    from labcore.config.toml import parse_overrides

    given = {key: value for key, value in options.items() if value is not None}
    given |= parse_overrides(assignments or [])
    keys = {kind: registry.get("analysis", kind).settings.model_fields for kind in kinds}
    known = dict.fromkeys(key for own in keys.values() for key in own)
    for key in sorted(given.keys() - known.keys()):
        if options.get(key) is not None:
            raise UserError(f"{what} does not take --{key.replace('_', '-')}. Leave it out.")
        if any(key in entry.settings.model_fields for entry in registry.declared("analysis")):
            raise UserError(f"{what} does not take '{key}'. Its keys: {', '.join(known)}.")
        raise unknown("key for this measurement", key, known)
    for key in filter(given.get, VARIANT_KEYS):  # or a part would ignore it in silence
        if plain := [kind for kind in kinds if key not in (*keys[kind], kind)]:
            label = registry.get("analysis", plain[0]).label
            raise UserError(f"'{label}' cannot be measured with --{key}. Leave out one of the two.")
    requests = {
        kind: make_request(run, kind, {key: given[key] for key in given if key in keys[kind]})
        for kind in kinds
    }
    records = {}
    for kind, request in requests.items():
        with console(stderr=True).status(f"Measuring: {registry.get('analysis', kind).label}"):
            *_, records[kind] = measure(run, kind, request)
    return records


def _report(run: RunFolder, records: dict[str, AnalysisRecord], as_json: bool) -> None:
    if as_json:
        results = {
            kind: record.result.to_table() | {"measured_on": record.measured_on.to_table()}
            for kind, record in records.items()
        }
        first, *others = results
        print_json({"id": run.id, **results[first], **{kind: results[kind] for kind in others}})
    else:
        _print_results(run, records)


def _print_results(run: RunFolder, records: dict[str, AnalysisRecord]) -> None:
    """Print each analysis's table, its figures' notes, and how to export those figures."""
    said: set[str] = set()
    for kind, record in records.items():
        if said:
            print()
        print_result(record.result)
        figures = figures_of(kind)
        notes = [note for figure in figures for note in _notes(figure.name, run, record)]
        for note in [*notes, record.measured_on.text]:
            if note not in said:
                print(note)
                said.add(note)
        for figure in figures:
            command = f"flatlab export {figure.name} {run.id} -o {figure.name}.pdf"
            print(f"{figure.label}: {command} (or .csv)")


def _notes(figure: str, run: RunFolder, record: AnalysisRecord) -> tuple[str, ...]:
    try:
        return build_figure(figure, [run], [record]).remarks
    except UserError as error:  # the result stands, even if this figure cannot show it
        return (str(error),)
