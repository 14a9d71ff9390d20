"""What a sweep's folder held when its driver last left it, so that a broken copy or a changed byte shows.

A file that is now shorter, gone or different has been damaged, unless its run has been worked on since.
Files are read for their checksums only where the file system says that something has changed.
"""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from trustlab.store import formats
from trustlab.store.files import Folder
from trustlab.store.run.records import FILES, LOG, REMEDY, Record, Runs

INVENTORY = ".inventory.json"
BACKED_UP = ("sweep.json", "proposals.json", "until.json", "report.json", ".mirror.json")
"""Small documents that nothing else could rebuild."""
OUTPUTS = re.compile(
    r"results\.csv|report\.(html|json)|(sweep|study|proposals|until)\.json|winner\.yaml|sources/[0-9a-f]+"
)
"""The files beside `runs` that trustlab writes, with those that `report.json` lists."""
MAX_FILES_NAMED = 5
QUICK_CHECK_BYTES = 16 * 2**20
"""Of a larger file that a run wrote, only `run` compares the checksum."""

_TEMPORARY = re.compile(r"(^|/)(\.\w+\.part$|__pycache__/)")
_MAY_GROW = (f"{FILES}/", LOG, "figures/", "tables/")
"""What is longer here is taken for the user's edit, and stays."""

Sizes = dict[str, int]


class FileList(NamedTuple):
    """The files of one run, or those beside the runs. Format 1 knew only their sizes."""

    updated: float = 0.0
    """When the run's record was written."""
    sizes: Sizes = {}  # noqa: RUF012  Only ever read.
    steps: int = 0
    changed: int = 0
    """The sum of the times at which they last changed."""
    checksums: dict[str, int] = {}  # noqa: RUF012

    def trained_as_far(self, record: Record) -> bool:
        """Whether the run has since been tested at most, and so has written no files."""
        since = record.started > self.updated or record.steps != self.steps
        return record.updated == self.updated or (bool(record.tests) and not since)


@dataclass
class Inventory:
    files: Sizes = field(default_factory=dict)
    runs: dict[str, FileList] = field(default_factory=dict)
    spares: dict[str, str] = field(default_factory=dict)
    """The text of each document in BACKED_UP."""
    databases: list[str] = field(default_factory=list)
    """Those of the workspace that mirrored the sweep."""
    changed: int = 0
    checksums: dict[str, int] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Folder) -> "Inventory | None":
        """None if it is missing or damaged."""
        if document := formats.read(folder, INVENTORY):
            with suppress(TypeError):
                found = cls(**document)
                found.runs = {run: FileList(*entry) for run, entry in found.runs.items()}
                return found
        return None

    def write(self, folder: Folder) -> None:
        if (content := formats.encode(vars(self)).encode()) != folder.read(INVENTORY):
            folder.write(INVENTORY, content)

    @property
    def sources(self) -> Sizes:
        """Of its `files`, the copies of the user's. They are never written again, so what they were holds."""
        return {name: size for name, size in self.files.items() if name.startswith("sources/")}

    @property
    def outputs(self) -> FileList:
        return FileList(sizes=self.files, changed=self.changed, checksums=self.checksums)


class Contents:
    """What a sweep's folder holds now. The files beside the runs are those of the run ""."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.runs: dict[str, Sizes] = defaultdict(dict)
        self.changed: dict[str, int] = defaultdict(int)
        figures = formats.peek(folder, "report.json").get("files", {})
        self.others: Sizes = {}
        for name, (size, changed) in folder.changes().items():
            top, *rest = name.split("/", 2)
            if top == "runs" and len(rest) == 2:
                run, inside = rest
                if not ((".part" in inside or "__" in inside) and _TEMPORARY.search(inside)):
                    self.runs[run][inside] = size
                    self.changed[run] += changed
            elif name in figures or OUTPUTS.fullmatch(name):
                self.runs[""][name] = size
                self.changed[""] += changed
            else:
                self.others[name] = size

    def losses(self, held: FileList, run: str = "", quick: bool = False) -> dict[str, str]:
        """What is wrong with each file that isn't as it was."""
        has, lost = self.runs[run] if run else self.others | self.runs[""], {}
        if self.changed[run] == held.changed and self.runs[run] == held.sizes:
            return {}
        for name, size in held.sizes.items():
            edited = has.get(name, 0) > size and name.startswith(_MAY_GROW)
            skipped = edited or (quick and size > QUICK_CHECK_BYTES and name.startswith(f"{FILES}/"))
            if has.get(name, -1) < size:
                lost[name] = "missing" if name not in has else "cut short" if has[name] else "empty"
            elif name in held.checksums and not skipped and self._differs(run, name, held.checksums[name]):
                lost[name] = "altered"
        return lost

    def listing(self, run: str, record: Record | None = None, before: FileList | None = None) -> FileList:
        """What was lost of an untouched run stays lost, and what others added to its files stays theirs."""
        sizes, changed, lost = dict(self.runs[run]), self.changed[run], {}
        if before and record and before.updated == record.updated:
            if before.changed == changed:
                return before
            lost = self.losses(before, run)
        if before and record and before.trained_as_far(record):
            sizes = {
                name: n for name, n in sizes.items() if name in before.sizes or not name.startswith(FILES)
            }
        # On S3 that would download every run. An object can't change there, and a record checks itself.
        summed = sizes.keys() - lost.keys() if self._folder.local or not run else ()
        checksums = {name: self._checksum(run, name) for name in sorted(summed)}
        if before and lost:
            sizes, changed = sizes | {name: before.sizes[name] for name in lost}, 0
            checksums |= {name: before.checksums[name] for name in lost.keys() & before.checksums.keys()}
        when, steps = (record.updated, record.steps) if record else (0.0, 0)
        return FileList(when, dict(sorted(sizes.items())), steps, changed, checksums)

    def _checksum(self, run: str, name: str) -> int:
        path, checksum = f"runs/{run}/{name}" if run else name, 0
        if not self._folder.local:
            return zlib.crc32(self._folder.read(path) or b"")
        if (file := self._folder.local / path).is_file() and not file.is_symlink():
            with suppress(OSError), file.open("rb") as opened:
                while chunk := opened.read(2**20):
                    checksum = zlib.crc32(chunk, checksum)
        return checksum

    def _differs(self, run: str, name: str, checksum: int) -> bool:
        """Not if it is one of our documents and whole by its own checksum: it has then been written since."""
        if self._checksum(run, name) == checksum:
            return False
        is_document = name.endswith(".json") and "/" not in name
        return not (is_document and formats.peek(self._folder, f"runs/{run}/{name}" if run else name))


def take(folder: Folder, records: Mapping[str, Record], databases: Iterable[str]) -> None:
    """Of these runs, and of the files beside the runs."""
    before, now = Inventory.read(folder) or Inventory(), Contents(folder)
    runs = {run: held for run, held in before.runs.items() if run in now.runs}
    runs |= {run: now.listing(run, record, before.runs.get(run)) for run, record in records.items()}
    spares = dict(before.spares)
    for name in BACKED_UP:
        with suppress(ValueError):
            formats.decode(content := folder.read(name) or b"", name)
            spares[name] = content.decode()
    sources = before.sources
    known = {name: each for name, each in before.checksums.items() if name in sources}
    lost = now.losses(before.outputs._replace(sizes=sources)) if now.changed[""] != before.changed else {}
    now.runs[""] = {name: size for name, size in now.runs[""].items() if name not in known}
    outputs = now.listing("")
    Inventory(
        dict(sorted((outputs.sizes | sources).items())),
        dict(sorted(runs.items())),
        spares,
        list(databases),
        0 if lost else outputs.changed,
        dict(sorted((outputs.checksums | known).items())),
    ).write(folder)


def release_outputs(folder: Folder) -> None:
    """They are about to be written again, and a kill may come before the next inventory."""
    if inventory := Inventory.read(folder):
        inventory.files = inventory.sources
        inventory.write(folder)


def damage(folder: Folder, runs: Iterable[str]) -> list[str]:
    """A sentence for each damaged file of the sweep and of these runs."""
    if not (before := Inventory.read(folder)):
        return [f"{folder}/{INVENTORY} is damaged"] * (folder.stamp(INVENTORY) is not None)
    now, stored = Contents(folder), Runs(folder)
    found = now.losses(before.outputs)
    for run in filter(before.runs.__contains__, dict.fromkeys(runs)):
        lost = now.losses(held := before.runs[run], run, quick=True)
        if lost and ((record := stored.record(run, quiet=True)) is None or record.updated == held.updated):
            deleted = deleted_files(lost, record)
            found |= {f"runs/{run}/{name}": how for name, how in lost.items() if name not in deleted}
    return [f"{folder}/{name} is {how}" for name, how in found.items()]


def warning(damage: list[str]) -> str:
    more = f", and {len(damage) - MAX_FILES_NAMED:,} more files are damaged" * (len(damage) > MAX_FILES_NAMED)
    return f"{', '.join(damage[:MAX_FILES_NAMED])}{more}: {REMEDY}."


def deleted_files(lost: Mapping[str, str], record: Record | None) -> list[str]:
    """Those gone from the `files` of a run that has ended. People delete them, and its scores need none."""
    if not (record and record.ended):
        return []
    return [name for name, how in lost.items() if how == "missing" and name.startswith(f"{FILES}/")]
