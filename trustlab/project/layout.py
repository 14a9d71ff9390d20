"""What lies in the user's folders, and which of it is worth a copy."""

import json
import os
import sys
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from stat import S_ISREG
from urllib.parse import unquote, urlsplit

from trustlab.places import PACKAGE
from trustlab.secrets import is_secret_file

CODE = (".py", ".sh", ".bash", ".jl", ".r", ".js", ".ts", ".rb", ".pl", ".lua", ".m", ".jar")
CONFIGURATION = (".yaml", ".yml", ".json", ".toml", ".gin", ".ini", ".cfg", ".xml", ".jsonnet")

LARGEST_COPY, MAX_BYTES = 16 * 2**20, 128 * 2**20
MAX_CODE_FILES, MAX_OTHER_FILES, LARGEST_FOLDER = 5000, 2000, 1000
MAX_ROOTS, MAX_WATCHED, MAX_ENTRIES = 16, 5000, 1_000_000

_TRACKERS = ("wandb", "mlruns", "mlartifacts")
_DATABASES = ("mlflow.db", "optuna.db")
_TOOL_MARKS = {"pyvenv.cfg", "conda-meta"}


@dataclass
class Layout:
    """All paths are absolute, with no link among their folders."""

    roots: list[str]
    """The project's top folder; then those outside it that it links to, or that hold the user's packages."""
    small: list[str] = field(default_factory=list)
    """The files to copy."""
    folders: list[str] = field(default_factory=list)
    """Those that are copied, if only in part. Parents come first."""
    large: list[str] = field(default_factory=list)
    """The other files and folders in those."""
    private: list[str] = field(default_factory=list)
    """The files in those that hold credentials. They are read where they lie, and recorded nowhere."""
    tools: list[str] = field(default_factory=list)
    """Virtual environments and the like, which are used as they are."""
    hidden: list[str] = field(default_factory=list)
    """What no run sees: sweeps, and trackers' records of other runs."""
    links: dict[str, str] = field(default_factory=dict)
    """Where each symbolic link leads in the end."""
    locked: list[str] = field(default_factory=list)
    """What links lead to outside the roots."""
    watched: list[str] = field(default_factory=list)
    """The folders in which reading is noticed, whatever the language."""


def inside(path: str, folders: Iterable[str]) -> str | None:
    """The first of the folders that is or holds the path."""
    for folder in folders:
        if path.startswith(folder) and (path == folder or path[len(folder.rstrip("/"))] == "/"):
            return folder
    return None


def top_folder(folder: Path) -> Path:
    """The repository or package that a folder belongs to, or else that folder."""
    within = [each for each in (folder, *folder.parents) if not is_common(each)]
    for marks in ((".git",), ("pyproject.toml", "setup.py")):
        if found := next((each for each in within if any(os.path.lexists(each / m) for m in marks)), None):
            return found
    return folder


def is_common(folder: Path) -> bool:
    """Whether it holds the home folder or that of temporary files, and so is nobody's project."""
    return any(each.resolve().is_relative_to(folder) for each in (Path.home(), Path(tempfile.gettempdir())))


def package_folders() -> list[Path]:
    """Where this Python finds packages that are being worked on, other than trustlab."""
    listed = (Path(each).resolve() for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each)
    found = (*listed, *_editable(tuple(sys.path)))
    return [each for each in found if each.is_dir() and not PACKAGE.resolve().is_relative_to(each)]


@cache
def _editable(path: tuple[str, ...]) -> list[Path]:
    found = []
    for each in (marker for entry in path if entry for marker in Path(entry).glob("*-info/direct_url.json")):
        origin = json.loads(each.read_bytes())
        if origin.get("dir_info", {}).get("editable") and not each.parent.name.startswith("trustlab-"):
            found.append(Path(unquote(urlsplit(origin["url"]).path)).resolve())
    return found


def survey(roots: Iterable[Path], sweep: str | None) -> Layout:
    """Breadth first, so that the limits fall on what lies deepest. `sweep` is the sweep's own folder."""
    walk = _Walk(sweep)
    for root in roots:
        walk.add_root(str(root))
    while walk.waiting and walk.entries < MAX_ENTRIES:
        walk.visit(*walk.waiting.popleft())
    return walk.finish()


class _Walk:
    def __init__(self, sweep: str | None) -> None:
        self.layout, self.waiting, self.entries = Layout([]), deque[tuple[str, bool]](), 0
        self._sweep, self._home, self._package = sweep, str(Path.home()), str(PACKAGE.resolve())
        self._code = self._others = self._bytes = 0
        self._inside: dict[str, list[str]] = {}
        """The names in each folder that is copied."""

    def add_root(self, root: str) -> None:
        if not inside(root, self.layout.roots):
            self.layout.roots.append(root)
            self.waiting.append((root, True))

    def visit(self, folder: str, is_root: bool) -> None:
        layout, entries = self.layout, list(_entries(folder))
        names = {entry.name for entry in entries}
        if not is_root and folder in layout.roots:
            return
        if not is_root and (folder == self._sweep or {"sweep.json", "runs"} <= names):
            layout.hidden.append(folder)
            return
        if not is_root and names & _TOOL_MARKS:
            layout.tools.append(folder)
            return
        self.entries += len(entries)
        layout.watched += [folder] * (len(layout.watched) < MAX_WATCHED)
        budget = MAX_OTHER_FILES * (2 if len(entries) <= 20 else 1)
        whole = len(entries) <= LARGEST_FOLDER and self._others + len(entries) <= budget
        self._others += len(entries) * whole
        wanted, copied = CODE + CONFIGURATION * (len(entries) <= LARGEST_FOLDER), len(layout.small)
        for entry in entries:
            name, path = entry.name, entry.path
            if name.startswith(_DATABASES) or (name in _TRACKERS and not _is_package(path)):
                layout.hidden.append(path)
            elif (whole or is_root or name[0] == ".") and is_secret_file(name):
                layout.private.append(path)
            elif entry.is_symlink():
                self._follow(path, whole or name.lower().endswith(wanted))
            elif not entry.is_dir():
                if whole or (name.lower().endswith(wanted) and self._code < MAX_CODE_FILES):
                    self._code += self._copy(path) and not whole
            elif name == "node_modules" or path == self._package or (name[0] == "." and folder == self._home):
                layout.tools.append(path)
            elif name not in (".git", "__pycache__"):
                self.waiting.append((path, False))
        if whole or is_root or len(layout.small) > copied:
            self._inside[folder] = [*names]

    def _copy(self, path: str) -> bool:
        with suppress(OSError):
            size = (status := os.stat(path)).st_size
            fits = size <= LARGEST_COPY and (size <= 2**16 or self._bytes + size <= MAX_BYTES)
            if (
                fits
                and S_ISREG(status.st_mode)
                and os.access(path, os.R_OK)
                and not is_secret_file(os.path.basename(path))
            ):
                self.layout.small.append(path)
                self._bytes += size
                return True
        return False

    def _follow(self, link: str, may_copy: bool) -> None:
        layout, target = self.layout, Path(os.path.realpath(link))
        if not inside(str(target), layout.roots):
            if not os.path.lexists(target):  # Writing to it would make a file there.
                layout.hidden.append(link)
                return
            if may_copy and self._copy(link):
                return
            if target.is_dir() and len(layout.roots) < MAX_ROOTS and not is_common(target):
                if not any(os.path.lexists(target / mark) for mark in _TOOL_MARKS):
                    self.add_root(str(target))
            elif target.is_file() or (target.is_dir() and not is_common(target)):
                layout.locked.append(str(target))
        layout.links[link] = str(target)

    def finish(self) -> Layout:
        layout = self.layout
        if self._sweep and inside(self._sweep, layout.roots) and self._sweep not in layout.hidden:
            layout.hidden.append(self._sweep)  # It is yet to be made.
        for folder in list(self._inside):
            for parent in map(str, Path(folder).parents):
                if parent not in self._inside and inside(parent, layout.roots):
                    self._inside[parent] = [entry.name for entry in _entries(parent)]
        layout.folders = sorted(self._inside)
        known = {
            *layout.small,
            *layout.folders,
            *layout.private,
            *layout.tools,
            *layout.hidden,
            *layout.links,
        }
        paths = (f"{folder}/{name}" for folder, names in self._inside.items() for name in names)
        layout.large = [path for path in paths if path not in known and not path.endswith("/__pycache__")]
        if len(layout.locked) > LARGEST_FOLDER:
            layout.locked = [os.path.dirname(path) for path in layout.locked]
        layout.locked = sorted(set(layout.locked))
        return layout


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        yield from sorted(entries, key=lambda entry: entry.name)


def _is_package(path: str) -> bool:
    return os.path.lexists(f"{path}/__init__.py")
