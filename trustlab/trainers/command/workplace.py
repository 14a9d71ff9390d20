"""A run's own working folder: a likeness of the user's, in which it reads their files and writes its own."""

import json
import os
import shutil
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from trustlab.plugin import BORROWED

WORK, UNPACKED = "work", ".unpacked.json"
ANCESTORS = 2
"""How far `..` reaches."""
MOST_ENTRIES, MOST_SIBLINGS = 2000, 200
MOST_BYTES, LARGEST_COPY = 256 * 2**20, 64 * 2**20
"""Past these, files and folders are linked to and not copied."""

_LEFT_OUT = ("__pycache__", "wandb", "mlruns", "mlflow.db", "optuna.db")


class Workplace:
    """`homes` are the user's folders, of which the first to have a file gives it."""

    def __init__(self, folder: Path, homes: Sequence[Path]) -> None:
        self._folder = folder
        self._laid: dict[str, list[int] | None] = {}
        """A copy's or a linked file's size and time of change, or None for a folder or a link to one."""
        with suppress(FileNotFoundError, ValueError):  # Left by an attempt that was killed.
            self._laid = json.loads((folder / BORROWED).read_bytes())
        self.clear()
        outer = [*reversed(homes[-1].parents[:ANCESTORS]), homes[-1]]
        self.path = folder / WORK
        self._entries = self._bytes = 0
        for parent, child in pairwise(outer):
            self._link_siblings(parent, child)
            # A job's folder has another name each time, and what the run wrote must be found again.
            self.path /= "project" if child.name.startswith("_ray_pkg_") else child.name
        self.path.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):  # A longer run goes on from one that finished.
            for name in json.loads((folder / UNPACKED).read_bytes()):
                (folder / name).rename(self.path / name)
        (folder / UNPACKED).unlink(missing_ok=True)
        for home in homes:
            self._lay(home)
        (folder / BORROWED).write_text(json.dumps(self._laid))

    def shared_writes(self) -> list[str]:
        """The files, too large to copy, that have changed behind their links."""
        links = ((self._folder / name, stamp) for name, stamp in self._laid.items() if stamp)
        return [path.name for path, stamp in links if path.is_symlink() and _stamp(path) != stamp]

    def clear(self) -> None:
        """Leaves only what the run wrote."""
        for name, stamp in reversed(self._laid.items()):
            path = self._folder / name
            with suppress(OSError):  # It is gone, or is a folder that the run wrote in.
                if path.is_symlink() or (stamp and _stamp(path) == stamp):
                    path.unlink()
                elif not stamp:
                    path.rmdir()
        self._laid = {}
        (self._folder / BORROWED).unlink(missing_ok=True)

    def unpack(self) -> None:
        """Once the run has finished, moves what it wrote to the top of its folder, where names are free."""
        names = [path.name for path in self.path.iterdir() if not os.path.lexists(self._folder / path.name)]
        for name in names:
            (self.path / name).rename(self._folder / name)
        if names:
            (self._folder / UNPACKED).write_text(json.dumps(names))
        for path in (self.path, *self.path.parents[:ANCESTORS]):
            with suppress(OSError):
                path.rmdir()

    def _link_siblings(self, parent: Path, own: Path) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        if len(siblings := list(_entries(parent))) <= MOST_SIBLINGS:
            for entry in siblings:
                if entry.name not in (own.name, "project" * own.name.startswith("_ray_pkg_")):
                    self._link(Path(entry.path), self.path / entry.name, watched=False)

    def _lay(self, home: Path) -> None:
        """Breadth first, so that the limits fall on what lies deepest."""
        waiting = deque([(home, self.path)])
        while waiting:
            source, target = waiting.popleft()
            entries = list(_entries(source))
            if source != home and self._entries + len(entries) > MOST_ENTRIES and not target.exists():
                self._link(source, target, watched=False)
                continue
            if not target.exists():
                target.mkdir()
                self._note(target, None)
            self._entries += len(entries)
            for entry in entries:
                path, place = Path(entry.path), target / entry.name
                if (
                    entry.name.startswith(_LEFT_OUT[3:])
                    or entry.name in _LEFT_OUT
                    or ".tfevents." in entry.name
                ):
                    continue
                if entry.is_file() and not os.path.lexists(place):
                    self._copy(path, place)
                elif entry.is_symlink() or not entry.is_dir() or _is_tooling(path):
                    self._link(path, place, watched=False)
                elif not (_is_sweep(path) or path == self._folder or place.is_symlink() or place.is_file()):
                    waiting.append((path, place))

    def _copy(self, source: Path, target: Path) -> None:
        size = source.stat().st_size
        if (
            size > LARGEST_COPY
            or (size > 2**16 and self._bytes + size > MOST_BYTES)
            or not os.access(source, os.R_OK)
        ):
            self._link(source, target, watched=True)
        else:
            self._bytes += size
            self._note(target, _stamp(Path(shutil.copy2(source, target))))

    def _link(self, source: Path, target: Path, watched: bool) -> None:
        if not os.path.lexists(target):
            target.symlink_to(source)
            self._note(target, _stamp(source) if watched else None)

    def _note(self, path: Path, stamp: list[int] | None) -> None:
        self._laid[str(path.relative_to(self._folder))] = stamp


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError):
        yield from sorted(os.scandir(folder), key=lambda entry: entry.name)


def _stamp(path: Path) -> list[int] | None:
    with suppress(OSError):
        return [(status := path.stat()).st_size, status.st_mtime_ns]
    return None


def _is_tooling(folder: Path) -> bool:
    marks = ("pyvenv.cfg", "conda-meta")
    return folder.name in (".git", "node_modules") or any(os.path.lexists(folder / mark) for mark in marks)


def _is_sweep(folder: Path) -> bool:
    return os.path.lexists(folder / "sweep.json") and os.path.lexists(folder / "runs")
