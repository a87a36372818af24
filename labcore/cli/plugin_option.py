"""`--plugin`, before a command's name or after it."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

PluginFiles = Annotated[
    list[Path] | None,
    typer.Option(
        "--plugin", metavar="FILE.py", help="Load your own methods and models. Repeatable."
    ),
]


def load_all(files: list[Path] | None) -> None:
    for file in files or []:
        from labcore.registry.loading import load_plugin

        load_plugin(file)


def with_plugins(command: Callable[..., None]) -> Callable[..., None]:
    """`command` with the option added."""

    @wraps(command)
    def loading(plugins: list[Path] | None = None, **arguments: Any) -> None:
        load_all(plugins)
        command(**arguments)

    signature = inspect.signature(command)
    option = inspect.Parameter(
        "plugins", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=PluginFiles
    )
    extended = signature.replace(parameters=[*signature.parameters.values(), option])
    vars(loading)["__signature__"] = extended
    loading.__annotations__ = {**command.__annotations__, "plugins": PluginFiles}
    return loading
