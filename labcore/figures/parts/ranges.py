"""Sentences that differ only in their numbers, said once."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

_MOST_ALIKE = 3
_PLACES = r"(?:[Tt]ask|[Ll]ayer|[Dd]omain)s? \d+(?:(?:, | and | to )\d+)*"
_NUMBER = r"(?<![\w.-])[−-]?\d+(?:,\d{3})*(?:\.\d+)?(?:e[−+-]?\d+)?(?![.-]?\w)"
# The numbers of tasks and layers are names, and a range cannot be part of another.
_TOKEN = re.compile(rf"{_PLACES}|{_NUMBER} to {_NUMBER}|({_NUMBER})")


def as_ranges(texts: Iterable[str]) -> dict[str, str]:
    """For each text that has more than a few like it, the one that gives their numbers' ranges."""
    alike: dict[tuple[str, ...], dict[str, list[str]]] = defaultdict(dict)
    for text in texts:
        found = [match for match in _TOKEN.finditer(text) if match[1]]
        edges = [0, *(edge for match in found for edge in match.span()), len(text)]
        words = tuple(text[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True))
        alike[words][text] = [match[1] for match in found]
    merged: dict[str, str] = {}
    for words, numbers in alike.items():
        if len(numbers) > _MOST_ALIKE:
            spans = [*map(_span, zip(*numbers.values(), strict=True)), ""]
            text = "".join(part + span for part, span in zip(words, spans, strict=True))
            merged |= dict.fromkeys(numbers, text)
    return merged


def _span(numbers: Sequence[str]) -> str:
    ordered = sorted(numbers, key=lambda text: float(text.replace("−", "-").replace(",", "")))
    return " to ".join(dict.fromkeys((ordered[0], ordered[-1])))
