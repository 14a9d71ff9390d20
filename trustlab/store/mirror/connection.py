"""The connection between one sweep's folder and its experiment."""

import sys
import uuid
import warnings
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import cast

from trustlab.digests import digest
from trustlab.errors import InputError, Notice
from trustlab.store import formats
from trustlab.store.files import Folder
from trustlab.store.integrity import databases
from trustlab.store.integrity.databases import MLFLOW
from trustlab.store.mirror.address import tracking_uri, without_credentials
from trustlab.store.mirror.client import Experiment, ExperimentProcess, is_served
from trustlab.store.mirror.schema import Target
from trustlab.store.mirror.sync import Sync, version
from trustlab.store.sweep import MANIFEST, Sweep

RECEIPT = ".mirror.json"
"""What the store was last known to hold. While that is all there is, MLflow isn't even imported."""


class Connection:
    """Connects when there is first something to send. For one thread."""

    def __init__(
        self, workspace: Folder, name: str, trust_receipt: bool = True, separate: bool = False
    ) -> None:
        """With `separate`, a database is written by another process, unless this one has MLflow loaded."""
        self.workspace, self.name = workspace, name
        self.sync: Sync | None = None
        self._uri = tracking_uri(workspace)
        self._trust_receipt = trust_receipt
        self.separate = separate and not is_served(self._uri) and "mlflow" not in sys.modules
        self._process: ExperimentProcess | None = None
        self._manifest: bytes | None = None
        self._sweep: Sweep | None = None
        self._written = 0

    @property
    def written(self) -> int:
        """How many runs the store has taken, over all connections."""
        return self._written + (self.sync.written if self.sync else 0)

    def steps(self, changed: Collection[str] | None, live: bool) -> Iterator[None]:
        """See `Sync.steps`. After an error, `close` this before going on."""
        sweep = self._open()
        if sweep is None:
            return
        if self.sync is None:
            holds = formats.peek(sweep.folder, RECEIPT).get("holds")
            if self._trust_receipt and holds and holds == self._holds(sweep):
                return
            self._trust_receipt = False
            # A run costs a server over three times what it costs us.
            self.sync, changed = Sync(self.experiment(), 4 if is_served(self._uri) else 1), None
        yield from self.sync.steps(sweep, changed, live)
        if changed is None and not live:
            holds = None if self.sync.interrupted else self._holds(sweep)  # Those runs must go on at once.
            sweep.write(RECEIPT, formats.peek(sweep.folder, RECEIPT) | {"holds": holds})

    def experiment(self) -> Experiment:
        """Writes no run, so it may be asked for while a driver is at work."""
        if self.sync:
            return self.sync.experiment
        if self._uri is None and self.workspace.local:
            if message := databases.set_aside(self.workspace.local / MLFLOW):
                warnings.warn(f"{message}.", Notice, stacklevel=1)
            target = Target(None, self.workspace.location, self.name)
        else:
            target = Target(
                self._uri, self.workspace.location, self.name, _origin(self.workspace / self.name)
            )
        if not self.separate:
            return Experiment(target)
        self._process = ExperimentProcess(target)
        return cast(Experiment, self._process)

    def close(self) -> None:
        if self._process:
            self._process.close()
        self._written, self.sync, self._process = self.written, None, None

    def recover(self, error: Exception) -> str | None:
        """Sets the workspace's database aside, and says so, if this error shows it to be damaged."""
        if self._uri or not self.workspace.local or not databases.is_damage(error):
            return None
        return databases.set_aside(self.workspace.local / MLFLOW, thorough=True)

    def _open(self) -> Sweep | None:
        manifest = (self.workspace / self.name).read(MANIFEST)
        if manifest != self._manifest:
            self._sweep = Sweep.open(self.workspace.location, self.name, checked=False) if manifest else None
            self._manifest = manifest
        return self._sweep

    def _holds(self, sweep: Sweep) -> str:
        store = without_credentials(self._uri) if self._uri else self.workspace.stamp(MLFLOW)
        return digest([store, sweep.folder.location, version(sweep)])


def earlier(workspace: Folder, name: str) -> int:
    """How many MLflow runs the sweep's latest spec has no use for."""
    sync = _caught_up(workspace, name)
    return len(sync.earlier()) if sync else 0


def clean(workspace: Folder, name: str) -> None:
    """Deletes those runs."""
    if sync := _caught_up(workspace, name):
        sync.clean()


def delete(workspace: Folder, name: str) -> None:
    """Removes the sweep's experiment, and none of its results. Its folder must still be there."""
    if _is_mirrored(workspace, name):
        Connection(workspace, name).experiment().remove()


def _caught_up(workspace: Folder, name: str) -> Sync | None:
    connection = Connection(workspace, name, trust_receipt=False)
    for _ in connection.steps(None, live=False) if _is_mirrored(workspace, name) else ():
        pass
    return connection.sync


def _is_mirrored(workspace: Folder, name: str) -> bool:
    if tracking_uri(workspace):
        return "origin" in formats.peek(workspace / name, RECEIPT)
    return bool(workspace.local and workspace.stamp(MLFLOW))


def _origin(folder: Folder) -> str:
    """What marks a folder's experiment in a shared store. A moved folder keeps it, and a copy doesn't."""
    receipt, place = (
        formats.peek(folder, RECEIPT),
        str(folder.local.resolve()) if folder.local else folder.location,
    )
    origin, before = receipt.get("origin"), receipt.get("place", place)
    if before != place:
        with suppress(OSError, InputError):
            other = Folder(before)
            same = folder.local and other.local and folder.local.samefile(other.local)
            origin = None if not same and formats.peek(other, RECEIPT).get("origin") == origin else origin
    origin = origin or uuid.uuid4().hex
    folder.write(RECEIPT, formats.encode({"origin": origin, "place": place}))
    return str(origin)
