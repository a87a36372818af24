"""Any text as LaTeX that pdflatex sets, with no package loaded."""

import re
import unicodedata

# Those with a command of their name. The other capitals look like Latin ones.
_GREEK = {
    letter: name if letter.islower() else name.capitalize()
    for letter in "αβγδεζηθικμνξπρστυφχψωΓΔΘΞΠΣΥΦΨΩ"
    for name in unicodedata.name(letter).lower().split()[-1:]
} | {"λ": "lambda", "Λ": "Lambda", "µ": "mu"}  # Unicode writes "lamda"
_MATHS = {
    **{letter: f"\\{name}" for letter, name in _GREEK.items()},
    **{raised: f"^{digit}" for digit, raised in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    **{lowered: f"_{digit}" for digit, lowered in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    **{"±": r"\pm", "−": "-", "×": r"\times", "·": r"\cdot", "′": "'", "‖": r"\|", "∇": r"\nabla"},
    **{"≤": r"\leq", "≥": r"\geq", "≈": r"\approx", "≠": r"\neq", "∞": r"\infty", "→": r"\to"},
    "λmax": r"\lambda_{\max}",
}
_COMMANDS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # After the \\ that ends a row, a bracket or a star would be read as its argument.
    **{character: f"{{{character}}}" for character in "[]*"},
    **{text: f"${maths}$" for text, maths in _MATHS.items()},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "–": "--",
    "—": "---",
    "…": r"\dots{}",
}
# LaTeX reads these from UTF-8 itself, and its default fonts have them.
_KNOWN = "ßæÆøØœŒłŁı‘’“”°§"
_KNOWN_ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"


def latex_text(line: str) -> str:
    return re.sub("λmax|.", _escaped, unicodedata.normalize("NFC", line))


def _escaped(match: re.Match[str]) -> str:
    text = match[0]
    if match.string.startswith("--", match.start()):
        return "-{}"
    if text in _COMMANDS or text.isascii() or text in _KNOWN:
        return _COMMANDS.get(text, text)
    if text < "ſ" and unicodedata.normalize("NFD", text)[-1] in _KNOWN_ACCENTS:
        return text
    # XeLaTeX and LuaLaTeX get the character, and pdflatex its code, as a figure would show it.
    return rf"{{\ifdefined\Umathcode {text}\else[U+{ord(text):04X}]\fi}}"
