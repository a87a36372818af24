"""Turns labels of any spelling into positions in an ordered list of names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import TypeVar

import numpy as np

from labcore.errors import UserError

Key = TypeVar("Key")
# No leading zeros, and a sign in an exponent: 007 and 2E1 are codes, not numbers.
_NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]{0,30})([.,][0-9]+)?([eE][+-][0-9]{1,2})?")
_THOUSAND = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,]000")
_MISSING = re.compile(r"n/?a|n\.a\.|nan|null|none|nil|missing|[+-]?inf|[-–—?.]+", re.IGNORECASE)
# What spreadsheets, pandas and databases write for no value, and nobody for a class.
_ERROR = re.compile(r"#(N/[AD]|NV|[¡¿]?[^\W\d_a-z]+(/0)?[!?])|Err:\d{3}|<NA>|\\N|nan|NaN")
_PLAIN_DIGITS = str.maketrans("−０１２３４５６７８９", "-0123456789")


@dataclass(frozen=True)
class Labels:
    values: np.ndarray
    """One for each sample: numbers, text or bytes."""
    place: Callable[[int], str]
    """Where the user finds the value at a position."""
    removal: str = "remove the row"
    """How the user gets rid of a sample that lacks its value."""


def natural_key(name: str) -> tuple[object, ...]:
    """Numbers in numerical order, then text with its runs of digits as numbers."""
    if re.fullmatch(r"[+-]?[0-9]+", name):
        return (0, Decimal(name), name)
    pieces = re.split(r"([0-9]+)", name.casefold())
    return (1, [Decimal(piece) if at % 2 else piece for at, piece in enumerate(pieces)], name)


def looks_missing(text: str) -> bool:
    return bool(_MISSING.fullmatch(text) or _ERROR.fullmatch(text))


def missing_value_notes(
    classes: list[str], domains: list[str], removal: str = "remove those rows"
) -> list[str]:
    """Notes on names that may stand for a missing value."""
    return [
        f"'{name}' was kept as a {kind}. If it marks a missing value, {removal}."
        for kind, names in (("class", classes), ("domain", domains))
        for name in names
        if looks_missing(name)
    ]


def lookalike_notes(names: list[str]) -> list[str]:
    """Notes on names that differ only in case, width or a final full stop."""
    groups: dict[str, list[str]] = {}
    for name in names:
        if len(name) > 1:  # a and A are two letters
            plain = unicodedata.normalize("NFKC", name).casefold().removesuffix(".")
            groups.setdefault(plain, []).append(f"'{name}'")
    alike = [" and ".join(group) for group in groups.values() if len(group) > 1]
    return [
        f"{pair} were kept apart. If they mean the same, spell them alike." for pair in alike[:3]
    ]


def labels_of_array(array: np.ndarray, where: str) -> Labels:
    """Takes a vector, one column, or one-hot rows."""

    def place(row: int) -> str:
        return f"{where}, row {row:,} (counting from 0)"

    if array.dtype.kind not in "biufSU" or array.ndim == 0:
        raise UserError(f"{where} cannot be labels. Save one number or word for each sample.")
    if array.size == len(array):
        return Labels(array.ravel(), place)
    if array.ndim > 2 or array.dtype.kind in "SU":
        raise UserError(
            f"{where} has shape {array.shape}. Save one label, or one one-hot row, for each sample."
        )
    ones = array == 1
    faulty = (ones.sum(axis=1) != 1) | ~(ones | (array == 0)).all(axis=1)
    if faulty.any():
        raise UserError(
            f"{place(int(faulty.argmax()))} is not one-hot: it must hold one 1, and otherwise 0. "
            "Flatlab takes neither several labels nor soft ones, so give each sample one class."
        )
    return Labels(ones.argmax(axis=1), place)


def encode(
    labels: Mapping[Key, Labels], kind: str = "label"
) -> tuple[list[str], dict[Key, np.ndarray]]:
    """Gives the sorted names, and each sample's position in them."""
    distinct = {key: np.unique(one.values, return_inverse=True) for key, one in labels.items()}
    spelled = {
        key: [_text_of(value) for value in values.tolist()] for key, (values, _) in distinct.items()
    }

    removal = next((one.removal for one in labels.values()), "")

    def first_place(texts: set[str]) -> tuple[str, str]:
        for key, (_, inverse) in distinct.items():
            hits = np.array([text in texts for text in spelled[key]], dtype=bool)[inverse]
            if hits.any():
                row = int(hits.argmax())
                return labels[key].place(row), spelled[key][inverse[row]]
        raise AssertionError(texts)

    texts = {text for some in spelled.values() for text in some}
    if "" in texts:
        raise UserError(
            f"{first_place({''})[0]} has no {kind} (it is empty or not a finite number). Give it "
            f"one, or {removal}."
        )
    numbers = {text: Decimal(text.replace(",", ".")) for text in texts if _NUMBER.fullmatch(text)}
    words = texts - set(numbers)
    missing = set(filter(looks_missing, words))
    if not numbers or words != missing:
        # Among words, NA may be Namibia; and among characters, ? is one of them.
        characters = all(len(text) == 1 for text in texts)
        missing = {t for t in missing if _ERROR.fullmatch(t) or (t == "?" and not characters)}
    if missing:
        place, text = first_place(missing)
        raise UserError(
            f"{place} holds '{text}', which marks a missing {kind}. Give it another, or {removal}."
        )
    fractions = {text for text, number in numbers.items() if number != int(number)}
    if fractions and not words and kind == "label":
        place, text = first_place(fractions)
        raise UserError(
            f"{place} has the label {text}, which looks like a measurement. Classes are whole "
            "numbers or words: choose other labels with --label, or bin these."
        )
    if any(text.isdigit() for text in numbers):
        # Beside plain numbers, 1,000 may be a thousand, so it is not merged with 1.
        numbers = {t: number for t, number in numbers.items() if not _THOUSAND.fullmatch(t)}
    name_of = {text: text for text in texts}
    name_of |= {text: str(int(number)) for text, number in numbers.items() if text not in fractions}
    names = sorted(set(name_of.values()), key=natural_key)
    position = {name: at for at, name in enumerate(names)}
    return names, {
        key: np.array([position[name_of[text]] for text in spelled[key]], dtype=np.int64)[inverse]
        for key, (_, inverse) in distinct.items()
    }


def with_names(found: list[str], given: np.ndarray, where: str) -> list[str]:
    """Replaces numbers by the names that a file lists for them. The numbers' order stays."""
    names = [_text_of(value) for value in given.ravel().tolist()]
    if set(found) <= set(names) and not (set(found) == set(names) and given.dtype.kind in "SU"):
        return found
    if not all(re.fullmatch(r"-?[0-9]+", name) for name in found):
        if unlisted := [name for name in found if name not in names]:
            raise UserError(f"{where} lacks '{unlisted[0]}'. Add it, or remove that array.")
        return found
    return names_of_numbers([int(name) for name in found], names, where)


def names_of_numbers(numbers: list[int], names: list[str], where: str) -> list[str]:
    if min(numbers) >= 0 and max(numbers) < len(names):
        names = [names[number] for number in numbers]
    elif len(names) != len(numbers):
        raise UserError(
            f"{where} has {len(names):,} names for {len(numbers):,} numbers from {min(numbers)} "
            f"to {max(numbers)}. Give one name for each number, in order."
        )
    # ImageNet has two classes called crane.
    repeated = {name for name, count in Counter(names).items() if count > 1}
    return [
        f"{name} ({number})".strip() if name in repeated or not name else name
        for name, number in zip(names, numbers, strict=True)
    ]


def _text_of(value: object) -> str:
    """Empty for a missing value."""
    if isinstance(value, float):
        return np.format_float_positional(value, trim="-") if np.isfinite(value) else ""
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    return unicodedata.normalize("NFC", " ".join(text.split())).translate(_PLAIN_DIGITS)
