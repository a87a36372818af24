"""Reading TOML files and `--set` overrides."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

from labcore.errors import UserError

LARGEST_FILE = 1_000_000
_DEEPEST, _MOST_DIGITS = 20, 100


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    return parse_toml(content, str(path))


def parse_toml(content: bytes, path: str) -> dict[str, Any]:
    """`path` names the file in messages."""
    if len(content) > LARGEST_FILE:
        raise UserError(f"{path} is larger than 1 MB, the limit for an experiment file.")
    try:
        return _loads(content.decode(json.detect_encoding(content)), path)
    except UnicodeDecodeError:
        raise UserError(f"{path} is not Unicode text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}.") from None


def _loads(text: str, source: str) -> dict[str, Any]:
    """Also refuses what Python could not walk, or could not print in a message."""
    excessive = UserError(
        f"{source} nests too deeply or has too long a number. The limits are {_DEEPEST} levels "
        f"and {_MOST_DIGITS} digits."
    )
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        raise
    except (RecursionError, ValueError):
        raise excessive from None
    if _is_excessive(table, _DEEPEST):
        raise excessive
    return table


def _is_excessive(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return isinstance(value, int) and abs(value) >= 10**_MOST_DIGITS
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_excessive(item, levels - 1) for item in items)


def parse_value(text: str) -> Any:
    """A TOML value, a bare word being a string. `.5` and `5.`, which TOML refuses, are numbers."""
    try:
        return _loads(f"value = {text}", "This value")["value"]
    except tomllib.TOMLDecodeError:
        return float(text) if re.fullmatch(r"\s*[+-]?(\.\d+|\d+\.)\s*", text) else text.strip()


def parse_overrides(assignments: list[str]) -> dict[str, Any]:
    overrides = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise UserError(f"'{assignment}' is not KEY=VALUE. Write, say, --set optimizer.lr=0.01")
        overrides[key.strip()] = parse_value(text)
    return overrides
