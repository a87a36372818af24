"""A table as CSV, Markdown or LaTeX. In each, text stays text."""

import csv
import io
import re
from collections.abc import Sequence
from math import ceil
from pathlib import Path
from typing import Any

from labcore.comparison.latex_text import latex_text
from labcore.comparison.tables import TextTable
from labcore.errors import UserError, unknown
from labcore.store.files import write_file

FORMATS = {"csv": "CSV", "md": "Markdown", "tex": "LaTeX"}

_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|$&~#!@{}^]|:(?=\S)|(?<=www)\.|^[-+](?= )")
_MOST_LATEX_COLUMNS = 7  # beside the first; the usual comparison has as many
_LATEX_LINE = 70  # about as many characters as fit across a page


def to_text(table: TextTable, format: str) -> str:
    if format not in FORMATS:
        raise unknown("table format", format, FORMATS)
    return {"csv": _csv, "md": _markdown, "tex": _latex}[format](table)


def save_table(table: TextTable, path: Path) -> None:
    format = path.suffix.lower().removeprefix(".")
    if format not in FORMATS:
        raise UserError(f"Cannot tell a format from '{path.name}'. End it with .csv, .md or .tex.")
    write_file(path, to_text(table, format).encode())


def without_formula(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if isinstance(value, str) and re.match(r"[\t\r]|\s*[=+\-@]", value):
        return f"'{value}"
    return value


def _csv(table: TextTable) -> str:
    rows: list[Sequence[Any]] = [table.columns, *table.rows]
    if table.records:
        names = list(dict.fromkeys(name for record in table.records for name in record))
        rows = [names, *([record.get(name) for name in names] for record in table.records)]
    text = io.StringIO()
    csv.writer(text).writerows(map(without_formula, row) for row in rows)
    return text.getvalue()


def _one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def _markdown_text(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", _one_line(text))


def _markdown(table: TextTable) -> str:
    head, *body = (" | ".join(map(_markdown_text, row)) for row in (table.columns, *table.rows))
    rule = " | ".join([":--", *["--:"] * (len(table.columns) - 1)])
    lines = [f"| {row} |" for row in (head, rule, *body)]
    notes = [f"\n{_markdown_text(note)}" for note in (*table.notes, *table.cautions)]
    return "\n".join([*lines, *notes]) + "\n"


def _latex(table: TextTable) -> str:
    """One tabular. Too many columns go on below, after the first column again."""
    rows = [list(map(_one_line, row)) for row in (table.columns, *table.rows)]
    count = max(len(table.columns) - 1, 1)
    across = ceil(count / ceil(count / _MOST_LATEX_COLUMNS))
    lines, widths = [], []
    for start in range(1, count + 1, across):
        part = [[row[0], *row[start : start + across]] for row in rows]
        widths.append(sum(max(map(len, column)) + 2 for column in zip(*part, strict=False)))
        head, *body = (" & ".join(map(latex_text, row)) + r" \\" for row in part)
        if table.first_difference is not None:
            body.insert(table.first_difference, r"\midrule")
        lines += [r"\toprule", head, r"\midrule", *body]
    shrink = r"% If it is too wide, use graphicx: \resizebox{\linewidth}{!}{\input{FILE}}"
    lines = [
        r"% Needs \usepackage{booktabs}.",
        *[shrink] * (max(widths) > _LATEX_LINE),
        *(f"% {latex_text(_one_line(note))}" for note in (*table.notes, *table.cautions)),
        rf"\begin{{tabular}}{{l{'r' * across}}}",
        *lines,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"
