"""`hessian`, `surface` and `export`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from labcore.cli.measured import print_measured
from labcore.cli.output import AsJson, RunArgument, console, print_json
from labcore.errors import UserError, unknown
from labcore.figures.print_style import DEFAULT_STYLE, PrintStyle
from labcore.settings import validate
from labcore.store.results import AnalysisRecord
from labcore.store.run import RunFolder
from labcore.store.runs import find_run
from labcore.store.studies import find_runs

# Each plane's analysis. The first two share one, which takes the plane as a key.
PLANES = {
    "eigen": "surface",
    "random": "surface",
    "trajectory": "trajectory",
    "tasks": "tasks",
    "line": "interpolation",
}

Task = Annotated[int | None, typer.Option(help="Use the weights after this task. Default: last.")]
OnTask = Annotated[int | None, typer.Option(help="Measure on this task alone. Default: all seen.")]
Split = Annotated[str | None, typer.Option(help="train (default), test or memory.")]
SampleCount = Annotated[int | None, typer.Option(help="Samples to measure on. Default: 1024.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Any other key; see 'flatlab list analyses'."),
]


def _measure(
    run: RunFolder, what: str, kinds: list[str], assignments: list[str] | None, **options: Any
) -> dict[str, AnalysisRecord]:
    """Each analysis takes the options that it has a key for. All are checked before any starts."""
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
        results = {k: {**r["result"], "measured_on": r["measured_on"]} for k, r in records.items()}
        first, *others = results
        print_json({"id": run.id, **results[first], **{kind: results[kind] for kind in others}})
    else:
        print_measured(run, records)


def _flag(name: str, help: str) -> Any:
    return typer.Option(f"--{name}", help=help)


def hessian(
    run: RunArgument,
    task: Task = None,
    top: Annotated[int | None, typer.Option(help="How many eigenvalues. Default: 5.")] = None,
    lowest: Annotated[int | None, typer.Option(help="How many of the lowest too.")] = None,
    engine: Annotated[str | None, typer.Option(help="lanczos (default) or pyhessian.")] = None,
    density: Annotated[bool, _flag("density", "Add the spectral density.")] = False,
    layers: Annotated[bool, _flag("layers", "Add each layer's trace and top eigenvalue.")] = False,
    sharpness: Annotated[bool, _flag("sharpness", "Add R⁰ and R¹ over the radius ρ.")] = False,
    forgetting: Annotated[bool, _flag("forgetting", "Explain the task's forgetting.")] = False,
    cross_check: Annotated[bool, _flag("cross-check", "Compare with PyHessian.")] = False,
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
        "sharpness": sharpness,
        "forgetting": forgetting,
        "engines": cross_check,
    }
    folder, kinds = find_run(run), [kind for kind in wanted if wanted[kind]]
    on = {"task": task, "on_task": on_task, "split": split, "samples": samples}
    solver = {"top": top, "lowest": lowest, "engine": engine}
    records = _measure(folder, "This measurement", kinds, assignments, **solver, **on)
    _report(folder, records, as_json)


def surface(
    run: RunArgument,
    task: Task = None,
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
    on = {"task": task, "on_task": on_task, "split": split, "samples": samples}
    grid = {"plane": plane if kind == "surface" else None, "points": points, "radius": radius}
    records = _measure(folder, f"The plane '{plane}'", [kind], assignments, **grid, **on)
    _report(folder, records, as_json)


def _styling(key: str, metavar: str | None = None) -> Any:
    field = PrintStyle.model_fields[key]
    choices = "|".join(get_args(field.annotation))
    return typer.Option(help=field.description, metavar=choices or metavar)


def export(
    figure: Annotated[str, typer.Argument(help="See 'flatlab list figures'.")],
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="Ids or folders, or a study's id.")
    ],
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", help="Ends in .pdf, .svg, .png, .html, .csv, or .zip for a bundle."
        ),
    ],
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="An option of the figure, as in log=true."),
    ] = None,
    record: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="A stored analysis to draw. Default: each run's latest."),
    ] = None,
    label: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OLD=NEW",
            help="Reword a title, axis label or legend entry. OLD may be a run's id.",
        ),
    ] = None,
    width: Annotated[str, _styling("width", "WIDTH")] = DEFAULT_STYLE.width,
    height: Annotated[str, _styling("height", "HEIGHT")] = DEFAULT_STYLE.height,
    font_size: Annotated[float, _styling("font_size")] = DEFAULT_STYLE.font_size,
    font: Annotated[str, _styling("font")] = DEFAULT_STYLE.font,
    colour_map: Annotated[str, _styling("colour_map")] = DEFAULT_STYLE.colour_map,
    elevation: Annotated[int, _styling("elevation")] = DEFAULT_STYLE.elevation,
    azimuth: Annotated[int, _styling("azimuth")] = DEFAULT_STYLE.azimuth,
    title: Annotated[bool, _styling("title")] = DEFAULT_STYLE.title,
    legend: Annotated[bool, _styling("legend")] = DEFAULT_STYLE.legend,
    notes: Annotated[bool, _styling("notes")] = DEFAULT_STYLE.notes,
    caption: Annotated[bool, _styling("caption")] = DEFAULT_STYLE.caption,
    dpi: Annotated[int, _styling("dpi")] = DEFAULT_STYLE.dpi,
    as_json: AsJson = False,
) -> None:
    """Write a figure of one or more runs to a file."""
    from labcore import registry
    from labcore.config.toml import parse_overrides
    from labcore.figures import export as exporting
    from labcore.figures.build import chosen_variant
    from labcore.figures.export.request import ExportRequest, find_records
    from labcore.figures.print_style import parse_labels
    from labcore.sharing.bundle import bundle

    options, folders = parse_overrides(assignments or []), find_runs(runs)
    if output.suffix.lower().removeprefix(".") not in (suffixes := [*exporting.FORMATS, "zip"]):
        raise exporting.no_format(output, suffixes)
    looks = {"width": width, "height": height, "font_size": font_size, "font": font, "dpi": dpi}
    looks |= {"colour_map": colour_map, "elevation": elevation, "azimuth": azimuth}
    looks |= {"title": title, "legend": legend, "notes": notes, "caption": caption}
    chosen = registry.get("figure", figure) if record else chosen_variant(figure, folders, options)
    records = find_records(chosen.name, folders, record or [])
    order = ExportRequest(chosen.name, folders, records, options)
    drawn = order.figure()
    style = validate(PrintStyle, looks | {"labels": parse_labels(drawn, label or [])})
    if output.suffix.lower() == ".zip":
        exporting.save(output, bundle(replace(order, style=style)))
    else:
        exporting.export(drawn, output, style)
    if as_json:
        print_json({"figure": chosen.name, "path": str(output.resolve())})
    else:
        print(f"Wrote {output}: the figure '{chosen.name}' ({chosen.label})")
