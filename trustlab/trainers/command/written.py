"""Metrics in the files that a program writes: CSV, TensorBoard's events, and what our hooks note."""

import csv
import io
import json
import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from trustlab.extras import lacking

PRINTED, CSV, EVENTS, LOGGED = range(4)
"""The sources of metrics. Where several give one name, the last of them counts."""
LARGEST_CSV = 50 * 2**20


class Report(NamedTuple):
    values: dict[str, float]
    step: int | None
    source: int


class Reader(Protocol):
    def read(self) -> Iterator[Report]:
        """What its file has gained since the last call."""


class CsvReader:
    """The file is read whole, since Stable-Baselines3 rewrites its own whenever it gains a column.

    `before` is what it held when the program started, which is passed over if the program added to it.
    """

    def __init__(self, path: Path, before: bytes) -> None:
        self._path, content = path, _content(path)
        self._rows = len(_rows(before)) if content.startswith(before) and content != before else 0

    def read(self) -> Iterator[Report]:
        rows = _rows(_content(self._path))
        yield from (Report(row, None, CSV) for row in rows[self._rows :])
        self._rows = max(self._rows, len(rows))


class EventReader:
    """`owners` has the file that each tag first came from. The same tag in another gets its folder's name."""

    def __init__(self, path: Path, owners: dict[str, Path]) -> None:
        from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

        logging.getLogger("tensorboard").setLevel(logging.ERROR)
        self._folder, self._owners, self._loader = path.parent, owners, EventFileLoader(str(path))

    def read(self) -> Iterator[Report]:
        from tensorboard.util.tensor_util import make_ndarray

        for event in self._loader.Load():
            for value in event.summary.value:
                array = make_ndarray(value.tensor) if value.HasField("tensor") else None
                if array is not None and array.size == 1 and array.dtype.kind in "fiu":
                    own = self._owners.setdefault(value.tag, self._folder) == self._folder
                    name = value.tag if own else f"{self._folder.name}/{value.tag}"
                    yield Report({name: float(array.item())}, event.step, EVENTS)


class LoggedReader:
    """The lines of `hooks/sitecustomize.py`."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0

    def read(self) -> Iterator[Report]:
        with self._path.open("rb") as file:
            file.seek(self._offset)
            for line in (line for line in file if line.endswith(b"\n")):
                self._offset += len(line)
                with suppress(ValueError):
                    values, step = json.loads(line)
                    yield Report(values, step, LOGGED)


class Written:
    """Follows the files under `folder`. What they held before the program started is passed over."""

    def __init__(self, folder: Path, logged: Path) -> None:
        self._folder, self._logged = folder, logged
        self._owners: dict[str, Path] = {}
        self._readers: dict[Path, Reader] = {logged: LoggedReader(logged)}
        self._stamps = self._find()
        self._before = {path: _content(path) for path in self._stamps if path.suffix == ".csv"}
        self.notes: dict[str, None] = {}

    def read(self) -> Iterator[Report]:
        for path, stamp in self._find().items():
            if self._stamps.get(path) != stamp:
                self._stamps[path] = stamp
                with suppress(FileNotFoundError):
                    yield from self._gained(path)

    def _gained(self, path: Path) -> Iterator[Report]:
        if path not in self._readers:
            if path.suffix == ".csv":
                self._readers[path] = CsvReader(path, self._before.pop(path, b""))
            elif message := lacking("tensorboard", "Reading the TensorBoard files that the program writes"):
                self.notes[message] = None
                return
            else:
                self._readers[path] = EventReader(path, self._owners)
        yield from self._readers[path].read()

    def _find(self) -> dict[Path, tuple[int, int]]:
        paths = [self._logged]
        for folder, inside, names in os.walk(self._folder):
            inside[:] = sorted(set(inside) - {"wandb"})
            paths += [Path(folder, name) for name in sorted(names) if _holds_metrics(name)]
        found = {}
        for path in paths:
            with suppress(FileNotFoundError):
                if not path.is_symlink():
                    found[path] = (status := path.stat()).st_size, status.st_mtime_ns
        return found


def _holds_metrics(name: str) -> bool:
    """Stable-Baselines3's monitor files list episodes, under a line that is no header."""
    return ".tfevents." in name or (name.endswith(".csv") and not name.endswith("monitor.csv"))


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.stat().st_size < LARGEST_CSV else b""


def _rows(content: bytes) -> list[dict[str, float]]:
    """Those that are whole."""
    text, rows = content[: content.rfind(b"\n") + 1].decode("utf-8-sig", "replace"), []
    with suppress(csv.Error):
        for row in csv.DictReader(io.StringIO(text, newline=""), skipinitialspace=True):
            rows.append(_numeric(row))
    return rows


def _numeric(row: dict[str, str]) -> dict[str, float]:
    values = {}
    for name, cell in row.items():
        with suppress(TypeError, ValueError, AttributeError):
            values[name.strip()] = float(cell)
    return values
