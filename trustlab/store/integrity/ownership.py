"""Which folders and files trustlab made. It changes and removes no others."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from trustlab.errors import InputError
from trustlab.store import formats
from trustlab.store.files import Folder
from trustlab.store.integrity.inventory import INVENTORY, OUTPUTS, FileList, Inventory
from trustlab.store.run.records import FILES, RECORD, Runs
from trustlab.wording import suggestion

RUN = re.compile(r"[0-9a-f]{16}")
SET_ASIDE = ("damaged", "outdated")
ADDED = ".added.json"
"""In a run that has been set aside: the files that the user had put among its own."""

_RUN_FOLDER = re.compile(rf"(runs|damaged/\d+/runs|outdated)/({RUN.pattern})(-[0-9a-f]{{8}})?/")
_MARKERS = {".driver", ".driver.lock", ".report-of", ".mirror.json"}
"""A driver makes one of these before anything else."""
_DOCUMENTS = {
    "sweep.json": rb'\{\s*"format": \d+,\s+"name": .*"arms": \[',
    INVENTORY: rb'\{\s*"format": \d+,\s+"files": \{',
}
_BESIDE_RUNS = re.compile(
    rf"{OUTPUTS.pattern}|(status|videos)\.json|\.(inventory\.json|report-of|rayignore|seen|driver(\.lock)?)"
    r"|driver\.log|mlflow/.*|\.(mirror|optuna-of|overview|request-)[^/]*|(.*/)?\.[0-9a-f]{32}\.part",
    re.DOTALL,
)
_IN_RUN = re.compile(
    rf"(record|curves|\.added)\.json|checkpoint\.npz|log\.txt|MLmodel|(code|{FILES})/.*|\.[0-9a-f]{{32}}\.part",
    re.DOTALL,
)


def is_sweep(folder: Folder) -> bool:
    """Whether a driver made this folder, however damaged it is or early that driver was killed."""
    names = folder.names()
    if _MARKERS.intersection(names):
        return True
    for name in _DOCUMENTS.keys() & names:
        with suppress(OSError):
            if re.match(_DOCUMENTS[name], folder.read(name) or b"", re.DOTALL):
                return True
    runs = filter(RUN.fullmatch, (folder / "runs").names() if "runs" in names else ())
    return any((folder.read(f"runs/{run}/{RECORD}") or b"").startswith(b'{"format": ') for run in runs)


def sweep_names(workspace: Folder) -> list[str]:
    return [
        name
        for name in workspace.names()
        if _DOCUMENTS.keys() & (workspace / name).names() and is_sweep(workspace / name)
    ]


def require_sweep(workspace: Folder, name: str) -> None:
    if name not in workspace.names() or not is_sweep(workspace / name):
        raise InputError(f'{workspace} has no sweep "{name}"{suggestion(name, sweep_names(workspace))}')


def require_own_folder(folder: Folder) -> None:
    """Raises InputError unless a sweep may be kept in this folder."""
    if folder.local and folder.local.is_symlink() and not folder.local.exists():
        raise InputError(f"{folder} is a link to nothing: mend it, or choose another name or workspace")
    if (names := folder.names()) and not is_sweep(folder):
        raise InputError(
            f"{folder} holds files that trustlab didn't make, such as {names[0]}, so it is left alone: "
            "choose another name (--set name=NAME) or another --workspace"
        )


def note_additions(folder: Folder, run: str, inventory: Inventory) -> None:
    """Before a run is set aside, after which the inventory no longer tells which of its files it wrote."""
    own, held, runs = folder / f"runs/{run}", inventory.runs.get(run), Runs(folder)
    if added := [name for name in own.changes() if _added_later(runs, run, held, name)]:
        added += formats.peek(own, ADDED).get("files", ())
        own.write(ADDED, formats.encode({"files": sorted({*added})}))


def _added_later(runs: Runs, run: str, held: FileList | None, name: str) -> bool:
    """Whether it came into a run's `files` after that run had last trained."""
    if not held or name in held.sizes or not name.startswith(f"{FILES}/") or "__pycache__/" in name:
        return False
    record = runs.record(run, quiet=True)
    return record is None or held.trained_as_far(record)


class SweepFiles:
    """The files in a sweep's folder, with their sizes, and which of them are the user's."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._runs = folder, Runs(folder)
        self._inventory = Inventory.read(folder) or Inventory()
        self._figures = self._index("report.json").get("files", {})
        self._videos = {video["file"] for video in self._index("videos.json").get("videos", ())}
        self.ours: dict[str, int] = {}
        self.theirs: list[str] = []
        files = folder.changes()
        self._added = {
            note: {note.removesuffix(ADDED) + name for name in self._index(note).get("files", ())}
            & files.keys()
            for note in files
            if (run := _RUN_FOLDER.match(note)) and note == run[0] + ADDED
        }
        """By each note of a run's additions, those that are still there."""
        for name, (size, _) in sorted(files.items()):
            if self._made(name):
                self.ours[name] = size
            else:
                self.theirs.append(name)
        self._shared = {str(parent) for name in self.theirs for parent in Path(name).parents}

    def is_needed(self, name: str) -> bool:
        """Whether it is what tells that another file is the user's."""
        return bool(self._added.get(name))

    def remove(self, inside: str = ".") -> None:
        """Removes our files from that folder of the sweep's, and the folders that this leaves empty."""
        folder = self._folder if inside == "." else self._folder / inside
        if inside in self.theirs:  # A link, or a file by a folder's name.
            return
        if inside not in self._shared:
            folder.remove_all()
            return
        names = [
            n for n in self.ours if inside == "." or (n.startswith(f"{inside}/") and not self.is_needed(n))
        ]
        for name in sorted(names, key="sweep.json".__eq__):
            self._folder.remove(name)
        for path, _, _ in os.walk(folder.local, topdown=False) if folder.local else ():
            with suppress(OSError):
                Path(path).rmdir()

    def _made(self, name: str) -> bool:
        if run := _RUN_FOLDER.match(name):
            inside = name[run.end() :]
            held = self._inventory.runs.get(run[2]) if run[1] == "runs" else None
            if not _IN_RUN.fullmatch(inside) or name in self._added.get(run[0] + ADDED, ()):
                return False
            return not _added_later(self._runs, run[2], held, inside)
        if aside := re.match(r"damaged/\d+/", name):
            inside = name[aside.end() :]
            return bool(_BESIDE_RUNS.fullmatch(inside) or inside.startswith(("figures/", "tables/")))
        if name in self._figures:  # One that was edited is the user's work.
            content = self._folder.read(name) or b""
            return hashlib.sha256(content).hexdigest().startswith(self._figures[name]["digest"])
        return name in self._videos or bool(_BESIDE_RUNS.fullmatch(name))

    def _index(self, name: str) -> dict[str, Any]:
        for content in (self._folder.read(name), self._inventory.spares.get(name)):
            with suppress(ValueError):
                return formats.decode(content or b"", name)
        return {}
