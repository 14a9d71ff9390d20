"""Text and tables for the terminal, in which a user's names stay text."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.table import Table as Grid
from rich.text import Text

from trustlab.plugin.commands import literal


def table(header: Sequence[str], rows: Iterable[Sequence[str | Text]], names: int = 1) -> Grid:
    """`names` columns on the left, then figures. A narrow terminal folds cells, and cuts no digits off."""
    result = Grid(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(header):
        result.add_column(literal(name), justify="left" if index < names else "right", overflow="fold")
    for row in rows:
        result.add_row(*(literal(cell) if isinstance(cell, str) else cell for cell in row))
    return result
