"""The commands, and their exit codes."""

import sys
from collections.abc import Callable
from typing import Annotated

import typer

import labcore
from labcore.cli import (
    claims,
    comparing,
    data,
    forking,
    listing,
    measuring,
    sharing,
    sweeping,
    training,
)
from labcore.cli.plugin_option import PluginFiles, load_all, with_plugins
from labcore.errors import UserError

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "train": training.train,
    "resume": training.resume,
    "fork": forking.fork,
    "sweep": sweeping.sweep,
    "show": listing.show,
    "list": listing.list_entries,
    "hessian": measuring.hessian,
    "surface": measuring.surface,
    "compare": comparing.compare,
    "export": measuring.export,
    "report": sharing.report,
    "pack": sharing.pack,
    "import": sharing.import_runs,
    "claims": claims.claims,
}
for _name, _command in _COMMANDS.items():
    app.command(_name)(with_plugins(_command))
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
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    plugins: PluginFiles = None,
) -> None:
    """A laboratory for the loss landscapes of continual learning. With no command, opens it."""
    if version:
        print(labcore.__version__)
        raise typer.Exit
    load_all(plugins)
    if context.invoked_subcommand is None:
        from labcore.ui.server import serve

        serve(address, port, browser)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")  # a console that lacks λ must not end a run
    try:
        app(prog_name="flatlab")
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
