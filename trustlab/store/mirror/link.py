"""The link between one sweep's folder and its experiment."""

import uuid
import warnings
from collections.abc import Collection, Iterator
from contextlib import closing
from pathlib import Path

from trustlab.digests import digest
from trustlab.errors import Notice
from trustlab.store import databases, formats
from trustlab.store.files import Folder
from trustlab.store.mirror.address import DATABASE, sqlite_url, tracking_uri, without_credentials
from trustlab.store.mirror.database import DatabaseExperiment, is_known
from trustlab.store.mirror.experiment import Experiment
from trustlab.store.mirror.server import ServerExperiment
from trustlab.store.mirror.sync import Sync, version
from trustlab.store.sweep import MANIFEST, Sweep

RECEIPT = ".mirror.json"
"""What a tracking server was last known to hold. While that is all there is, it is left in peace."""


class Link:
    """Connects when there is first something to send. For one thread."""

    def __init__(self, workspace: Folder, name: str, trust_receipt: bool = True) -> None:
        self.workspace, self.name = workspace, name
        self.sync: Sync | None = None
        self._uri = tracking_uri(workspace)
        self._trust_receipt = trust_receipt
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
            if self._uri and self._trust_receipt and self._receipt(sweep).get("holds") == self._holds(sweep):
                return
            self._trust_receipt = False
            self.sync, changed = Sync(self._experiment(sweep)), None
        yield from self.sync.steps(sweep, changed, live)
        if self._uri and changed is None and not live:
            sweep.write(RECEIPT, self._receipt(sweep) | {"holds": self._holds(sweep)})

    def experiment_id(self) -> str:
        """Writes no run, so it may be asked while a driver is at work."""
        if self.sync:
            return self.sync.experiment.id
        with closing(
            self._experiment(Sweep.open(self.workspace.location, self.name, checked=False))
        ) as experiment:
            return experiment.id

    def close(self) -> None:
        if self.sync:
            self.sync.experiment.close()
        self._written, self.sync = self.written, None

    def recover(self, error: Exception) -> str | None:
        """Sets the workspace's database aside, and says so, if this error shows it to be damaged."""
        if self._uri or not self.workspace.local or not databases.is_damage(error):
            return None
        return databases.set_aside(self.workspace.local / DATABASE, thorough=True)

    def _open(self) -> Sweep | None:
        manifest = (self.workspace / self.name).read(MANIFEST)
        if manifest != self._manifest:
            self._sweep = Sweep.open(self.workspace.location, self.name, checked=False) if manifest else None
            self._manifest = manifest
        return self._sweep

    def _experiment(self, sweep: Sweep) -> Experiment:
        if self._uri is None:
            assert self.workspace.local
            if message := databases.set_aside(self.workspace.local / DATABASE):
                warnings.warn(f"{message}.", Notice, stacklevel=1)
            return _own_experiment(self.workspace.local, self.name)
        origin = self._receipt(sweep).get("origin") or uuid.uuid4().hex
        sweep.write(RECEIPT, {"origin": origin})
        return ServerExperiment(self._uri, sweep.folder, self.name, origin)

    def _receipt(self, sweep: Sweep) -> dict[str, str]:
        return sweep.read(RECEIPT) or {}

    def _holds(self, sweep: Sweep) -> str:
        return digest([without_credentials(self._uri or ""), self.name, version(sweep)])


def delete(workspace: Folder, name: str) -> None:
    """Removes the sweep's experiment, and none of its files. Its folder must still be there."""
    uri, folder = tracking_uri(workspace), workspace / name
    if uri and (receipt := folder.read(RECEIPT)):
        experiment: Experiment = ServerExperiment(
            uri, folder, name, formats.decode(receipt, RECEIPT)["origin"]
        )
    elif not uri and workspace.local and workspace.stamp(DATABASE):
        databases.set_aside(workspace.local / DATABASE)
        experiment = _own_experiment(workspace.local, name)
    else:
        return
    with closing(experiment):
        experiment.remove()


def _own_experiment(workspace: Path, name: str) -> Experiment:
    if is_known(workspace):
        return DatabaseExperiment(workspace, name)
    return ServerExperiment(sqlite_url(workspace / DATABASE), Folder(workspace / name), name, "workspace")
