"""What a run has read of the user's files. Its results are current for as long as those stay as they were."""

import os
import re
import site
import struct
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from importlib import metadata
from importlib.util import source_from_cache
from pathlib import Path

from trustlab.places import PACKAGE, cache_path
from trustlab.project import kernel
from trustlab.project.layout import inside
from trustlab.project.snapshot import Project, state_of
from trustlab.secrets import is_secret_file

CHANGED = "changed"
"""Stands for the digest of a file that wasn't as in the snapshot when it was read."""
MAX_PER_FOLDER = 20
"""If a run reads more files of one folder that the snapshot has no copy of, the folder counts as a whole."""
_SYSTEM = (
    "/proc",
    "/sys",
    "/dev",
    "/etc",
    "/usr",
    "/lib",
    "/run",
    "/var/lib",
    "/var/cache",
    "/System",
    "/Library",
)
_NOT_THE_USERS = re.compile(r"/\.|/session_\d{4}-|-packages/")
"""Caches and settings in hidden folders, Ray's files, and installed packages."""
_EVENT = struct.Struct("iIII")


def changed_files(
    project: Project, read: Mapping[str, str], known: dict[str, str | None] | None = None
) -> dict[str, str | None]:
    """The present digest of each file that isn't as a run `read` it. `known` spares looking twice."""
    known = {} if known is None else known
    for name in read.keys() - known.keys():
        known[name] = _present_state(project, name)
    return {
        name: known[name]
        for name, content in read.items()
        # Outside the project, a file that isn't here says only that this is another machine.
        if (known[name] or "") != content and (known[name] or _is_own(project, name))
    }


def _present_state(project: Project, name: str) -> str | None:
    """Format 1 named a file from any folder with code, and one outside those by its last two parts."""
    if name.startswith("outside/") and not (project.folder / name).exists():
        ends = (path for path in project.index.digests if path.endswith(name.removeprefix("outside")))
        return next(map(project.state, ends), None)
    return project.state(name) or next(
        filter(None, (state_of(each / name) for each in project.imports_from[1:])), None
    )


def _is_own(project: Project, name: str) -> bool:
    return bool(inside(project.path(name), [str(project.root)])) and not name.startswith("outside/")


class Reads:
    """`original` gives the user's own path for one in the run's view, and None for any other."""

    def __init__(
        self, project: Project, original: Callable[[str], str | None], ignored: Iterable[str]
    ) -> None:
        self._project, self._original, self._ignored = project, original, [*ignored]
        self._layout, self._digests = project.index.layout, project.index.digests
        self._lock = threading.RLock()
        self._waiting: dict[str, bool] = {}
        """Whether each path that is yet to be looked at was read in the view."""
        self._seen: set[str] = set()
        self._uncopied: dict[str, list[str]] = defaultdict(list)
        self._found: dict[str, str] = {}
        self._listed: set[str] = set()
        self._packages: set[tuple[str, str]] = set()
        self.versions: dict[str, str] = {}
        """Of the installed packages that it loaded, and of its Python."""

    def note(self, access: str, path: str) -> None:
        """`access` is one of the letters of `hooks/trustlab_reads.py`."""
        if access == "i":
            version, _, prefix = path.partition(" ")
            prefix = self._original(prefix) or prefix
            self._ignored += [prefix] * (not inside(str(self._project.root), [prefix]))
            self.versions = {"python": version, "environment": prefix} | self.versions
        elif access == "p":
            folder, _, name = (self._original(path) or path).rpartition("/")
            with self._lock:
                self._packages.add((folder, name.partition(".")[0]))
        else:
            original = self._original(path)
            self.note_original(access, original or path, bool(original))

    def note_original(self, access: str, path: str, in_view: bool = True) -> None:
        if access == "l":
            self._listed.add(self._project.name(path))
            return
        if path.endswith(".pyc") and "/__pycache__/" in path:
            with suppress(ValueError):
                path = source_from_cache(path) if access == "r" else path
        with self._lock:
            if access != "r" and not in_view:  # What a run really changes is no input, but state of its own.
                self._waiting.pop(path, None)
                self._found.pop(self._project.name(path), None)
            elif access != "w" and path not in self._seen:
                self._waiting[path] = in_view
            self._seen.add(path)

    def assume_all_read(self, excluding: tuple[str, ...] = ()) -> None:
        """Where nothing can be observed: each small file of the project but for prose and pictures."""
        for path in (each for each in self._digests if inside(each, [str(self._project.root)])):
            if not path.lower().endswith((".md", ".rst", ".ipynb", ".png", ".pdf", *excluding)):
                self.note_original("r", path)

    def files(self) -> dict[str, str]:
        """Their digests by name, or CHANGED."""
        with self._lock:
            waiting, self._waiting, packages = self._waiting, {}, list(self._packages)
        for path, in_view in waiting.items():
            if self._counts(path):
                self._take(path, in_view)
        if waiting:
            self._take_patterns()
        self.versions |= dict(filter(None, (_distributions(folder).get(name) for folder, name in packages)))
        return dict(sorted(self._found.items()))

    def _take_patterns(self) -> None:
        """A run that lists a folder and reads all its files of one kind would also read a new one."""
        read = (Path(name) for name in self._found if not name.endswith(("/", ".py")))
        patterns = {
            str(each.with_name(f"*{each.suffix}")) for each in read if str(each.parent) in self._listed
        }
        for pattern in patterns - self._found.keys():
            if self._found.keys() >= {*self._project.matching(pattern)}:
                self._found[pattern] = self._project.state(pattern) or ""

    def _counts(self, path: str) -> bool:
        if inside(path, self._ignored) or inside(path, self._layout.tools) or path == str(self._project.spec):
            return False
        if root := inside(path, self._layout.roots):
            parts = Path(path).relative_to(root).parts
            return not (
                inside(path, self._layout.hidden) or ".git" in parts or any(map(is_secret_file, parts))
            )
        return not (inside(path, _libraries()) or _NOT_THE_USERS.search(path) or is_secret_file(path))

    def _take(self, path: str, in_view: bool) -> None:
        project, name = self._project, self._project.name(path)
        own, folder = project.original(path), f"{Path(name).parent}/"
        if folder in self._found and path not in self._digests:
            return
        if project.copy_of(name):
            then = project.state(name) or ""
            self._found[name] = then if in_view or state_of(own) == then else CHANGED
            return
        try:
            if not own.is_file():
                return
            newer = own.stat().st_ctime > project.taken and own == Path(path)
        except OSError:
            return
        if newer and not (in_view or inside(path, self._layout.roots)):
            if inside(path, [os.path.realpath(tempfile.gettempdir()), tempfile.gettempdir()]):
                return
            newer = path.endswith(".py")  # Other files there may be a cache that another run has filled.
        if newer:
            self._found[name] = CHANGED
            return
        (names := self._uncopied[folder]).append(name)
        if len(names) > MAX_PER_FOLDER and folder != "./":
            self._found = {key: value for key, value in self._found.items() if key not in names}
            name = folder
        if state := _state(project.taken, project.original(project.path(name)), name):
            self._found[name] = state


@lru_cache(maxsize=4096)
def _state(taken: float, path: Path, name: str) -> str | None:
    return state_of(path, name.endswith("/"))


@cache
def _libraries() -> list[str]:
    ours: tuple[str | Path, ...] = (
        PACKAGE,
        cache_path(),
        sys.prefix,
        sys.base_prefix,
        site.getusersitepackages(),
    )
    return [*_SYSTEM, *map(str, ours), *(os.path.realpath(each) for each in ours)]


@cache
def _distributions(folder: str) -> dict[str, tuple[str, str]]:
    """The name and version of what installed each top-level module of a `site-packages`."""
    found: dict[str, tuple[str, str]] = {}
    for info in Path(folder).glob("*.dist-info"):
        name, _, version = info.stem.rpartition("-")
        listed = metadata.PathDistribution(info).read_text("RECORD") or ""
        modules = {
            line.partition("/")[0].partition(".")[0] for line in listed.splitlines() if "-info/" not in line
        }
        found |= dict.fromkeys(modules - {"", "__pycache__"}, (name.lower().replace("_", "-"), version))
    return found


class Notifier:
    """Learns from inotify which files are read, in any language. Without that it is `unavailable`."""

    def __init__(self, project: Project) -> None:
        self._project, self._large, self._copied = project, set(project.index.layout.large), set[str]()
        self.descriptor: int | None = None
        with suppress(OSError):
            self.descriptor = kernel.notifier()
        self.unavailable = True
        self._folders: dict[int, tuple[str, bool]] = {}
        self._reads: Reads | None = None
        self._seen: set[bytes] = set()
        self._lock, self._closed = threading.Lock(), threading.Event()

    def watching(self, numbers: Sequence[int] | None, folders: Sequence[tuple[str, bool]]) -> None:
        """The user's own path for each watched folder, and whether what is watched is in the run's view."""
        if numbers is not None:
            self._folders, self.unavailable = dict(zip(numbers, folders, strict=True)), False
            threading.Thread(target=self._follow, name="reads", daemon=True).start()

    def watch_copies(self, seen_at: Callable[[str], str], copied: Sequence[str]) -> None:
        """The `copied` folders in a view of copies, and the originals that its links lead to."""
        self._copied = set(copied)
        holding = {path.rpartition("/")[0] for path in self._large}
        linked = [
            each for each in self._project.index.layout.watched if each in holding or each not in self._copied
        ]
        paths = [*map(seen_at, copied), *(str(self._project.original(each)) for each in linked)]
        with suppress(OSError):  # The system allows no more watches.
            numbers = None if self.descriptor is None else kernel.watch(self.descriptor, paths)
            self.watching(numbers, [(each, True) for each in copied] + [(each, False) for each in linked])

    def report_to(self, reads: Reads | None) -> None:
        self.drain()
        with self._lock:
            self._reads, self._seen = reads, set()

    def drain(self) -> None:
        with self._lock, suppress(BlockingIOError):
            while self.descriptor is not None:
                events, at = os.read(self.descriptor, 2**16), 0
                while at < len(events) and self._reads:
                    number, mask, _, length = _EVENT.unpack_from(events, at)
                    event, at = events[at : at + _EVENT.size + length], at + _EVENT.size + length
                    if mask & kernel.OVERFLOW:
                        self._reads.assume_all_read()
                    elif event not in self._seen and length and not mask & kernel.IS_FOLDER:
                        self._seen.add(event)
                        folder, in_view = self._folders[number]
                        path = os.path.join(folder, os.fsdecode(event[_EVENT.size :].rstrip(b"\0")))  # noqa: PTH118
                        if in_view or (mask & kernel.READ and self._is_linked(path)):
                            self._reads.note_original("r" if mask & kernel.READ else "w", path)

    def _is_linked(self, path: str) -> bool:
        """Whether a view leads to this original. Reading any other is someone else's doing."""
        return path in self._large or path.rpartition("/")[0] not in self._copied

    def close(self) -> None:
        self.drain()
        with self._lock:
            descriptor, self.descriptor = self.descriptor, None
        self._closed.set()
        if descriptor is not None:
            os.close(descriptor)

    def _follow(self) -> None:
        """The kernel keeps some 16,000 events."""
        while not self._closed.wait(0.05):
            self.drain()
