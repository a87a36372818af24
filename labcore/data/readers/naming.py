"""The many spellings of a split, in the names of files and arrays and in cells."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from labcore.data.readers.raw import SplitName
from labcore.errors import UserError

SPLIT_WORDS: dict[str, SplitName] = {
    **dict.fromkeys(("train", "training", "trn", "tr"), "train"),
    **dict.fromkeys(("test", "testing", "t10k", "tst", "te", "holdout", "heldout"), "test"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "eval", "evaluation"), "validation"),
}
FILLER = r"(data|images?|imgs?)?(sets?)?"
"""What may follow a split's word without changing it."""


def words_of(name: str) -> list[str]:
    """`mnistTrain_X2` gives mnist, train, x, 2."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return re.findall(r"t10k|[^\W\d_]+|\d+", spaced)


def split_named_in(name: str, *, folder: bool = False) -> SplitName | None:
    """The one split that `name` speaks of, as in `Train`, `seg_test` or `validationset`."""
    return SPLIT_WORDS.get(_split_word_in(name, folder))


def splits_of_files(paths: Sequence[Path]) -> list[SplitName]:
    """By each file's name, or else its folder's if they lie in several."""
    apart = len({path.parent for path in paths}) > 1
    words = [
        _split_word_in(path.stem) or _split_word_in(path.parent.name if apart else "", folder=True)
        for path in paths
    ]
    if "" in words:
        raise UserError(
            f"The name of {paths[words.index('')].name} does not say which split it is. Put "
            "train, test or val in it, or add one file alone."
        )
    return _splits_of_words(words, listed(names_of_files(paths)))


def splits_of_cells(cells: Sequence[str], place: Callable[[int], str]) -> list[SplitName]:
    word_of = {cell: _split_word_in(cell) for cell in set(cells)}
    words = [word_of[cell] for cell in cells]
    if "" in words:
        row = words.index("")
        raise UserError(
            f"{place(row)} holds {cells[row][:60]!r}. Write train, test or val there. If these are "
            "not splits, use another name than 'split', or leave out a table's column with --drop."
        )
    return _splits_of_words(words, f"{place(0)} and below")


def names_of_files(paths: Sequence[Path]) -> list[str]:
    """With their folders if that is needed to tell them apart."""
    for depth in (1, 2):
        names = ["/".join(path.parts[-depth:]) for path in paths]
        if len(set(names)) == len(paths):
            return names
    return list(map(str, paths))


def _split_word_in(name: str, folder: bool = False) -> str:
    words = words_of(re.sub(r"(?i)(h[oe]ld)[\W_]?out", "holdout", name))
    stems = {re.sub(f"{FILLER}$", "", word) for word in words} & set(SPLIT_WORDS)
    if folder:  # whose two letters are more likely a language or a country
        stems = {stem for stem in stems if len(stem) > 2}
    stems = stems - {"eval", "evaluation"} or stems  # SemEval_train
    return min(stems) if len({SPLIT_WORDS[stem] for stem in stems}) == 1 else ""


def _splits_of_words(words: list[str], where: str) -> list[SplitName]:
    """Spellings such as val and valid are merged, but val and eval are different sets."""
    first: dict[SplitName, str] = {}
    for word in dict.fromkeys(words):
        if (other := first.setdefault(SPLIT_WORDS[word], word))[0] != word[0]:
            raise UserError(
                f"In {where}, both '{other}' and '{word}' could be the {SPLIT_WORDS[word]} split. "
                "Call them train, test and val."
            )
    return [SPLIT_WORDS[word] for word in words]


def listed(names: list[str], most: int = 8) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"'{name[:60]}'" for name in names[:most]) + more
