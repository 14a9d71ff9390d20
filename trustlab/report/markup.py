"""Tables as CSV, Markdown and LaTeX, in which every name stays text."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from trustlab.csvfile import as_text
from trustlab.plugin.blocks import Table
from trustlab.report import fitting

_NUMBER = re.compile(r"-?\d+\.?\d*(e[-+]\d+)?")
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


def as_csv(table: Table) -> str:
    def cell(text: str) -> str:
        return "" if text in ("-", "–") else text if _NUMBER.fullmatch(text) else as_text(text)

    lines = io.StringIO()
    csv.writer(lines, lineterminator="\n").writerows(map(cell, row) for row in (table.header, *table.rows))
    return lines.getvalue()


def latex(table: Table) -> str:
    """A `tabular` for `\\input`, which needs the booktabs package. Its caption is a comment above it.

    To fit the text of a page, words wrap, and the columns that find no room continue below.
    """
    header, *rows = ([_settable(cell) for cell in row] for row in (table.header, *table.rows))
    table = replace(table, header=header, rows=rows)
    parts = ["\n".join(_tabular(table, columns)) for columns in fitting.parts(table, fitting.PAPER)]
    if len(parts) > 1:
        parts = [r"\begin{tabular}{@{}l@{}}", " \\\\ \\noalign{\\medskip}\n".join(parts), r"\end{tabular}"]
    return "\n".join([*(f"% {_latex(text)}" for text in (table.title, table.caption) if text), *parts]) + "\n"


def _tabular(table: Table, columns: list[fitting.Column]) -> list[str]:
    widths = fitting.widths(columns, fitting.PAPER)

    def cell(text: str, column: fitting.Column, width: float, anchor: str) -> str:
        if fitting.length(text) <= width:
            return _latex(text)
        words = (
            r"\allowbreak{}".join(map(_latex, word)) if fitting.length(word) > width else _latex(word)
            for word in text.split()
        )
        ragged = r"\raggedright" if table.align[column.place] == "l" else r"\raggedleft"
        return rf"\parbox[{anchor}]{{{width / 2:.1f}em}}{{{ragged} {' '.join(words)}\strut}}"

    def line(cells: Sequence[str], anchor: str = "t") -> str:
        both = zip(columns, widths, strict=True)
        return " & ".join(cell(cells[each.place], each, width, anchor) for each, width in both) + r" \\"

    begin = f"\\begin{{tabular}}{{{''.join(table.align[column.place] for column in columns)}}}"
    head = [begin, r"\toprule", line(table.header, "b"), r"\midrule"]
    return [*head, *map(line, table.rows), r"\bottomrule", r"\end{tabular}"]


def _markdown(text: str) -> str:
    if re.fullmatch(r"[-+\d.,e ±\[\]]*", text):
        return text
    return re.sub(r"[\\`*_\[\]<>|&~$#@]|:(?=\S)|(?<=www)\.", r"\\\g<0>", " ".join(text.split()))


def _latex(text: str) -> str:
    indent = r"\quad " if text.startswith("  ") else ""
    escaped = "".join(_LATEX.get(each, each) for each in _settable(" ".join(text.split())))
    escaped = re.sub(r"(?:^|(?<=\{\[\})|(?<=, ))-(?=\d)", "$-$", escaped)
    return indent + (re.sub(r"-(?=-)", "-{}", escaped) if "--" in text else escaped)


def _settable(text: str) -> str:
    """pdfLaTeX stops at a character that it has no glyph for, so such a one is written as its code."""
    return "".join(map(_settable_character, unicodedata.normalize("NFC", text)))


@lru_cache(maxsize=4096)
def _settable_character(character: str) -> str:
    letter, *accents = list(unicodedata.normalize("NFD", character))
    plain = letter.isascii() and letter.isprintable() and set(accents) <= _ACCENTS
    known = (plain and ord(character) < 0x180) or character in "ßøØæÆœŒłŁ" or character in _LATEX
    return character if known or character.isspace() else f"(U+{ord(character):04X})"
