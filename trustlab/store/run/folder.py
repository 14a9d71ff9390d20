"""The folder that a run writes in. It must be on a disk, so for a workspace on S3 a copy is kept in step."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

from trustlab.digests import digest
from trustlab.places import cache
from trustlab.project.copies import BORROWED
from trustlab.store.files import Folder
from trustlab.store.userfiles.secrets import masked


def own_files(folder: Folder) -> dict[str, tuple[int, int]]:
    """The files that a run wrote in its folder, with their stamps."""
    borrowed = {}
    with suppress(ValueError):
        borrowed = json.loads(folder.read(BORROWED) or b"")
    return {
        name: stamp
        for name, stamp in folder.files().items()
        if name != BORROWED and borrowed.get(name) != list(stamp)
    }


class RunFolder:
    def __init__(self, stored: Folder) -> None:
        self._stored = stored
        self.path: Path = stored.local or cache() / "runs" / digest(stored.location)
        self._copy, self._sent = Folder(self.path), dict[str, tuple[int, int]]()
        if not stored.local:
            shutil.rmtree(self.path, ignore_errors=True)
            for name in stored.files():
                self._copy.write(name, stored.read(name) or b"")
            self._sent = self._copy.files()

    def send(self) -> None:
        """Stores what is new or changed. Called before a checkpoint is, which may rely on it."""
        for name, stamp in () if self._stored.local else own_files(self._copy).items():
            if self._sent.get(name) != stamp and (content := self._copy.read(name)) is not None:
                self._stored.write(name, masked(name, content))
                self._sent[name] = stamp

    def prune(self) -> None:
        """Removes what the run has deleted. Called after a checkpoint, as the one before may rely on it."""
        for name in self._sent and self._sent.keys() - self._copy.files().keys():
            self._stored.remove(name)
            del self._sent[name]

    def close(self) -> None:
        self.send()
        self.prune()
        if not self._stored.local:
            self._sent = {}
            shutil.rmtree(self.path, ignore_errors=True)
        with suppress(OSError):
            self.path.rmdir()  # If it is empty.
