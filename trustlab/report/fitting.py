"""A table on the page: one that is too wide is continued below, so that no column is out of sight."""

import re
from typing import NamedTuple

from trustlab.plugin.blocks import Table

WIDTH = 1000
"""In pixels: the page's 64rem, less a scroll bar. The other lengths here follow report.css too."""
CHARACTER = 9.0
"""A digit of the widest font that a system is likely to choose."""
PADDING = 18
LEAST_TEXT, LONGEST_WORD = 112, 224

_FIGURE = re.compile(r"[-−–+\d.,e ±%\[\]()<=nto]{0,48}")


class Column(NamedTuple):
    place: int
    classes: str
    """`l` or `r`; `figure` never wraps, and `long` may break within a word."""
    pixels: float


def parts(table: Table) -> list[list[Column]]:
    """Each part repeats the leading columns, which name the rows."""
    columns = [_column(table, place) for place in range(len(table.header))]
    naming = min(max(len(table.align) - len(table.align.lstrip("l")), 1), 2)
    found = [columns[:naming]]
    for column in columns[naming:]:
        if len(found[-1]) > naming and sum(each.pixels for each in found[-1]) + column.pixels > WIDTH:
            found.append(columns[:naming])
        found[-1].append(column)
    return found


def _column(table: Table, place: int) -> Column:
    side, cells = table.align[place], {row[place] for row in table.rows}
    figure = side == "r" and all(map(_FIGURE.fullmatch, cells))
    unbroken = cells if figure else {word for cell in cells for word in cell.split()}
    body = max(map(_pixels, unbroken), default=0)
    head = 1.12 * max(map(_pixels, table.header[place].split()), default=0)  # It is bold.
    long = max(head, 0 if figure else body) > LONGEST_WORD
    pixels = max(LONGEST_WORD, body * figure) if long else max(head, body, LEAST_TEXT * (side == "l"))
    return Column(place, side + " figure" * figure + " long" * long, pixels + PADDING)


def _pixels(text: str) -> float:
    return CHARACTER * sum(map(_share, text))


def _share(character: str) -> float:
    if character in " .,[]()-ijlft":
        return 0.62
    if character.isascii() and character.isalnum() and character not in "mw" and not character.isupper():
        return 1
    return 1 if character == "_" else 1.35 if character in "±−=+<" else 1.6
