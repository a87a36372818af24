"""Exported tables and figures, set by pdflatex."""

import os
import re
import shutil
import subprocess

import pytest
from scored_runs import seeds

from labcore.comparison.latex_text import latex_text
from labcore.comparison.metrics import METRICS

AWKWARD = r"a_b 5% & #1 λ ± − {$^~\} α₁ ≤ é 中文 [x]"
DOCUMENT = r"""\documentclass{article}
\usepackage[textwidth=6.75in]{geometry}
\usepackage{booktabs,graphicx}
\setlength{\parindent}{0pt}
\begin{document}
BODY
\end{document}
"""


@pytest.fixture
def pdflatex(tmp_path):
    """Sets the text as a document's body, and gives the log. Any error or lost glyph fails."""
    if shutil.which("pdflatex") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs pdflatex on PATH")

    def compiled(body):
        (tmp_path / "paper.tex").write_text(DOCUMENT.replace("BODY", body), "utf-8")
        command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
        fonts = {"TEXMFVAR": str(tmp_path / "fonts")}
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | fonts, capture_output=True)
        log = (tmp_path / "paper.log").read_text("latin-1")
        assert done.returncode == 0, log[-2000:]
        assert "Missing character" not in log
        return log

    return compiled


def test_a_table_and_a_figure_with_awkward_names_fit_a_page(pdflatex, flatlab, tmp_path):
    runs = [r for n in range(12) for r in seeds(60 + n, 62, keys={"method.memory": n})]
    runs += seeds(70, 72, keys={"method.memory": AWKWARD})
    runs[-1].rename(AWKWARD)
    ids, keys = [run.id for run in runs], list(METRICS)[:10]
    flatlab("compare", *ids, *(f"-m{key}" for key in keys), "-o", tmp_path / "table.tex")
    flatlab("export", "old-and-new", ids[-1], "-o", tmp_path / "figure.pdf")
    table = (tmp_path / "table.tex").read_text("utf-8")
    assert r"a\_b 5\% \& \#1 $\lambda$ $\pm$ $-$" in table
    assert table.count("Group &") == 2
    snippet = re.search(r"\\resizebox.*", table)[0].replace("FILE", "table")
    log = pdflatex(snippet + "\n\n" + r"\includegraphics{figure.pdf}")
    assert "<./figure.pdf" in log.replace("\n", "")
    assert "Overfull" not in log


def test_any_character_can_be_set(pdflatex):
    blocks = [range(0x21, 0x250), range(0x370, 0x460), range(0x2010, 0x2270), [0x4E2D, 0x1F600]]
    characters = [chr(code) for block in blocks for code in block if chr(code).isprintable()]
    assert "Output written" in pdflatex(" ".join(map(latex_text, characters)))
