"""`fork`."""

from typing import Annotated

import typer

from labcore.cli.output import AsJson, RunArgument
from labcore.cli.training import train_all
from labcore.store.runs import find_run


def fork(
    run: RunArgument,
    task: Annotated[
        int | None,
        typer.Option(
            help="Start from the weights after this task; 0 is the initialisation. Default: the "
            "newest checkpoint that has training left after it."
        ),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a key, as in step.name=cflat."),
    ] = None,
    name: Annotated[str | None, typer.Option(help="The new run's name.")] = None,
    as_json: AsJson = False,
) -> None:
    """Continue a checkpoint as a new run, with another step, optimizer or value. Ctrl-C pauses."""
    from labcore.config.toml import parse_overrides

    parent, changes = find_run(run), parse_overrides(assignments or [])

    from labcore.jobs.forking import fork_run

    train_all([fork_run(parent, task, changes, name)], as_json, several=False)
