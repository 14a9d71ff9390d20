"""A view of the project that any system can give: copies of its small files, and links to the rest."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from trustlab.project.layout import inside
from trustlab.project.snapshot import JOB, Project

BORROWED = ".borrowed.json"
"""In a run's folder, this gives `[size, time of change in ns]` by name for files that are only copies of the
user's, and null for links and folders. While they are unchanged, they are none of the run's own."""
MAX_SIBLINGS = 200
_DRAFT = ".copy.part"
_JOB_FOLDER = re.compile(f"/{JOB}[^/]*")

Stamps = dict[str, list[int] | None]


def place(view: Path, path: str | Path, top: Path) -> str:
    """Where a file lies in a view of the folder `top`.

    A job's folder has another name each time, and what a run wrote must be found again.
    """
    return f"{view}{_JOB_FOLDER.sub('/project', str(path).removeprefix(str(top).rstrip('/')))}".rstrip("/")


def siblings(project: Project) -> Iterator[str]:
    """What lies beside the project, as far as `..` reaches."""
    layout = project.index.layout
    for parent in (each for each in project.root.parents if each.is_relative_to(project.top)):
        with suppress(OSError):
            paths = [
                str(each) for each in parent.iterdir() if each.name[0] != "." and parent != parent.parent
            ]
            for path in paths if len(paths) <= MAX_SIBLINGS else ():
                if not any(inside(each, [path]) for each in (*layout.roots, str(project.copies))):
                    yield path


class Copies:
    """Fills the folder `view`, in `folder`, but for what a run has written there."""

    def __init__(self, project: Project, folder: Path, view: Path, top: Path | None = None) -> None:
        self._project, self._folder, self._view, self._top = project, folder, view, top or project.top
        self.stamps: Stamps = {}
        self.linked: list[str] = []
        """The user's own files and folders that can be reached from it, and so must be kept from harm."""
        with suppress(FileNotFoundError, ValueError):  # Left by an attempt that was killed.
            self.stamps = json.loads((folder / BORROWED).read_bytes())

    def fill(self, shared: Sequence[str] = (), may_link: bool = True) -> None:
        project, top, copies = self._project, [str(self._top)], str(self._project.copies)
        layout, digests = project.index.layout, project.index.digests

        def wanted(paths: Iterable[str]) -> dict[str, str]:
            mine = (path for path in paths if inside(path, top) and not inside(path, shared))
            return {path: target for path in mine if not os.path.lexists(target := self._place(path))}

        folders, files, copied = wanted(layout.folders), wanted(digests), set(layout.folders)
        links = {link: to for link, to in layout.links.items() if os.path.dirname(link) in copied}
        near = {link: to for link, to in links.items() if inside(to, top) and inside(to, layout.roots)}
        outer = [*layout.large, *layout.private, *siblings(project), *links.keys() - near.keys()]
        self.linked = [os.path.realpath(project.original(path)) for path in outer]
        reached = wanted([*outer * may_link, *layout.tools])
        destinations = {target: str(project.original(path)) for path, target in reached.items()}
        destinations |= {target: self._place(near[link]) for link, target in wanted(near).items()}
        destinations |= {self._place(path): path for path in shared if inside(path, top)}
        # The list comes first and each copy appears whole, so after a kill none passes for the run's own.
        self.stamps = {self._name(target): None for target in (*folders.values(), *destinations)}
        self.stamps |= {self._name(target): _stamp(copies + path) for path, target in files.items()}
        (self._folder / BORROWED).write_text(json.dumps(self.stamps))
        for target in (self._place(project.folder), *folders.values()):
            os.makedirs(target, exist_ok=True)
        for path, target in files.items():
            os.rename(shutil.copy2(copies + path, f"{self._folder}/{_DRAFT}"), target)
        for target, destination in destinations.items():
            with suppress(FileExistsError):
                os.makedirs(os.path.dirname(target), exist_ok=True)
                os.symlink(destination, target)

    def clear(self) -> None:
        """Leaves only what the run wrote."""
        for name in sorted(self.stamps, reverse=True):
            path, stamp = f"{self._folder}/{name}", self.stamps[name]
            with suppress(OSError):  # It is gone, or is a folder that the run wrote in.
                if os.path.islink(path) or (stamp and _stamp(path) == stamp):
                    os.unlink(path)
                elif not stamp:
                    os.rmdir(path)
        self.stamps = {}
        for name in (_DRAFT, BORROWED):
            (self._folder / name).unlink(missing_ok=True)

    def _place(self, path: str | Path) -> str:
        return place(self._view, path, self._top)

    def _name(self, path: str) -> str:
        return path.removeprefix(f"{self._folder}/")


def _stamp(path: str) -> list[int]:
    return [(status := os.stat(path)).st_size, status.st_mtime_ns]
