"""What is stored for each run: its record, curves, checkpoint and log, and the files that it wrote."""

import re
import warnings
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from trustlab.errors import InputError, Notice
from trustlab.plugin.state import Curves, Metrics, Snapshot
from trustlab.store import formats
from trustlab.store.files import Folder

CHECKPOINT = "checkpoint.npz"
CURVES = "curves.json"
RECORD = "record.json"
LOG = "log.txt"
FILES = "files"
REMEDY = "run the sweep again, which makes it whole"
MAX_LOG_BYTES = 1_000_000
Outcome = Literal["pending", "training", "done", "diverged", "failed"]

_DROPPED = re.compile(rb"\[The first (\d+) bytes are not kept.\]\n")


@dataclass
class Record:
    """All that is known of a run but for its arrays and curves. Written after those, so never ahead."""

    seed: int
    settings: dict[str, Any]
    started: float
    """When its first attempt began, in seconds since 1970. `updated` is when it was last written."""
    updated: float = 0.0
    steps: int = 0
    target: int = 0
    """The steps that its checkpoint was being trained towards."""
    tests: dict[str, Metrics] = field(default_factory=dict)
    """The metrics of each evaluation so far, by `Arm.result_key`."""
    diverged: bool = False
    error: str | None = None
    """The traceback, if its last attempt raised."""
    attempts: int = 0
    host: str = ""
    update: str | None = None
    """The path that trained it, for the agents that have two."""
    provenance: dict[str, str] = field(default_factory=dict)
    """Versions, CPU and git commit at its first attempt."""
    cpu_seconds: float = 0.0
    """Its share of its packs' training and evaluation."""
    notes: list[str] = field(default_factory=list)
    reported_steps: int | None = None
    """The steps that a script says it has taken. Its `steps` are only its progress towards `train.steps`."""
    origins: dict[str, list[str]] = field(default_factory=dict)
    """As in its latest snapshot."""
    deleted: list[str] = field(default_factory=list)
    """The files that it wrote and that have since been deleted, so that no run can go on from it."""
    reads: dict[str, str] = field(default_factory=dict)
    """The digest of each of the user's files that it has read. A name with a last slash is a folder."""

    @property
    def ended(self) -> bool:
        """Whether its checkpoint is its last, which no worker will write again."""
        return self.diverged or (bool(self.tests) and self.steps >= self.settings["train"]["steps"])

    @property
    def files(self) -> dict[str, str]:
        """Its `reads`, which format 1 had among the sources in its settings."""
        sources = self.settings.get("sources", {}).items()
        return {name.removeprefix("code/"): content for name, content in sources if "/" in name} | self.reads


def outcome(record: Record | None, key: str) -> Outcome:
    """How far a run is towards the result with that `key`. `training` includes runs that were interrupted."""
    if record is None:
        return "pending"
    if key in record.tests:
        return "done"
    return "diverged" if record.diverged else "failed" if record.error else "training"


class Log(NamedTuple):
    """What a run printed, over all its attempts. Only the end of a long log is kept."""

    dropped: int = 0
    text: bytes = b""

    @classmethod
    def decode(cls, content: bytes) -> "Log":
        found = _DROPPED.match(content)
        return cls(int(found[1]), content[found.end() :]) if found else cls(0, content)

    def encode(self) -> bytes:
        return b"[The first %d bytes are not kept.]\n" % self.dropped * bool(self.dropped) + self.text

    @property
    def length(self) -> int:
        return self.dropped + len(self.text)

    def since(self, length: int) -> "Log":
        """What came after the first `length` bytes."""
        return Log(max(self.dropped - length, 0), self.text[max(length - self.dropped, 0) :])

    def plus(self, more: "Log") -> "Log":
        text = (more.text if more.dropped else self.text + more.text)[-MAX_LOG_BYTES:]
        return Log(self.length + more.length - len(text), text)

    def last_lines(self, count: int) -> list[str]:
        """As a terminal would leave them: a progress bar in its last state."""
        lines = self.text[-100_000:].decode(errors="replace").replace("\r\n", "\n").rstrip().split("\n")
        return [line.rpartition("\r")[2] for line in lines[-count:]] if lines != [""] else []


class Runs:
    """The `runs` folder of a sweep, by run id. Workers write here, and need nothing else."""

    def __init__(self, sweep: Folder, name: str = "runs") -> None:
        self.folder = sweep / name

    def record(self, run: str, quiet: bool = False) -> Record | None:
        """None for a damaged one as for a missing one: the next `run` rebuilds it either way."""
        document = self._document(f"{run}/{RECORD}")
        if document is None and not quiet:
            message = f"{self.folder}/{run}/{RECORD} is damaged, so that run is left out: {REMEDY}."
            warnings.warn(message, Notice, stacklevel=1)
        return Record(**document) if document else None

    def curves(self, run: str) -> Curves:
        """Up to its failure, or else its last checkpoint. Raises DamagedCheckpoint if that is damaged too."""
        if (curves := self.stored_curves(run)) is not None:
            return curves
        if not ((record := self.record(run)) and record.steps):
            return {}
        snapshot = self.snapshot(run)
        effect = "its checkpoint stands in" if snapshot else "its curves are left out"
        warnings.warn(
            f"{self.folder}/{run}/{CURVES} can't be read, so {effect}: {REMEDY}.", Notice, stacklevel=1
        )
        return snapshot.curves if snapshot else {}

    def stored_curves(self, run: str) -> Curves | None:
        """None if their own file is missing or damaged."""
        curves = (self._document(f"{run}/{CURVES}") or {}).get("curves")
        return curves and {name: [(step, value) for step, value in points] for name, points in curves.items()}

    def snapshot(self, run: str) -> Snapshot | None:
        """Raises DamagedCheckpoint."""
        from trustlab.store.run import checkpoint

        name = f"{run}/{CHECKPOINT}"
        content = self.folder.read(name)
        try:
            return None if content is None else checkpoint.decode(content, f"{self.folder}/{name}")
        except checkpoint.DamagedCheckpoint:
            self.folder.mark_changed(name)
            raise

    def save(self, run: str, record: Record, snapshot: Snapshot | None = None) -> None:
        from trustlab.store.run import checkpoint

        if snapshot is not None:
            self.folder.write(f"{run}/{CHECKPOINT}", checkpoint.encode(snapshot))
            self.save_curves(run, snapshot.curves)
        self.folder.write(f"{run}/{RECORD}", formats.encode(vars(record)))

    def save_curves(self, run: str, curves: Curves) -> None:
        plain = {name: [(int(s), float(v)) for s, v in points] for name, points in curves.items()}
        self.folder.write(f"{run}/{CURVES}", formats.encode({"curves": plain}))

    def log(self, run: str) -> Log:
        return Log.decode(self.folder.read(f"{run}/{LOG}") or b"")

    def add_to_log(self, run: str, more: Log) -> None:
        self.folder.write(f"{run}/{LOG}", self.log(run).plus(more).encode())

    def own_folder(self, run: str) -> Folder:
        return self.folder / f"{run}/{FILES}"

    def copy(self, run: str, source: "Runs") -> None:
        for name in sorted((source.folder / run).files(), key=RECORD.__eq__):
            if (content := source.folder.read(f"{run}/{name}")) is not None:
                self.folder.write(f"{run}/{name}", content)

    def _document(self, name: str, again: bool = True) -> dict[str, Any] | None:
        """Empty for a missing file, and None for a damaged one."""
        if (content := self.folder.read(name)) is None:
            return {}
        try:
            return formats.decode(content, f"{self.folder}/{name}")
        except InputError:
            raise
        except ValueError:
            # S3 is asked for the size first, and a worker may write next.
            if again and not self.folder.local:
                return self._document(name, again=False)
            self.folder.mark_changed(name)
            return None
