"""The user's files as they were when `run` began: copies of the small ones, and a list of the rest."""

import atexit
import hashlib
import io
import json
import os
import secrets
import shutil
import tarfile
import tempfile
import time
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

import psutil

from trustlab.digests import digest, file_digest
from trustlab.errors import InputError
from trustlab.places import cache
from trustlab.project.layout import Layout, inside, is_common, package_folders, survey, top_folder

ANCESTORS = 2
"""How far `..` reaches."""
LARGEST_HASHED = 256 * 2**20
"""A larger file is known by its size and time of change."""
JOB = "_ray_pkg_"
"""Begins the name of the folder that a Ray job was sent with. Each node has it at a place of its own."""
_PREFIX = "trustlab-snapshot-"


@dataclass(frozen=True)
class Index:
    layout: Layout
    digests: dict[str, str]
    """Of each copy, by its original's path."""


@dataclass(eq=False)
class Project:
    """A handle on a snapshot, which can be sent to workers."""

    folder: Path
    """Where a program is started, and what the names of files are relative to."""
    root: Path
    """The repository or package around that."""
    cwd: Path
    """Where a function is called."""
    imports_from: list[Path]
    """Where the modules that a spec names are looked for."""
    spec: Path | None
    """The spec's own file, which decides no run by being read."""
    taken: float = field(default_factory=time.time)
    place: Path = Path()
    """Of the copies, on the machine that took them."""
    fetch: Callable[[], bytes] | None = None
    """Gives `archive` on another machine."""

    @classmethod
    def take(
        cls,
        folders: Sequence[Path],
        cwd: Path,
        further: Iterable[Path] = (),
        spec: Path | None = None,
        sweep: Path | None = None,
        stored: Mapping[str, bytes] | None = None,
    ) -> "Project":
        """Of the project around the first of `folders`, the others, and this Python's editable packages.

        `sweep` is the sweep's own folder. `stored` files, by name, stand in for those that lie there now.
        """
        root = top_folder(folder := folders[0])
        root = cwd if root.is_relative_to(cwd) and not is_common(cwd) else root
        project = cls(folder, root, cwd if cwd.is_relative_to(root) else folder, [*folders], spec)
        project.place = project._new_place(secrets.token_hex(6))
        weakref.finalize(project, remove, project.place, os.getpid())
        others = sorted({*folders[1:], *further, *package_folders()})
        layout = survey(
            [root, *(each for each in others if not is_common(each))],
            os.path.realpath(sweep) if sweep else None,
        )
        contents = {project.path(name): content for name, content in (stored or {}).items()}
        project._copy(
            layout,
            {
                path: each
                for path, each in contents.items()
                if inside(path, [str(project.top), *layout.roots])
            },
        )
        return project

    @cached_property
    def top(self) -> Path:
        """The highest folder that `..` reaches."""
        return min(
            self.root, [self.folder, *self.folder.parents][: ANCESTORS + 1][-1], key=lambda p: len(p.parts)
        )

    @property
    def index(self) -> Index:
        return _read_index(self._here())

    @property
    def copies(self) -> Path:
        """Holds each copy under its original's absolute path."""
        return self._here() / "files"

    def path(self, name: str) -> str:
        return os.path.normpath(self.folder / name)

    def name(self, path: str) -> str:
        return os.path.relpath(path, self.folder) if inside(path, [str(self.top)]) else path

    def original(self, path: str | Path) -> Path:
        """Where this machine has the user's own file, if it has."""
        if self.root.name.startswith(JOB) and Path(path).is_relative_to(self.root) and not self.root.exists():
            return _STARTED_IN / Path(path).relative_to(self.root)
        return Path(path)

    def copy_of(self, name: str) -> Path | None:
        found = self._copied(self.path(name))
        return Path(f"{self.copies}{found}") if found else None

    def state(self, name: str) -> str | None:
        """A digest of that file, or None. `data/` stands for a folder's files, and `data/*.csv` for names."""
        if Path(name).stem == "*":
            return digest(self.matching(name))
        if found := self._copied(path := self.path(name)):
            return self.index.digests[found]
        return state_of(self.original(path), name.endswith("/"))

    def matching(self, pattern: str) -> list[str]:
        """The names of the files that fit one such as `data/*.csv`."""
        folder, suffix = (path := Path(self.path(pattern))).parent, path.suffix
        places = (self.original(folder), Path(f"{self.copies}{folder}"))
        found = {folder / each.name for place in places for each in place.glob("[!.]*") if each.is_file()}
        return sorted(self.name(str(each)) for each in found - {self.spec} if each.suffix == suffix)

    def files_under(self, name: str) -> list[str]:
        """The path of that file, or those of all in that folder."""
        own = self.original(path := self.path(name))
        found = (
            each for each in (own, *own.rglob("*")) if each.is_file() and "__pycache__" not in each.parts
        )
        copied = (each for each in self.index.digests if inside(each, [path]))
        return sorted({*copied, *(os.path.normpath(f"{path}/{each.relative_to(own)}") for each in found)})

    def archive(self) -> bytes:
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
            for name in ("files", "index.json"):
                archive.add(self.place / name, name)
        return packed.getvalue()

    def _copied(self, path: str) -> str | None:
        digests = self.index.digests
        return path if path in digests else real if (real := os.path.realpath(path)) in digests else None

    def _here(self) -> Path:
        if self.place not in _unpacked and not self.place.exists():
            if not self.fetch:
                raise InputError(
                    f"the snapshot of {self.root} has gone from {self.place}: run the sweep again"
                )
            _unpacked[self.place] = place = self._new_place(self.place.name.rpartition("-")[2])
            atexit.register(remove, place, os.getpid())
            with tarfile.open(fileobj=io.BytesIO(self.fetch())) as archive:
                archive.extractall(place, filter="fully_trusted")  # Its links lead outside it.
        return _unpacked.get(self.place, self.place)

    def _new_place(self, token: str) -> Path:
        """An overlay refuses a layer that lies inside another."""
        options = [Path(tempfile.gettempdir()).resolve(), cache().resolve(), Path("/dev/shm")]
        parent = next((p for p in options if p.is_dir() and not p.is_relative_to(self.top)), options[0])
        host = digest(os.uname().nodename)[:6]
        for left in parent.glob(f"{_PREFIX}{host}-*"):
            if (
                not psutil.pid_exists(int(left.name.split("-")[3]))
                and time.time() - left.stat().st_mtime > 600
            ):
                shutil.rmtree(left, ignore_errors=True)
        (place := parent / f"{_PREFIX}{host}-{os.getpid()}-{token}").mkdir(0o700)
        return place

    def _copy(self, layout: Layout, stored: Mapping[str, bytes]) -> None:
        copies, digests = f"{self.place}/files", {}
        for path in stored:
            layout.folders += (
                str(p) for p in Path(path).parents if p.is_relative_to(self.root) or p == Path(path).parent
            )
        layout.folders = sorted({*layout.folders, str(self.folder)})
        for folder in layout.folders:
            Path(copies + folder).mkdir(parents=True, exist_ok=True)
        for path in dict.fromkeys([*layout.small, *stored]):
            original, copy = Path(path), Path(copies + path)
            try:
                status = None if path in stored else original.stat()
                content = original.read_bytes() if status else stored[path]
            except FileNotFoundError:
                continue
            copy.write_bytes(content)
            # Neither a job's upload nor a sweep's folder keeps a program's mode.
            copy.chmod(
                (status.st_mode & 0o777 if status else 0o644)
                | 0o100 * content.startswith((b"#!", b"\x7fELF"))
            )
            if status:
                os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
            digests[path] = hashlib.sha256(content).hexdigest()[:32]
        layout.small = []
        layout.large = sorted({*layout.large} - {*digests, *layout.folders})
        layout.links = {link: target for link, target in layout.links.items() if link not in digests}
        for link, target in layout.links.items():  # A relative one would lead elsewhere from a run's view.
            if not inside(target, [inside(link, layout.roots) or ""]):
                Path(copies + link).parent.mkdir(parents=True, exist_ok=True)
                Path(copies + link).symlink_to(target)
        (self.place / "index.json").write_text(json.dumps([vars(layout), digests]))


_STARTED_IN = Path.cwd()
_unpacked: dict[Path, Path] = {}


def state_of(path: Path, is_folder: bool = False) -> str | None:
    with suppress(OSError):
        if is_folder:
            files = (each for each in sorted(path.iterdir()) if each.is_file())
            # A job's upload gives each file a new time of change.
            return digest({each.name: (file_digest if JOB in str(path) else _stamp)(each) for each in files})
        if path.is_file():
            return file_digest(path) if path.stat().st_size <= LARGEST_HASHED else _stamp(path)
    return None


def _stamp(path: Path) -> str:
    return f"{(status := path.stat()).st_size}@{status.st_mtime_ns}"


@lru_cache(maxsize=4)
def _read_index(place: Path) -> Index:
    layout, digests = json.loads((place / "index.json").read_bytes())
    return Index(Layout(**layout), digests)


def remove(place: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(place, ignore_errors=True)
