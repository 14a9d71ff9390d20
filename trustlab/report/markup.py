"""Tables as Markdown and LaTeX, in which every name stays text."""

import re
import unicodedata
from collections.abc import Sequence

from trustlab.plugin.blocks import Table

_LATEX = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "–": "--",
    "→": r"$\to$",
    # After the `\\` that ends a row, these would be read as its options.
    "[": "{[}",
    "*": "{*}",
}
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma sigma tau"
)
_LATEX |= {chr(ord("α") + i): f"$\\{name}$" for i, name in enumerate(_GREEK.split()) if name != "o"}
_ACCENTS = set("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327")


def markdown(table: Table) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(_markdown(cell) for cell in cells)} |"

    rule = f"|{'|'.join('--:' if side == 'r' else ':--' for side in table.align)}|"
    lines = [f"**{_markdown(table.title)}**", "", line(table.header), rule, *map(line, table.rows)]
    return "\n".join([*lines, "", _markdown(table.caption)]).rstrip() + "\n"


def latex(table: Table) -> str:
    """A `tabular` for `\\input`, which needs the booktabs package. Its caption is a comment above it."""

    def line(cells: Sequence[str]) -> str:
        return " & ".join(_latex(cell) for cell in cells) + r" \\"

    lines = [
        *(f"% {_latex(text)}" for text in (table.title, table.caption) if text),
        f"\\begin{{tabular}}{{{table.align}}}",
        r"\toprule",
        line(table.header),
        r"\midrule",
        *map(line, table.rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _markdown(text: str) -> str:
    if re.fullmatch(r"[-+\d.,e ±\[\]]*", text):
        return text
    return re.sub(r"[\\`*_\[\]<>|&~$#@]|:(?=\S)|(?<=www)\.", r"\\\g<0>", " ".join(text.split()))


def _latex(text: str) -> str:
    indent = r"\quad " if text.startswith("  ") else ""
    escaped = "".join(map(_latex_character, unicodedata.normalize("NFC", " ".join(text.split()))))
    escaped = re.sub(r"(?:^|(?<=\{\[\})|(?<=, ))-(?=\d)", "$-$", escaped)
    return indent + (re.sub(r"-(?=-)", "-{}", escaped) if "--" in text else escaped)


def _latex_character(character: str) -> str:
    """pdfLaTeX stops at a character that it has no glyph for, so such a one is written as its code."""
    if character in _LATEX:
        return _LATEX[character]
    letter, *accents = list(unicodedata.normalize("NFD", character))
    plain = letter.isascii() and letter.isprintable() and set(accents) <= _ACCENTS
    known = (plain and ord(character) < 0x180) or character in "ßøØæÆœŒłŁ"
    return character if known else f"(U+{ord(character):04X})"
