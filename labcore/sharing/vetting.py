"""Checks an unpacked run before it joins the store, so that it cannot break a page."""

import json
import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import JsonValue, TypeAdapter, ValidationError

from labcore.errors import UserError
from labcore.figures.build import build_figure, figures_of, live_figure_names
from labcore.sharing import shapes
from labcore.sharing.members import EVENTS
from labcore.store.run import FORMAT, RunFolder

LONGEST_EVENT = 16 * 2**20
# Unlike the json module, it refuses endless nesting and text that is not Unicode.
_JSON: TypeAdapter[Any] = TypeAdapter(JsonValue)
_SHAPES: dict[str, type[shapes.Shape]] = {
    "manifest.json": shapes.Manifest,
    "label.json": shapes.Label,
    "state.json": shapes.State,
}


def vet(folder: Path) -> RunFolder:
    """A UserError's text is a clause that names the file at fault."""
    with reading("manifest.json"):
        found = parse_json((folder / "manifest.json").read_bytes())["format"]
    if found != FORMAT:
        raise UserError(
            f"it is in format {found!r}, and this Flatlab reads format {FORMAT}. Upgrade Flatlab"
        )
    for name, shape in _SHAPES.items():
        with reading(name):
            shape.model_validate(parse_json((folder / name).read_bytes()))
    with reading("config.toml"):
        _check_config(tomllib.loads((folder / "config.toml").read_text("utf-8-sig")))
    log_bytes = _check_events(folder / EVENTS)
    for path in sorted(folder.glob("checkpoints/*.json")):
        with reading(f"checkpoints/{path.name}"):
            content = parse_json(path.read_bytes())
            # Resuming sets the log to this length, which could otherwise fill the disk.
            if shapes.Header.model_validate(content).events_offset > log_bytes:
                raise ValueError(f"it refers to more of {EVENTS} than there is")
            _refuse_network_paths(content)
    run = RunFolder(folder)
    for path in sorted(folder.glob("analysis/*.json")):
        with reading(f"analysis/{path.name}"):
            _check_record(run, path)
    with reading(EVENTS):
        for name in live_figure_names([run]):
            _try_drawing(partial(build_figure, name, [run]))
    return run


def parse_json(content: bytes) -> Any:
    return _JSON.validate_json(content)


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))[:100]
        cause = f"{place}: {first['msg']}" if place else first["msg"]
        raise UserError(f"{name} is damaged ({cause})") from None
    except OSError:
        raise
    except Exception as error:  # a figure meets a wrong shape with any kind of error
        cause = str(error) if isinstance(error, ValueError) else repr(error)
        raise UserError(f"{name} is damaged ({cause[:200]})") from None


def _check_config(config: dict[str, Any]) -> None:
    shapes.Config.model_validate(config)
    json.dumps(config)  # TOML's dates are no part of an experiment, and JSON has none
    _refuse_network_paths({key: table for key, table in config.items() if key != "data"})


def _refuse_network_paths(value: Any) -> None:
    """Windows signs in to the host of such a path as soon as anything asks if it is a folder."""
    if isinstance(value, str) and re.match(r"[\\/]{2}|[\\/]\?\?[\\/]", value):
        raise ValueError(f"it names the network path {value!r}")
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _refuse_network_paths(item)


def _check_events(path: Path) -> int:
    """The log's length. A line that is not JSON is let through, as the log's reader skips it."""
    if not path.exists():
        return 0
    with path.open("rb") as file:
        for number, line in enumerate(iter(partial(file.readline, LONGEST_EVENT), b""), start=1):
            with reading(f"line {number} of {EVENTS}"):
                if len(line) == LONGEST_EVENT:
                    raise ValueError(f"it is longer than {LONGEST_EVENT:,} bytes")
                try:
                    json.loads(line)
                except ValueError:
                    continue
                event = parse_json(line)
                if shape := shapes.EVENT_SHAPES.get(event["type"]):
                    shape.model_validate(event)
        return file.tell()


def _check_record(run: RunFolder, path: Path) -> None:
    content = parse_json(path.read_bytes())
    record = shapes.Record.model_validate(content)
    if record.key != path.stem or record.kind != path.stem.rpartition("-")[0]:
        raise ValueError("its kind and key are not those of its name")
    # A result's shape is whatever its figures read.
    for entry in figures_of(record.kind):
        _try_drawing(partial(build_figure, entry.name, [run], [content]))


def _try_drawing(draw: Callable[[], object]) -> None:
    with suppress(UserError):  # a page shows such a refusal in the figure's place
        draw()
