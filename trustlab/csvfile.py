"""CSV as people and spreadsheets save it, and text that stays text when a spreadsheet opens ours."""

import re

_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")


def as_text(cell: str) -> str:
    """`cell`, with an apostrophe in front if a spreadsheet could take it for a formula."""
    return "'" + cell if _FORMULA.match(cell) else cell


def from_text(cell: str) -> str:
    """Undoes `as_text`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
