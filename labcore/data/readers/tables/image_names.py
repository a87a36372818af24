"""Finds the image file that a table's cell names, with or without its folders and its suffix."""

import unicodedata
from collections.abc import Callable, Collection
from itertools import takewhile

from labcore.data.readers.naming import split_named_in
from labcore.data.readers.raw import SplitName
from labcore.data.readers.tree import Steps, TreeFile, steps_of


class ImageNames:
    def __init__(self, files: list[TreeFile]) -> None:
        self.files = files
        self._by_ending: dict[Steps, list[TreeFile]] = {}
        folders = {file.steps[:-1] for file in files}
        levels = map(set, zip(*folders, strict=False))
        shared = len(list(takewhile(lambda names: len(names) == 1, levels)))
        self._splits = {folder: _split_along(folder[shared:]) for folder in folders}
        self._split_names = set(self._splits.values())
        for file in files:
            for name in (file.steps[-1], file.stem):
                key = _key((*file.steps[:-1], name))
                for start in range(len(key)):
                    self._by_ending.setdefault(key[start:], []).append(file)
        self._names_recur = len({file.stem for file in files}) < len(files)

    def split_of(self, file: TreeFile) -> SplitName | None:
        """The split that its folders name."""
        return self._splits[file.steps[:-1]]

    def named(self, cell: str, home: Steps) -> list[TreeFile]:
        """Every image that `cell` could mean, in a table that lies in the folder `home`."""
        key = _key(_steps_in(cell))
        if key in self._by_ending:
            return self._by_ending[key]
        for start in range(1, len(key)):  # a path from another machine begins above the table
            found = self._by_ending.get(key[start:], [])
            if found := [one for one in found if one.steps[: start - len(key)] in ((), home)]:
                return found
        return []

    def meant(
        self, cell: str, home: Steps, split: SplitName | None, row: Collection[str]
    ) -> list[TreeFile]:
        """Those that the row's split, the table's folder and the row's other cells leave."""
        found, steps = self.named(cell, home), _steps_in(cell)
        if split and split in self._split_names and self._names_recur and len(steps) == 1:
            # Where each split numbers its own images, a namesake must not replace a missing one.
            found = [one for one in found if self.split_of(one) in (split, None)]
        tests: list[Callable[[TreeFile], bool]] = [
            lambda one: steps[-1] in (one.steps[-1], one.stem),
            lambda one: one.steps[:-1] == (*home, *steps[:-1]),
            lambda one: self.split_of(one) == (split or self.split_of(one)),
            lambda one: one.steps[: len(home)] == home,
            lambda one: any(step in row for step in one.steps[len(home) : -1]),
        ]
        for test in tests:
            if len(found) > 1:
                found = list(filter(test, found)) or found
        return found


def _steps_in(cell: str) -> Steps:
    steps = steps_of(unicodedata.normalize("NFC", cell.strip()).replace("\\", "/"))
    return tuple(step for step in steps if step != "..")


def _key(steps: Steps) -> Steps:
    """Windows ignores case, and a spreadsheet turns 007 into 7."""
    return tuple(step.lstrip("0") if step.isdecimal() else step.casefold() for step in steps)


def _split_along(folder: Steps) -> SplitName | None:
    return next(filter(None, (split_named_in(step, folder=True) for step in folder)), None)
