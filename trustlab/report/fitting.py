"""A table that is too wide is continued below, so that no column is out of sight.

Lengths are in widths of a digit.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from trustlab.plugin.blocks import Table


class Room(NamedTuple):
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

_FIGURE = re.compile(r"[-−–+\d.,e ±%\[\]()<=nto]{0,48}")


class Column(NamedTuple):
    place: int
    classes: str
    """`l` or `r`; `figure` never wraps, and `long` may break within a word."""
    least: float
    most: float
    """What it takes if nothing wraps."""


def parts(table: Table, room: Room = SCREEN) -> list[list[Column]]:
    """Each part repeats the leading columns, which name the rows."""
    columns = [_column(table, place, room) for place in range(len(table.header))]
    naming = min(max(len(table.align) - len(table.align.lstrip("l")), 1), 3)
    found = [columns[:naming]]
    for column in columns[naming:]:
        if len(found[-1]) > naming and _spare([*found[-1], column], room) < 0:
            found.append(columns[:naming])
        found[-1].append(column)
    return found


def widths(columns: list[Column], room: Room) -> list[float]:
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
    body = max(map(length, unbroken), default=0)
    head = room.bold * max(map(length, table.header[place].split()), default=0)
    long = max(head, 0 if figure else body) > room.longest_word
    least = (
        max(room.longest_word, body * figure) if long else max(head, body, room.least_text * (side == "l"))
    )
    most = max(least, *map(length, (table.header[place], *cells)))
    return Column(place, side + " figure" * figure + " long" * long, least, most)


def length(text: str) -> float:
    return sum(map(_share, text))


@lru_cache(maxsize=4096)
def _share(character: str) -> float:
    if character in " .,[]ijl":
        return 0.64
    if character in "()ftr":
        return 0.8
    if character.isascii() and character.isalnum() and character not in "mw" and not character.isupper():
        return 1 if character.isdigit() else 1.06
    return 1 if character == "_" else 2.06 if character in "MW" else 1.6
