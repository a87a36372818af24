"""What the names of folders, files and columns say about where the images' labels are."""

import re
from collections.abc import Collection

from labcore.data.readers.naming import words_of

ABOUT_LABELS = re.compile(r"label|annot|ground.?truth|(?<![a-z])gt(?![a-z])", re.IGNORECASE)
"""In a file's name."""
MODEL_OUTPUT = re.compile(r"predict|submission", re.IGNORECASE)
"""In the name of a file whose labels are a model's guesses."""
_LABEL_WORD = re.compile(
    r"(label|class(es)?|target|categor(y|ies)|species|breed|variety|genre|emotion|grade|level|dx"
    r"|diagnosis|disease|finding|outcome|truth|gt)(s|id|name)?"
)
_PIECE = re.compile(
    r"\b(part|batch|shard|chunk|images?|imgs?|photos?|pics?|data|(sub)?set|fold(er)?|dir|disk|vol"
    r"|archive|upload|export|cam(era)?|site|day|week|session|scan|run) "
    r"(\d+|[a-z]|one|two|three|four|ii+|iv)(( of)? \d+)?$|^20\d\d( \d\d){0,2}$"
)


def suggests_labels(title: str) -> bool:
    """Of a column or a key. It is a reason to ask the user, and none to take the column."""
    return title.casefold() == "y" or any(map(_LABEL_WORD.fullmatch, words_of(title)))


def are_pieces(folders: Collection[str]) -> bool:
    """Whether they are named like `part_1` and `part_2`, or by when and where they were taken."""
    return bool(folders) and all(_PIECE.search(" ".join(words_of(name))) for name in folders)
