"""The commands, and their exit codes."""

import sys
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
app.command()(with_plugins(training.train))
app.command()(with_plugins(training.resume))
app.command()(with_plugins(listing.show))
app.command("list")(with_plugins(listing.list_entries))
app.command()(with_plugins(measuring.hessian))
app.command()(with_plugins(measuring.surface))
app.command()(with_plugins(measuring.export))
for module in (forking, sweeping, comparing, sharing, claims):
    for name, command in module.COMMANDS.items():
        app.command(name)(with_plugins(command))
app.add_typer(data.app, name="data")


@app.callback(invoke_without_command=True)
def lab(
    context: typer.Context,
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

        serve(port, browser)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")  # a console that lacks λ must not end a run
    try:
        app(prog_name="flatlab")
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
