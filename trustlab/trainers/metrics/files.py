"""Metrics in the files that a program writes: CSV, and TensorBoard's events."""

import csv
import json
import os
import re
import struct
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from trustlab.extras import missing_extra
from trustlab.trainers.metrics.sources import Report, Source
from trustlab.trainers.metrics.stdout import lone_number

TRACKERS_FOLDERS = {"wandb", "mlruns"}
_SETTINGS_TAGS = ("_hparams_/session_start_info", "hyperparameters/text_summary")
_SAMPLE, _HEADER_WITHIN = 4096, 10
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+(e[+-]?\d+)?", re.IGNORECASE)


class FilePrefix(NamedTuple):
    """A file's first `size` bytes, identified by a sample of their start and their end."""

    size: int = 0
    ends: bytes = b""

    @classmethod
    def of(cls, file: BinaryIO, size: int) -> "FilePrefix":
        length = min(size, _SAMPLE)
        return cls(size, b"".join(os.pread(file.fileno(), length, at) for at in (0, size - length)))


class FileVersion(NamedTuple):
    """A file as it was when the program started."""

    content: FilePrefix
    changed: int

    @classmethod
    def of(cls, path: Path) -> "FileVersion | None":
        with suppress(OSError), path.open("rb") as file:
            status = path.stat()
            return cls(FilePrefix.of(file, status.st_size), status.st_mtime_ns)
        return None


class CsvReader:
    """Follows a file. Rows that are added are read once, and a rewritten file replaces its earlier values."""

    def __init__(self, source: Source, before: FileVersion | None = None) -> None:
        self._source, self._before = source, before
        self._read = before.content if before else FilePrefix()
        self._end = 0
        self._rewritten, self.decimal_comma = False, False
        self._given: dict[str, float] = {}
        self.problem: str | None = None
        self.names: list[str] = []

    def read(self, path: Path, finished: bool) -> Iterator[Report]:
        """Only once the program has `finished` is a row without a line end known to be whole."""
        with path.open("rb") as file:
            now = FileVersion.of(path) if finished and self._before else None
            again = now and self._before and now != self._before and now.content == self._before.content
            if again or FilePrefix.of(file, self._read.size) != self._read:
                self._read, self._rewritten = FilePrefix(), True
            start = os.pread(file.fileno(), _SAMPLE, 0)
            if b"\0" in start[:4] or (finished and b"\r" in start.strip() and b"\n" not in start):
                place = self._source.place
                self.problem = f"{place} isn't read: write it in UTF-8, with LF or CRLF line ends"
                return
            self._end = self._read.size
            for values, _ in self.rows(file, finished):
                if self._rewritten and values:
                    self._rewritten = False
                    yield Report(dict(self._given), None, self._source, "rewind")
                self._given |= values
                yield Report(values, None, self._source)
            if self._end > self._read.size:
                self._read = FilePrefix.of(file, self._end)

    def rows(self, file: BinaryIO, finished: bool) -> Iterator[tuple[dict[str, float], list[str]]]:
        """The numbers and the cells of each row that has not been read."""
        if not (header := _header(file)):
            return
        self.names, delimiter, header_end = header
        self.decimal_comma |= delimiter == ";"
        self._end = file.seek(max(header_end, self._end))
        for row in _rows(file, delimiter, finished):
            self._end, values = file.tell(), {}
            for name, cell in zip(self.names, row, strict=False):
                if name and cell and (value := self._number(cell)) is not None:
                    values[name] = value
                elif name in self._given and not self.problem and any(map(str.isdigit, cell)):
                    where = f'In {self._source.place}, "{name}"'
                    self.problem = f"{where} has cells like {cell[:40]!r}, which are passed over"
            yield values, row

    def _number(self, cell: str) -> float | None:
        try:
            return float(cell)
        except ValueError:
            value = lone_number(cell)
        if _DECIMAL_COMMA.fullmatch(cell := cell.strip()) and (self.decimal_comma or value is None):
            self.decimal_comma = True
            return float(cell.replace(",", "."))
        return value


def _header(file: BinaryIO) -> tuple[list[str], str, int] | None:
    """The columns, the delimiter and the end of the widest line above the numbers, which may be a title."""
    found: list[tuple[list[str], str, int]] = []
    lines = (line.decode("utf-8-sig", "replace") for line in file if line.endswith(b"\n"))
    for line in islice((line for line in lines if line.strip() and line[0] != "#"), _HEADER_WITHIN):
        names = _columns(line, delimiter := max(",;\t", key=line.count))
        if found and any(lone_number(name) is not None for name in re.split("[\t;,]", line.replace('"', ""))):
            break
        found.append((names, delimiter, file.tell()))
    return max(found, key=lambda each: sum(map(bool, each[0])), default=None)


def _columns(header: str, delimiter: str) -> list[str]:
    names, seen = [], Counter[str]()
    with suppress(csv.Error):
        for cell in next(csv.reader([header], delimiter=delimiter, skipinitialspace=True)):
            seen[name := cell.strip()] += 1
            names.append(f"{name}#{seen[name]}" if name and seen[name] > 1 else name)
    return names


def _rows(file: BinaryIO, delimiter: str, finished: bool) -> Iterator[list[str]]:
    """The complete rows. After each, the file's position is that row's end."""
    exhausted = False

    def lines() -> Iterator[str]:
        nonlocal exhausted
        for line in file:
            if not (finished or line.endswith(b"\n")):
                break
            yield line.decode(errors="replace")
        exhausted = True

    reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=True)
    while not exhausted:
        with suppress(csv.Error):  # The reader goes on after such a row.
            yield from (row for row in reader if not exhausted)


class EventFolder:
    """TensorBoard's files in one folder. A tag in two of them is one curve if one follows the other."""

    def __init__(self, place: str, settings: dict[str, Any] | None = None) -> None:
        """If a dictionary of `settings` is given, it is filled with those that the program logged."""
        self._place, self.settings = place, settings
        self._offsets: dict[Path, int] = {}
        self._curves: dict[str, list[tuple[Path, int]]] = {}
        """For each curve of a tag, the file that wrote last and its step."""

    def read(self, path: Path) -> Iterator[Report]:
        from google.protobuf.message import DecodeError
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.util.tensor_util import make_ndarray

        for record in self._records(path):
            try:
                event = Event.FromString(record)
            except DecodeError:
                continue
            for value in event.summary.value:
                if self.settings is not None and value.tag.startswith(_SETTINGS_TAGS):
                    self.settings |= _settings(value)
                    continue
                if value.HasField("simple_value"):
                    number = value.simple_value
                elif value.HasField("tensor") and all(d.size == 1 for d in value.tensor.tensor_shape.dim):
                    if (array := make_ndarray(value.tensor)).dtype.kind not in "fiu":
                        continue
                    number = float(array.item())
                else:
                    continue
                yield Report({value.tag: number}, event.step, self._source(path, value.tag, event.step))

    def _source(self, path: Path, tag: str, step: int) -> Source:
        curves = self._curves.setdefault(tag, [])
        own = [index for index, (file, _) in enumerate(curves) if file == path]
        index = (own or [index for index, (_, last) in enumerate(curves) if last < step] or [len(curves)])[0]
        curves[index : index + 1] = [(path, step)]
        return Source("tensorboard", f"{self._place}/#{index + 1}" if index else self._place)

    def _records(self, path: Path) -> Iterator[bytes]:
        """Each is a length, its checksum, the data and theirs. TensorBoard's reader sums in Python."""
        size, offset = path.stat().st_size, self._offsets.get(path, 0)
        with path.open("rb") as file:
            file.seek(offset)
            while len(head := file.read(12)) == 12:
                (length,) = struct.unpack("<Q4x", head)
                if (offset := offset + 16 + length) > size:
                    return
                self._offsets[path] = offset
                yield file.read(length + 4)[:-4]


def _settings(value: Any) -> dict[str, Any]:
    """The settings in an event of `add_hparams`, or in a table of text as CleanRL logs."""
    from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

    if value.metadata.plugin_data.plugin_name == "hparams":
        given = HParamsPluginData.FromString(value.metadata.plugin_data.content).session_start_info.hparams
        return {key: getattr(each, each.WhichOneof("kind")) for key, each in sorted(given.items())}
    text = b"\n".join(value.tensor.string_val).decode(errors="replace")
    return dict(re.findall(r"(?m)^\|([^|\n]+)\|(.*)\|$", text)[2:])


class JsonLines:
    """Follows a file to which the hooks inside a program append lines of JSON."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0

    def read(self) -> Iterator[Any]:
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self._offset += len(line)
                with suppress(ValueError):  # A process was killed as it wrote.
                    yield json.loads(line.decode())


class FilesReader:
    """Follows the files under a run's `folder`. What they held before the program started is passed over.

    The program works in `cwd`. `users_copy` gives the user's file that one there began as.
    """

    def __init__(self, folder: Path, cwd: Path, users_copy: Callable[[Path], Path | None]) -> None:
        self._folder, self._cwd, self._users_copy = folder, cwd, users_copy
        self._stamps = self._find()
        self._before = {path: FileVersion.of(path) for path in self._stamps if path.suffix == ".csv"}
        self._tables: dict[Path, CsvReader] = {}
        self._folders: dict[Path, EventFolder] = {}
        self.notes: dict[str, None] = {}

    def read(self, finished: bool = False) -> Iterator[Report]:
        for path, stamp in self._find().items():
            if self._stamps.get(path) != stamp or (finished and path in self._tables):
                self._stamps[path] = stamp
                with suppress(FileNotFoundError, PermissionError):
                    yield from self._read_new(path, finished)

    def _read_new(self, path: Path, finished: bool) -> Iterator[Report]:
        relative = path.relative_to(self._cwd if path.is_relative_to(self._cwd) else self._folder)
        if not path.is_relative_to(self._cwd) and (self._cwd / relative).exists():
            relative = "TRUSTLAB_RUN_DIR" / relative
        if path.suffix == ".csv":
            if path not in self._tables:
                theirs = self._users_copy(path)
                before = self._before.pop(path, None) or (FileVersion.of(theirs) if theirs else None)
                self._tables[path] = CsvReader(Source("csv", str(relative)), before)
            yield from (table := self._tables[path]).read(path, finished)
            self.notes |= {table.problem: None} if table.problem else {}
        elif path.parent not in self._folders and (
            message := missing_extra("tensorboard", "Reading the TensorBoard files that the program writes")
        ):
            self.notes[message] = None
        else:
            yield from self._folders.setdefault(path.parent, EventFolder(str(relative.parent))).read(path)

    def _find(self) -> dict[Path, tuple[int, int]]:
        found = {}
        for folder, inside, names in os.walk(self._folder):
            inside[:] = sorted(set(inside) - TRACKERS_FOLDERS)
            for path in (Path(folder, name) for name in sorted(names) if holds_metrics(name)):
                with suppress(FileNotFoundError):
                    if path.is_file() and not path.is_symlink():
                        found[path] = (status := path.stat()).st_size, status.st_mtime_ns
        return found


def holds_metrics(name: str) -> bool:
    """Stable-Baselines3's monitor files list episodes, under a line that is no header."""
    return ".tfevents." in name or (name.endswith(".csv") and not name.endswith("monitor.csv"))
