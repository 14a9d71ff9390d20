"""Text and tables for the terminal, in which a user's names stay text."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.table import Table
from rich.text import Text


def literal(text: str, style: str = "") -> Text:
    """Text in which neither markup nor a terminal's control codes do anything."""
    return Text("".join(c if c.isprintable() or c in "\n\u200d" else repr(c)[1:-1] for c in text), style)


def table(header: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Table:
    """Names on the left and figures on the right. A narrow terminal folds cells, and cuts no digits off."""
    result = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(header):
        result.add_column(literal(name), justify="right" if index else "left", overflow="fold")
    for row in rows:
        result.add_row(*(literal(cell) if isinstance(cell, str) else cell for cell in row))
    return result
