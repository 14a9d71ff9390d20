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
from trustlab.store.inventory import INVENTORY, OUTPUTS, Inventory
from trustlab.store.runs import FILES, RECORD, Runs

RUN = re.compile(r"[0-9a-f]{16}")
SET_ASIDE = ("damaged", "outdated")

_MARKS = {".driver", ".driver.lock", ".report-of", ".mirror.json"}
"""A driver makes one of these before anything else."""
_DOCUMENTS = {
    "sweep.json": rb'\{\s*"format": \d+,\s+"name": .*"arms": \[',
    INVENTORY: rb'\{\s*"format": \d+,\s+"files": \{',
}
_BESIDE_RUNS = re.compile(
    rf"{OUTPUTS.pattern}|(status|videos)\.json|\.(inventory\.json|report-of|rayignore|seen|driver(\.lock)?)"
    r"|mlflow/.*|\.(mirror|optuna-of)[^/]*|(.*/)?\.[0-9a-f]{32}\.part",
    re.DOTALL,
)
_IN_RUN = re.compile(
    rf"(record|curves)\.json|checkpoint\.npz|log\.txt|MLmodel|(code|{FILES})/.*|\.[0-9a-f]{{32}}\.part",
    re.DOTALL,
)


def is_sweep(folder: Folder) -> bool:
    """Whether a driver made this folder, however damaged it is or early that driver was killed."""
    names = folder.names()
    if _MARKS.intersection(names):
        return True
    for name in _DOCUMENTS.keys() & names:
        with suppress(OSError):
            if re.match(_DOCUMENTS[name], folder.read(name) or b"", re.DOTALL):
                return True
    runs = filter(RUN.fullmatch, (folder / "runs").names() if "runs" in names else ())
    return any((folder.read(f"runs/{run}/{RECORD}") or b"").startswith(b'{"format": ') for run in runs)


def refuse_others(folder: Folder) -> None:
    """Raises InputError unless a sweep may be kept in this folder."""
    if folder.local and folder.local.is_symlink() and not folder.local.exists():
        raise InputError(f"{folder} is a link to nothing: mend it, or choose another name or workspace")
    if (names := folder.names()) and not is_sweep(folder):
        raise InputError(
            f"{folder} holds files that trustlab didn't make, such as {names[0]}, so it is left alone: "
            "choose another name (--set name=NAME) or another --workspace"
        )


class Belongings:
    """The files in a sweep's folder, with their sizes, and which of them are the user's."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._runs = folder, Runs(folder)
        self._inventory = Inventory.read(folder) or Inventory()
        self._figures = self._index("report.json").get("files", {})
        self._videos = {video["file"] for video in self._index("videos.json").get("videos", ())}
        self.ours: dict[str, int] = {}
        self.theirs: list[str] = []
        for name, (size, _) in sorted(folder.changes().items()):
            if self._made(name):
                self.ours[name] = size
            else:
                self.theirs.append(name)
        self._shared = {str(parent) for name in self.theirs for parent in Path(name).parents}

    def remove(self, inside: str = ".") -> None:
        """Removes our files from that folder of the sweep's, and the folders that this leaves empty."""
        folder = self._folder if inside == "." else self._folder / inside
        if inside in self.theirs:  # A link, or a file by a folder's name.
            return
        if inside not in self._shared:
            folder.remove_all()
            return
        names = [name for name in self.ours if inside == "." or name.startswith(f"{inside}/")]
        for name in sorted(names, key="sweep.json".__eq__):
            self._folder.remove(name)
        for path, _, _ in os.walk(folder.local, topdown=False) if folder.local else ():
            with suppress(OSError):
                Path(path).rmdir()

    def _made(self, name: str) -> bool:
        if aside := re.match(rf"({'|'.join(SET_ASIDE)})/(\d{{1,9}}/)?(runs/)?({RUN.pattern}[^/]*/)?", name):
            rest = name[aside.end() :]
            known = _IN_RUN if aside[4] else _BESIDE_RUNS
            return bool(known.fullmatch(rest) or rest.startswith(("figures/", "tables/")))
        top, *rest_of = name.split("/", 2)
        if top == "runs" and len(rest_of) == 2 and RUN.fullmatch(rest_of[0]):
            return bool(_IN_RUN.fullmatch(rest_of[1])) and not self._added_later(*rest_of)
        if name in self._figures:  # One that was edited is the user's work.
            content = self._folder.read(name) or b""
            return hashlib.sha256(content).hexdigest().startswith(self._figures[name]["digest"])
        return name in self._videos or bool(_BESIDE_RUNS.fullmatch(name))

    def _added_later(self, run: str, name: str) -> bool:
        """Whether it came into a run's `files` after that run had last trained."""
        held = self._inventory.runs.get(run)
        if not held or name in held.sizes or not name.startswith(f"{FILES}/") or "__pycache__/" in name:
            return False
        record = self._runs.record(run, quiet=True)
        return record is None or held.trained_as_far(record)

    def _index(self, name: str) -> dict[str, Any]:
        for content in (self._folder.read(name), self._inventory.spares.get(name)):
            with suppress(ValueError):
                return formats.decode(content or b"", name)
        return {}
