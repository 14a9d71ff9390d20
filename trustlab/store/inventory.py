"""What a sweep's folder held when its driver last left it, so that a broken copy shows.

A file that is now shorter or gone has been damaged, unless its run has been worked on since.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from trustlab.errors import InputError
from trustlab.store import formats
from trustlab.store.files import Folder
from trustlab.store.runs import Runs

INVENTORY = ".inventory.json"
SPARED = ("sweep.json", "proposals.json", "until.json", "report.json", ".mirror.json")
"""Small documents that nothing else could rebuild."""

_OWN = re.compile(
    r"results\.csv|report\.(html|json)|(sweep|study|proposals|until)\.json|winner\.yaml"
    r"|(figures|tables)/[\w-]+\.\w+|sources/\w+"
)
"""The files beside `runs` that trustlab writes. Any others are the user's."""
_PASSING = re.compile(r"(^|/)(\.\w+\.part$|__pycache__/)")

Sizes = dict[str, int]


@dataclass
class Inventory:
    files: Sizes = field(default_factory=dict)
    runs: dict[str, tuple[float, Sizes]] = field(default_factory=dict)
    """By id: when its record was written, and its files."""
    spares: dict[str, str] = field(default_factory=dict)
    databases: list[str] = field(default_factory=list)
    """Those of the workspace that mirrored the sweep."""

    @classmethod
    def read(cls, folder: Folder) -> "Inventory | None":
        """None if it is missing or damaged."""
        try:
            return cls(**formats.decode(folder.read(INVENTORY) or b"", f"{folder}/{INVENTORY}"))
        except InputError:
            raise
        except (ValueError, TypeError):
            return None

    def write(self, folder: Folder) -> None:
        if (content := formats.encode(vars(self)).encode()) != folder.read(INVENTORY):
            folder.write(INVENTORY, content)


class Contents:
    """The sizes of the files that a sweep's folder holds now."""

    def __init__(self, folder: Folder) -> None:
        self.files: Sizes = {}
        self.runs: dict[str, Sizes] = defaultdict(dict)
        for name, (size, _) in folder.files().items():
            top, *rest = name.split("/", 2)
            if top == "runs" and len(rest) == 2 and not _PASSING.search(rest[1]):
                self.runs[rest[0]][rest[1]] = size
            elif _OWN.fullmatch(name):
                self.files[name] = size


def take(folder: Folder, updated: Mapping[str, float], databases: Iterable[str]) -> None:
    """`updated` is when each run's record was written. What was lost of an untouched run stays lost."""
    before, now = Inventory.read(folder) or Inventory(), Contents(folder)
    runs = {run: entry for run, entry in before.runs.items() if run in now.runs and run not in updated}
    for run, when in updated.items():
        then, had = before.runs.get(run, (None, {}))
        sizes = now.runs[run]
        runs[run] = when, sizes | ({name: had[name] for name in losses(had, sizes)} if then == when else {})
    spares = dict(before.spares)
    for name in SPARED:
        with suppress(ValueError):
            formats.decode(content := folder.read(name) or b"", name)
            spares[name] = content.decode()
    sources = {name: size for name, size in before.files.items() if name.startswith("sources/")}
    files = dict(sorted((now.files | sources).items()))
    Inventory(files, dict(sorted(runs.items())), spares, list(databases)).write(folder)


def losses(had: Sizes, has: Sizes) -> dict[str, str]:
    """What is wrong with each file that has lost anything."""
    return {
        name: "missing" if name not in has else "cut short" if has[name] else "empty"
        for name, size in had.items()
        if has.get(name, -1) < size
    }


def damage(folder: Folder, runs: Iterable[str]) -> list[str]:
    """A sentence for each damaged file of the sweep and of these runs, as far as sizes show."""
    if not (before := Inventory.read(folder)):
        return []
    now, stored = Contents(folder), Runs(folder)
    found = losses(before.files, now.files)
    for run in filter(before.runs.__contains__, dict.fromkeys(runs)):
        when, had = before.runs[run]
        lost = losses(had, now.runs[run])
        if lost and ((record := stored.record(run)) is None or record.updated == when):
            found |= {f"runs/{run}/{name}": how for name, how in lost.items()}
    return [f"{folder}/{name} is {how}" for name, how in found.items()]
