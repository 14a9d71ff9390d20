"""Tables as CSV, Markdown and LaTeX, and a chart's numbers as CSV. In each of them a name stays text."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from trustlab.csvfile import as_text
from trustlab.plugin.figures import Chart, Dots, Lines, Panel, Table

CHART_COLUMNS = ["panel", "measure", "series", "x", "seed", "value", "low", "high", "n", "note"]

_NUMBER = re.compile(r"-?\d+\.?\d*(e[-+]\d+)?")
_FIGURE = re.compile(r"[-−–+\d.,e ±%\[\]()<=nto]{0,48}")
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


class Room(NamedTuple):
    """The space that a table has, in widths of a digit."""

    width: float
    padding: float
    """Of each column."""
    least_text: float
    longest_word: float
    """A longer one may break anywhere."""
    bold: float
    """How much wider a heading's letters are."""


SCREEN = Room(111, 2, 12.5, 25, 1.12)
"""As in report.css, with the widest font that a system is likely to choose."""
PAPER = Room(67, 2.4, 10, 16, 1)
"""The 345 points of LaTeX's `article`, less a margin for error."""


class Column(NamedTuple):
    place: int
    classes: str
    """`l` or `r`; `figure` never wraps, and `long` may break within a word."""
    least: float
    most: float
    """What it takes if nothing wraps."""


def table_csv(table: Table) -> str:
    def cell(text: str) -> str:
        return "" if text in ("-", "–") else text if _NUMBER.fullmatch(text) else as_text(text)

    lines = io.StringIO()
    csv.writer(lines, lineterminator="\n").writerows(map(cell, row) for row in (table.header, *table.rows))
    return lines.getvalue()


def chart_csv(chart: Chart) -> str:
    """A row with a `seed` is that seed's own value. The others are estimates with their intervals."""
    table = io.StringIO()
    writer = csv.DictWriter(table, CHART_COLUMNS, lineterminator="\n")
    writer.writeheader()
    for panel in chart.panels:
        for row in _rows(panel):
            writer.writerow(
                {column: _cell(value) for column, value in (row | {"panel": panel.title}).items()}
            )
    return table.getvalue()


def _rows(panel: Panel) -> Iterator[dict[str, Any]]:
    if isinstance(panel, Lines):
        for series in panel.series:
            hollow = False if series.hollow is None else series.hollow
            columns = np.broadcast_arrays(np.atleast_1d(series.x), *series.y, hollow)
            for x, value, low, high, n, empty in zip(*(column.tolist() for column in columns), strict=True):
                place = {"measure": panel.y_label, "series": series.name, "x": x, "note": "hollow" * empty}
                yield place | {"value": value, "low": low, "high": high, "n": n}
        return
    if isinstance(panel, Dots):
        placed = [({"measure": panel.x_label, "series": r.series, "x": r.label}, r) for r in panel.rows]
    else:
        placed = [({"measure": r.series, "series": y, "x": x}, r) for (x, y), r in panel.cells.items()]
    for where, row in placed:
        yield where | row.estimate._asdict() | {"note": row.note}
        yield from (where | {"seed": seed, "value": value} for seed, value in row.seeds.items())


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return as_text(value)
    return None if isinstance(value, float) and not np.isfinite(value) else value


def markdown(table: Table) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(_markdown(cell) for cell in cells)} |"

    rule = f"|{'|'.join('--:' if side == 'r' else ':--' for side in table.align)}|"
    lines = [f"**{_markdown(table.title)}**", "", line(table.header), rule, *map(line, table.rows)]
    return "\n".join([*lines, "", _markdown(table.caption)]).rstrip() + "\n"


def _markdown(text: str) -> str:
    if re.fullmatch(r"[-+\d.,e ±\[\]]*", text):
        return text
    return re.sub(r"[\\`*_\[\]<>|&~$#@]|:(?=\S)|(?<=www)\.", r"\\\g<0>", " ".join(text.split()))


def latex(table: Table) -> str:
    """A `tabular` for `\\input`, which needs the booktabs package. Its caption is a comment above it.

    To fit the text of a page, words wrap, and the columns that find no room continue below.
    """
    header, *rows = ([_settable(cell) for cell in row] for row in (table.header, *table.rows))
    table = replace(table, header=header, rows=rows)
    parts = ["\n".join(_tabular(table, columns)) for columns in split_columns(table, PAPER)]
    if len(parts) > 1:
        parts = [r"\begin{tabular}{@{}l@{}}", " \\\\ \\noalign{\\medskip}\n".join(parts), r"\end{tabular}"]
    return "\n".join([*(f"% {_latex(text)}" for text in (table.title, table.caption) if text), *parts]) + "\n"


def _tabular(table: Table, columns: list[Column]) -> list[str]:
    widths = _column_widths(columns, PAPER)

    def cell(text: str, column: Column, width: float, anchor: str) -> str:
        if _width(text) <= width:
            return _latex(text)
        words = (
            r"\allowbreak{}".join(map(_latex, word)) if _width(word) > width else _latex(word)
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


def split_columns(table: Table, room: Room = SCREEN) -> list[list[Column]]:
    """A table that is too wide is continued below. Each part repeats the columns that name the rows."""
    columns = [_column(table, place, room) for place in range(len(table.header))]
    naming = min(max(len(table.align) - len(table.align.lstrip("l")), 1), 3)
    found = [columns[:naming]]
    for column in columns[naming:]:
        if len(found[-1]) > naming and _spare([*found[-1], column], room) < 0:
            found.append(columns[:naming])
        found[-1].append(column)
    return found


def _column_widths(columns: list[Column], room: Room) -> list[float]:
    """What is left over goes first to the columns that need the least more. Text gives way to figures."""
    spare, found = _spare(columns, room), {}
    if spare < 0:
        texts = sum(each.least for each in columns if "figure" not in each.classes) or 1
        return [
            each.least * (1 if "figure" in each.classes else max(0.2, 1 + spare / texts)) for each in columns
        ]
    for done, column in enumerate(sorted(columns, key=lambda each: each.most - each.least)):
        more = min(column.most - column.least, spare / (len(columns) - done))
        found[column], spare = min(column.most, column.least + more + 1e-6), spare - more
    return [found[column] for column in columns]


def _spare(columns: list[Column], room: Room) -> float:
    return room.width - sum(column.least + room.padding for column in columns)


def _column(table: Table, place: int, room: Room) -> Column:
    side, cells = table.align[place], {row[place] for row in table.rows}
    figure = side == "r" and all(map(_FIGURE.fullmatch, cells))
    unbroken = cells if figure else {word for cell in cells for word in cell.split()}
    body = max(map(_width, unbroken), default=0)
    head = room.bold * max(map(_width, table.header[place].split()), default=0)
    long = max(head, 0 if figure else body) > room.longest_word
    least = (
        max(room.longest_word, body * figure) if long else max(head, body, room.least_text * (side == "l"))
    )
    most = max(least, *map(_width, (table.header[place], *cells)))
    return Column(place, side + " figure" * figure + " long" * long, least, most)


def _width(text: str) -> float:
    return sum(map(_character_width, text))


@lru_cache(maxsize=4096)
def _character_width(character: str) -> float:
    if character in " .,[]ijl":
        return 0.64
    if character in "()ftr":
        return 0.8
    if character.isascii() and character.isalnum() and character not in "mw" and not character.isupper():
        return 1 if character.isdigit() else 1.06
    return 1 if character == "_" else 2.06 if character in "MW" else 1.6
