"""`events.jsonl`: one JSON object a line, appended by the trainer and read by byte offset."""

import json
import os
import threading
from array import array
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json

from labcore.store.files import to_json
from labcore.store.schema.events import EVENT_TYPES, Event, Steps, Unreadable

E = TypeVar("E", bound=Event)
Series = tuple[NDArray[np.int64], NDArray[np.float64]]
STEPS_LINE = b'{"type":"steps",'


class EventWriter:
    def __init__(self, path: Path, offset: int) -> None:
        """Append from `offset`. Later bytes describe steps that a resumed run takes again."""
        self._file = path.open("ab", buffering=0)
        self._file.truncate(offset)
        self._file.seek(offset)

    def write(self, event: Event) -> None:
        line = memoryview((to_json({"type": event.type, **event.to_table()}) + "\n").encode())
        while line:
            line = line[self._file.write(line) :]

    @property
    def length(self) -> int:
        return self._file.tell()

    def sync(self) -> int:
        """Force the log to disk and return its length, for a checkpoint to refer to."""
        os.fsync(self._file.fileno())
        return self.length

    def close(self) -> None:
        self._file.close()


class _GrowingSeries:
    """A slow step logs few values a line, and an array for each line would cost more than they."""

    def __init__(self) -> None:
        self._joined: Series = (np.empty(0, dtype=np.int64), np.empty(0))
        self._firsts, self._counts, self._values = array("q"), array("q"), array("d")

    def extend(self, first: int, values: list[Any]) -> None:
        try:
            self._values.fromlist(values)  # all of them or none
        except TypeError:
            self._values.fromlist([np.nan if value is None else value for value in values])
        self._firsts.append(first)
        self._counts.append(len(values))

    def joined(self) -> Series:
        if self._counts:
            counts = np.array(self._counts)
            shifts = np.array(self._firsts) - (counts.cumsum() - counts)
            steps = np.arange(len(self._values)) + shifts.repeat(counts)
            self._joined = (
                np.concatenate([self._joined[0], steps]),
                np.concatenate([self._joined[1], self._values]),
            )
            del self._firsts[:], self._counts[:], self._values[:]
        return self._joined


class History:
    """What a log holds so far. `refresh` reads only what is new."""

    def __init__(self, path: Path, *, with_series: bool = True) -> None:
        """Without the per-step series, most of a long log need not be parsed."""
        self._path, self._with_series = path, with_series
        self._inode = 0
        self._guard = threading.Lock()
        self._clear()

    def _clear(self) -> None:
        self.offset = 0
        self._last_line = b""
        self._events: dict[str, list[Any]] = defaultdict(list)
        self._series: dict[str, _GrowingSeries] = defaultdict(_GrowingSeries)

    def refresh(self) -> None:
        with self._guard:
            try:
                with self._path.open("rb") as file:
                    inode = os.fstat(file.fileno()).st_ino
                    file.seek(self.offset - len(self._last_line))
                    if inode != self._inode or file.read(len(self._last_line)) != self._last_line:
                        self._clear()  # it was replaced, or a resume cut it back to its checkpoint
                        self._inode = inode
                        file.seek(0)
                    for line in file:
                        if not line.endswith(b"\n"):
                            break  # still being written, or torn by a crash
                        self._take(line)
            except FileNotFoundError:
                self._clear()

    def _take(self, line: bytes) -> None:
        self.offset += len(line)
        self._last_line = line
        of_steps = line.startswith(STEPS_LINE)
        if of_steps and not self._with_series:
            return
        try:
            # The first is quicker, but refuses the lone surrogates that a note's text may hold.
            fields = from_json(line) if of_steps else json.loads(line)
            type_name = fields.pop("type")
            if type_name == Steps.type:
                self._take_steps(fields["first"], fields["values"])
            elif event_type := EVENT_TYPES.get(type_name):  # else it is of a later release
                self._events[type_name].append(event_type.model_validate(fields))
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
            self._events[Unreadable.type].append(Unreadable(offset=self.offset - len(line)))

    def _take_steps(self, first: int, values: dict[str, list[Any]]) -> None:
        """Nearly all of a log is `Steps`, so the arrays check them and no model is built."""
        (first,) = array("q", [first])  # checked before any value is taken
        for name, column in values.items():
            self._series[name].extend(first, column)

    def events(self, event_type: type[E]) -> list[E]:
        with self._guard:
            return list(self._events.get(event_type.type, []))

    def series_names(self) -> list[str]:
        with self._guard:
            return list(self._series)

    def series(self, name: str) -> Series:
        """Step numbers (from 1) and values of a per-step series; both empty if there is none."""
        with self._guard:
            return (self._series.get(name) or _GrowingSeries()).joined()


@lru_cache(maxsize=64)
def _shared_history(path: Path) -> History:
    return History(path)


def read_history(path: Path) -> History:
    history = _shared_history(path)
    history.refresh()
    return history
