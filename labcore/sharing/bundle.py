"""A figure as a zip, with all that it takes to check it and draw it again."""

import io
import platform
import zipfile
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import labcore
from labcore import registry
from labcore.comparison.metrics import Outcome
from labcore.errors import UserError
from labcore.figures.description import Figure
from labcore.figures.export import files
from labcore.figures.export.files import formats_of, render
from labcore.figures.export.request import ExportRequest
from labcore.sharing.packing import EVENTS, REQUIRED, shared_content
from labcore.sharing.privacy import Redactor
from labcore.store.drafts import temporary_folder
from labcore.store.files import write_file, write_json
from labcore.store.run import RunFolder
from labcore.store.schema.analyses import AnalysisRecord

_DRAWN_WITH = ("matplotlib", "numpy", "contourpy")
_README = """{title}

{caption}

{name}.pdf, .svg, .png
    The figure. One that moves is also a .gif.
{name}.csv
    Its numbers, one row a value.
runs/
    Each run's config.toml, which 'flatlab train' accepts, its history, and what was measured
    for this figure. There are no weights.
versions.json
    The software that drew the figure, and that trained each run.
redraw.sh
    Draws the figure again from runs/, as redrawn.pdf. With the same versions and fonts, the
    bytes are the same. If you start Flatlab with 'python3 run.py', give the folder that holds
    run.py, as in 'sh redraw.sh ~/flatlab', or call the script from that folder. After
    'pip install', 'sh redraw.sh' is enough. Its command, to run in this folder:

{command}
"""
_SCRIPT = """#!/bin/sh
# Usage: sh redraw.sh [FOLDER]. FOLDER holds Flatlab's run.py, and is by default the current one.
lab=$(CDPATH= cd -- "${{1:-.}}" && pwd) || exit
PATH="$lab/.venv/bin:$lab/.venv/Scripts:$PATH"
if ! command -v flatlab >/dev/null; then
  echo "Flatlab is not installed in $lab or on the PATH." >&2
  echo "Give the folder in which you ran 'python3 run.py': sh $0 FOLDER" >&2
  exit 1
fi
cd "$(dirname "$0")" || exit
{command}
"""


def save_figure(request: ExportRequest, figure: Figure, path: Path) -> None:
    """Writes the request's `figure` in the format that the suffix names; `.zip` is its bundle."""
    suffix, known = path.suffix.lower().removeprefix("."), [*files.FORMATS, "zip"]
    if suffix not in known:
        raise files.unknown_suffix(path, known)
    write_file(path, bundle(request) if suffix == "zip" else render(figure, suffix, request.style))


def bundle(request: ExportRequest) -> bytes:
    """Copies the runs and draws the figure from the copies, so training may go on meanwhile."""
    if len({run.id for run in request.runs}) < len(request.runs):
        raise UserError("Two of these runs have folders of the same name. Rename one folder.")
    with temporary_folder() as root:
        redactor = Redactor(request.runs)
        grouped = registry.get("figure", request.name).target.grouped
        records: list[AnalysisRecord | None] = [*request.records] or [
            Outcome(run).curvature if grouped else None for run in request.runs
        ]
        copies = [
            _copy(run, record, root / "runs", redactor)
            for run, record in zip(request.runs, records, strict=True)
        ]
        for run in request.runs:
            _copy_ancestry(run, root / "runs", redactor)
        _draw(replace(request, runs=copies), root)
        return _zipped(root)


def _copy(
    run: RunFolder, record: AnalysisRecord | None, runs: Path, redactor: Redactor
) -> RunFolder:
    folder = runs / run.id
    folder.mkdir(parents=True)
    for name in (*REQUIRED, EVENTS):
        if (run.path / name).exists():
            with (folder / name).open("wb") as file:
                file.writelines(shared_content(run, name, redactor))
    if record:
        (folder / "analysis").mkdir()
        write_json(folder / "analysis" / f"{record.key}.json", record.to_table(), durable=False)
    return RunFolder(folder)


def _copy_ancestry(run: RunFolder, runs: Path, redactor: Redactor) -> None:
    """Copies the manifests of a fork's ancestors, by which comparisons group forks."""
    while run.fork and not (runs / (parent := Path(run.fork.parent).name)).exists():
        try:
            run = RunFolder(run.path.parent / parent)
        except UserError:
            return  # deleted since
        (runs / run.id).mkdir()
        manifest = redactor.exact(run.manifest.to_table())
        write_json(runs / run.id / "manifest.json", manifest, durable=False)


def _draw(request: ExportRequest, root: Path) -> None:
    figure, command = request.figure(), request.command("redrawn.pdf", folder="runs/")
    for format in formats_of(figure):
        if format != "html":  # it would hold all of plotly.js
            (root / f"{request.name}.{format}").write_bytes(render(figure, format, request.style))
    drawn_with = {"flatlab": labcore.__version__, "python": platform.python_version()}
    versions = {
        "drawn_with": drawn_with | {package: version(package) for package in _DRAWN_WITH},
        "trained_with": {run.id: run.manifest.versions or None for run in request.runs},
    }
    write_json(root / "versions.json", versions, durable=False)
    about = {"title": figure.title, "caption": figure.caption, "name": request.name}
    (root / "README.txt").write_bytes(_README.format(**about, command=command).encode())
    (root / "redraw.sh").write_bytes(_SCRIPT.format(command=command).encode())
    (root / "redraw.sh").chmod(0o755)


def _zipped(root: Path) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(root.rglob("*")):
            if path.is_file():
                archive.write(path, path.relative_to(root).as_posix())
    return content.getvalue()
