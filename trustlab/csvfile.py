"""CSV as people and spreadsheets save it, and text that stays text when a spreadsheet opens ours."""

import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import median_low

from trustlab.errors import InputError

MOST_BYTES = 100_000_000
HEADER_WITHIN = 50

_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
_MISSING = re.compile(r"|[+-]?nan|n/?a|<na>|null|none|#[a-z/0]+[!?]|#n/a")
_INFINITE = re.compile(r"[+-]?(inf|infinity|∞)")
_NUMBER = {
    point: re.compile(
        rf"[+-]?(?=[{point}]?\d)(\d*|[1-9]\d{{0,2}}([{group} '’_]\d{{3}})+)([{point}]\d*)?(e[+-]?\d+)? ?%?"
    )
    for point, group in (".,", ",.")
}

Row = tuple[int, list[str]]
HeaderTest = Callable[[list[str]], bool]


def as_text(cell: str) -> str:
    """`cell`, with an apostrophe in front if a spreadsheet could take it for a formula."""
    return "'" + cell if _FORMULA.match(cell) else cell


def from_text(cell: str) -> str:
    """Undoes `as_text`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def plain(name: str) -> str:
    """A column's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(_digits(cell)) for pattern in _NUMBER.values())


@dataclass(frozen=True)
class CsvFile:
    """A file's rows below its header, each as long as the header, with the line that it starts on."""

    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    separator: str

    def find(self, *names: str) -> int | None:
        """The column with the first of `names` that the header has, whatever its case and spacing."""
        header = [plain(name) for name in self.header]
        for name in map(plain, names):
            if header.count(name) > 1:
                raise InputError(f'{self.path}: two columns are called "{name}"; rename or remove one')
            if name in header:
                return header.index(name)
        return None

    def error(self, row: int, message: str) -> InputError:
        return InputError(f"{self.path} line {self.lines[row]}: {message}")

    def texts(self, column: int) -> list[str]:
        return [_text(row[column]) for row in self.rows]

    def numbers(self, column: int) -> list[float]:
        """A column's numbers, with NaN for a blank, `n/a` or a spreadsheet's error. `85%` is 0.85."""
        cells = [_digits(row[column]) for row in self.rows]
        point = self._decimal_mark(column, cells)
        numbers = []
        for row, cell in enumerate(cells):
            if _NUMBER[point].fullmatch(cell):
                number = float(re.sub(rf"[^\de+\-{point}]", "", cell).replace(",", "."))
                numbers.append(number / 100 if cell.endswith("%") else number)
            elif _MISSING.fullmatch(cell):
                numbers.append(math.nan)
            elif _INFINITE.fullmatch(cell):
                numbers.append(-math.inf if cell.startswith("-") else math.inf)
            else:
                fault = "has another decimal mark than other rows" if is_number(cell) else "is not a number"
                raise self.error(row, f"{self._quote(row, column)} {fault}; write it like -1234.5")
        return numbers

    def _decimal_mark(self, column: int, cells: list[str]) -> str:
        """The mark that some number of the column proves, since 1,234 and 1.234 can be read two ways."""
        unsure = [row for row, cell in enumerate(cells) if ("," in cell or "." in cell) and is_number(cell)]
        if not unsure:
            return "."
        if proven := _proven_mark(cells):
            return proven
        if self.separator == "," and not any("," in cells[row] for row in unsure):
            return "."
        if proven := _proven_mark(_digits(cell) for row in self.rows for cell in row):
            return proven
        marks = {"," if "," in cells[row] else "." for row in unsure}
        some_whole = any(cell.lstrip("-").isdigit() for cell in cells)
        if marks == {","} and self.separator == ";":
            return ","
        if marks == {"."} and not (self.separator == ";" and some_whole):
            return "."
        advice = "could have decimals or thousands; save numbers with no thousands separator, like 1234.5"
        raise self.error(unsure[0], f"{self._quote(unsure[0], column)} {advice}")

    def _quote(self, row: int, column: int) -> str:
        return f"{self.rows[row][column][:40]!r} in column {self.header[column][:40]!r}"


def read_table(path: str | Path, looks_like_header: HeaderTest | None = None) -> CsvFile:
    """Reads a table with commas, semicolons or tabs, passing over empty rows and any title above it.

    The header is the first row that `looks_like_header`, or else the first that is as wide as the table.
    """
    path = Path(path)
    text = _read_text(path)
    separator, start = _locate_header(path, text, looks_like_header)
    (_, header), *body = islice(_rows(path, text, separator, strict=True), start, None)
    if not body:
        raise InputError(f"{path}: there are no rows below the header")
    for line, cells in body:
        if len(cells) > len(header):
            raise InputError(
                f"{path} line {line}: {len(cells)} cells, but the header names {len(header)} columns; "
                f"name every column, and put quotes around a cell that holds {separator!r}"
            )
        cells += [""] * (len(header) - len(cells))
    rows, lines = [cells for _, cells in body], [line for line, _ in body]
    return CsvFile(path, [_text(name) for name in header], rows, lines, separator)


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(data) > MOST_BYTES:
        raise InputError(f"{path}: a CSV file may hold at most {MOST_BYTES // 10**6} MB")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f'{path}: this is a workbook, not CSV; save it as "CSV UTF-8"')
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f'{path} line {line}: the encoding is not UTF-8; save it as "CSV UTF-8"') from None


def _rows(path: Path, text: str, separator: str, strict: bool = False) -> Iterator[Row]:
    """Each row that holds anything, without the empty cells at its end."""
    source = io.StringIO(text, newline=None)
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            cells = [cell.replace("\0", "").strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not re.fullmatch(r"```\w*|sep=.?", separator.join(cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path} line {line}: {error}; look for a stray quotation mark") from None


def _locate_header(path: Path, text: str, looks_like_header: HeaderTest | None) -> tuple[str, int]:
    """The separator, and how many rows stand above the header."""
    tops = {
        separator: [cells for _, cells in islice(_rows(path, text, separator), HEADER_WITHIN)]
        for separator in "\t;,"
    }
    if not all(tops.values()):
        raise InputError(f"{path}: the file is empty")
    for separator, rows in tops.items():
        for start, cells in enumerate(rows):
            if looks_like_header and len(cells) > 1 and looks_like_header(cells):
                return separator, start
    # Commas come last because they also stand inside numbers.
    separator = next((mark for mark in "\t;" if _splits(tops[mark], mark, text)), ",")
    rows, widths = tops[separator], [len(cells) for cells in tops[separator]]
    usual = max(median_low(widths), min(2, max(widths)))
    first = next(start for start, width in enumerate(widths) if width >= usual)
    # If that row has numbers and the one above only names, the rows are too long for their header.
    if first and widths[first - 1] > 1 and any(map(is_number, rows[first])):
        first -= not any(map(is_number, rows[first - 1]))
    return separator, first


def _splits(rows: list[list[str]], separator: str, text: str) -> bool:
    """Whether `separator` is on most lines, if only before the empty cells of a short column.

    `csv.Sniffer` and CleverCSV choose the comma for some tables that have a title and decimal commas.
    """
    lines = [line for line in text[:100_000].splitlines()[:HEADER_WITHIN] if line.strip()]
    return max(map(len, rows)) > 1 and 2 * sum(separator in line for line in lines) > len(lines)


def _text(cell: str) -> str:
    return from_text(unicodedata.normalize("NFC", cell))


def _digits(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).replace("−", "-").lower()


def _proven_mark(cells: Iterable[str]) -> str | None:
    for cell in cells:
        fits = [point for point, pattern in _NUMBER.items() if pattern.fullmatch(cell)]
        if len(fits) == 1:
            return fits[0]
    return None
