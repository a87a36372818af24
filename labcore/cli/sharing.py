"""`export`, `report`, `pack` and `import`, which take results out of the lab and bring them in."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from labcore.api import sharing
from labcore.cli.output import AsJson, print_json, print_runs
from labcore.figures.print_style import DEFAULT_STYLE, PrintStyle
from labcore.settings import validate
from labcore.store.studies import find_runs, find_sweep

References = Annotated[
    list[str], typer.Argument(metavar="RUN...|SWEEP", help="Runs' ids or folders, or a sweep's id.")
]


def _styling(key: str, metavar: str | None = None) -> Any:
    field = PrintStyle.model_fields[key]
    choices = "|".join(get_args(field.annotation))
    return typer.Option(help=field.description, metavar=choices or metavar)


def export(
    figure: Annotated[str, typer.Argument(help="See 'flatlab list figures'.")],
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="Ids or folders, or a sweep's id.")
    ],
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            help="Ends in .pdf, .svg, .png, .gif, .html, .csv, or .zip for a bundle.",
        ),
    ],
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="An option of the figure, as in log=true."),
    ] = None,
    record: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY",
            help="A stored analysis to draw. Default: the newest that all the runs share.",
        ),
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
    from labcore.figures.export.request import ExportRequest
    from labcore.figures.print_style import parse_labels
    from labcore.sharing.bundle import save_figure

    options = parse_overrides(assignments or [])
    looks = {"width": width, "height": height, "font_size": font_size, "font": font, "dpi": dpi}
    looks |= {"colour_map": colour_map, "elevation": elevation, "azimuth": azimuth}
    looks |= {"title": title, "legend": legend, "notes": notes, "caption": caption}
    request = ExportRequest.of(figure, find_runs(runs), find_sweep(runs), options, record or [])
    chosen = registry.get("figure", request.name)
    drawn = request.figure()
    style = validate(PrintStyle, looks | {"labels": parse_labels(drawn, label or [])})
    save_figure(replace(request, style=style), drawn, output)
    for caution in drawn.cautions:
        print(f"Caution: {caution}", file=sys.stderr)
    if as_json:
        print_json({"figure": chosen.name, "path": str(output.resolve())})
    else:
        print(f"Wrote {output}: the figure '{chosen.name}' ({chosen.label})")


def report(
    references: References,
    output: Annotated[Path, typer.Option("--output", "-o", help="Ends in .html.")],
    title: Annotated[str | None, typer.Option(help="Default: the run's or sweep's name.")] = None,
    over: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="Pool and pair over this key as well as the seed."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write runs or a sweep as one self-contained HTML report."""
    sharing.report(references, output, title, over or ())
    _wrote(output, references, as_json)


def pack(
    references: References,
    output: Annotated[Path, typer.Option("--output", "-o", help="Ends in .zip.")],
    checkpoints: Annotated[
        bool, typer.Option(help="Without them, figures work, but not measuring or resuming.")
    ] = True,
    as_json: AsJson = False,
) -> None:
    """Write runs or a sweep as a zip that another lab imports."""
    sharing.pack(references, output, checkpoints)
    _wrote(output, references, as_json)


def import_runs(
    file: Annotated[
        Path, typer.Argument(metavar="FILE.zip", help="From 'flatlab pack', or a zipped run.")
    ],
    as_json: AsJson = False,
) -> None:
    """Add another lab's runs to this one. None of them starts."""
    from labcore.sharing.importing import import_archive

    imported = import_archive(file)
    if as_json:
        runs = {"added": imported.added, "present": imported.present}
        ids = {name: [run.id for run in each] for name, each in runs.items()}
        print_json({**ids, "study": imported.sweep and imported.sweep.id, "notes": imported.notes})
        return
    print(imported.headline)
    print_runs([run.summary() for run in (*imported.added, *imported.present)])
    if imported.sweep:
        print(f"They form the sweep '{imported.sweep.name}' ({imported.sweep.id}).")
    for note in imported.notes:
        print(f"Note: {note}")


def _wrote(output: Path, references: list[str], as_json: bool) -> None:
    run_ids = [run.id for run in find_runs(references)]
    size, count = output.stat().st_size, len(run_ids)
    if as_json:
        print_json({"path": str(output.resolve()), "bytes": size, "runs": run_ids})
    else:
        print(f"Wrote {output}: {count} run{'' if count == 1 else 's'}, {size / 1e6:,.1f} MB")
