"""The table of commands, the options that they share, and the entry point."""

import errno
import inspect
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

import labcore
from labcore.cli import analyses, comparisons, data, doctor, listing, sharing, sweeps, training
from labcore.cli.gallery import gallery
from labcore.errors import UserError
from labcore.out_of_memory import refusing_out_of_memory

PluginFiles = Annotated[
    list[Path] | None,
    typer.Option(
        "--plugin", metavar="FILE.py", help="Load your own methods, steps and more. Repeatable."
    ),
]


def _load_plugins(files: list[Path] | None) -> None:
    for file in files or []:
        from labcore.registry.loading import load_plugin

        load_plugin(file)


def _with_plugins(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--plugin` to a command, so that it may come before the command's name or after it."""

    @wraps(command)
    def loading(plugins: list[Path] | None = None, **arguments: Any) -> None:
        _load_plugins(plugins)
        command(**arguments)

    signature = inspect.signature(command)
    option = inspect.Parameter(
        "plugins", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=PluginFiles
    )
    extended = signature.replace(parameters=[*signature.parameters.values(), option])
    vars(loading)["__signature__"] = extended
    loading.__annotations__ = {**command.__annotations__, "plugins": PluginFiles}
    return loading


app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "train": training.train,
    "resume": training.resume,
    "fork": training.fork,
    "sweep": sweeps.sweep,
    "show": listing.show,
    "list": listing.list_entries,
    "hessian": analyses.hessian,
    "surface": analyses.surface,
    "measure": analyses.measure_any,
    "why": analyses.why,
    "compare": comparisons.compare,
    "export": sharing.export,
    "report": sharing.report,
    "pack": sharing.pack,
    "import": sharing.import_runs,
    "claims": comparisons.claims,
    "gallery": gallery,
    "doctor": doctor.doctor,
}
for _name, _command in _COMMANDS.items():
    app.command(_name)(_with_plugins(_command))
app.add_typer(data.app, name="data")


@app.callback(invoke_without_command=True)
def lab(
    context: typer.Context,
    address: Annotated[
        str, typer.Option(help="Where to listen. There is no login, so prefer an SSH tunnel.")
    ] = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Default: the first free one from 8501.")
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the lab in a browser tab.")] = True,
    public_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Behind a proxy: the lab's address in the browser."),
    ] = None,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    plugins: PluginFiles = None,
) -> None:
    """A laboratory for the loss landscapes of continual learning. With no command, opens it."""
    if version:
        print(labcore.__version__)
        raise typer.Exit
    _load_plugins(plugins)
    if context.invoked_subcommand is None:
        from labcore.ui.server.launch import serve

        serve(address, port, browser, public_url)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")  # a console that lacks λ must not end a run
    try:
        with refusing_out_of_memory():
            app(prog_name="flatlab")
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EROFS) or not error.filename:
            raise
        print(
            f"Error: Cannot use {error.filename} ({error.strerror}). Change its permissions, or "
            "work on a copy in a folder that you can write to.",
            file=sys.stderr,
        )
        sys.exit(2)
