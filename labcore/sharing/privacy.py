"""Takes this machine's paths out of what is sent to others."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

from labcore.paths import home
from labcore.store.files import to_json
from labcore.store.run import RunFolder

NOTE_LINE = b'{"type":"note",'
_ABSOLUTE = r"(?:/|\\\\|[A-Za-z]:[\\/])"
# Two parts at least. A folder's name may have spaces, but the last part ends at the first.
_PATH_IN_TEXT = re.compile(
    rf"""(?<![^\s'"(=]){_ABSOLUTE}(?:[^\s'"()\\/][^\n'"()\\/]*[\\/]+)+([^\s'"()\\/]*)"""
)


class Redactor:
    """Turns a path in a config, such as a pretrained model's folder, into `./ITS-NAME`."""

    def __init__(self, runs: Sequence[RunFolder]) -> None:
        # The names in [data] are only names, even if they look like paths.
        tables = [table for run in runs for key, table in run.config.items() if key != "data"]
        self._stand_ins = {
            text: f"./{PureWindowsPath(text).name}"
            for text in strings_in(tables)
            if re.match(rf"{_ABSOLUTE}.", text)
        }
        self._own = {str(home()): "$FLATLAB_HOME", str(Path.home()): "~"}

    def exact(self, value: Any) -> Any:
        """Replaces only whole values, for files that a lab reads."""
        return _map_strings(value, lambda text: self._stand_ins.get(text, text))

    def within(self, value: Any) -> Any:
        """Replaces those paths and the user's folders wherever quoted, for what people read."""
        return _map_strings(value, self._replace_known)

    def message(self, text: str) -> str:
        """Also shortens every other path, since an error's text may quote any file."""
        return _PATH_IN_TEXT.sub(r"…/\1", self._replace_known(text))

    def log(self, path: Path) -> Iterator[bytes]:
        """The lines of a run's log, whose notes may quote errors."""
        with path.open("rb") as file:
            yield from (self._note(line) if line.startswith(NOTE_LINE) else line for line in file)

    def _note(self, line: bytes) -> bytes:
        """Keeps the line's length, since checkpoints refer to the log by byte offsets."""
        with suppress(ValueError, KeyError, TypeError):  # a damaged line goes as it is
            note, end = json.loads(line), line[len(line.rstrip()) :]
            if (text := self.message(note["text"])) != note["text"]:
                room = len(line) - len(end)
                while len(short := to_json(note | {"text": text}).encode()) > room and text:
                    text = text[:-1]
                return short.ljust(room) + end
        return line

    def _replace_known(self, text: str) -> str:
        known = self._stand_ins | {path: name for path, name in self._own.items() if len(path) > 3}
        for path in sorted(known, key=len, reverse=True):
            if path in text:
                pattern = rf"(?<![\w.]){re.escape(path)}(?![\w-])"
                text = known[path].join(re.split(pattern, text))
        return text


def strings_in(value: Any) -> Iterator[str]:
    """Yields the strings among the values of nested tables and lists."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from strings_in(item)


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, Mapping):
        return {key: _map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
