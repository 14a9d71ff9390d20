"""From format 1 to format 2. A sweep in format 1 is read as it is, and is rewritten when it is next run.

Its documents gain checksums, and lose their secrets. A run keeps its id unless a secret was part of that.
Each step can be repeated, and the manifest is written last, so a kill on the way loses nothing.
"""

import re
import shlex
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from trustlab import secrets
from trustlab.errors import InputError, Notice
from trustlab.plugin import Run
from trustlab.spec.resolve import restore
from trustlab.store import formats
from trustlab.store.control.lock import lock_sweep
from trustlab.store.files import Folder
from trustlab.store.integrity.inventory import INVENTORY, Inventory
from trustlab.store.integrity.ownership import RUN, SweepFiles
from trustlab.store.run.records import CHECKPOINT, CURVES, RECORD
from trustlab.store.sweep import MANIFEST, Manifest, Sweep, read_manifest
from trustlab.store.userfiles.secrets import mask_files

Place = tuple[str | int, ...]


def spec_file(manifest: Manifest) -> str | None:
    """Format 1 has the spec's file only in its command, and that file's folder as the first root."""
    with suppress(ValueError, IndexError):
        name = Path(shlex.split(manifest.command)[2]).name
        return str(Path(manifest.roots[0], name)) if name.endswith((".yaml", ".yml", ".json")) else None
    return None


def migrate(workspace: Folder, name: str, wanted: dict[str, Any]) -> None:
    """`wanted` is the spec to be run, whose placeholders the stored secrets take where they fit."""
    folder = workspace / name
    if not (document := formats.read(folder, MANIFEST)) or document.get("migrated"):
        return
    with lock_sweep(folder, name):
        if (manifest := read_manifest(folder)) and not manifest.migrated:
            _Migration(Sweep(workspace, manifest), wanted).run()


class _Migration:
    def __init__(self, sweep: Sweep, wanted: dict[str, Any]) -> None:
        self._sweep, self._folder = sweep, sweep.folder
        self._inventory = Inventory.read(sweep.folder) or Inventory()
        self._arms = {run.id: arm.name for arm in sweep.arms for run in arm.runs}
        stored, asked = dict(_texts(sweep.manifest.spec)), dict(_texts(wanted))
        hidden = dict(_texts(secrets.hidden(sweep.manifest.spec)[0]))
        for place in stored.keys() & asked.keys():
            parts = secrets.PLACEHOLDER.split(asked[place])[::2]
            if len(parts) > 1 and (fit := re.fullmatch("(.+?)".join(map(re.escape, parts)), stored[place])):
                secrets.remember(fit.groups())
                hidden[place] = asked[place]
        self._changes = [(place, old, hidden[place]) for place, old in stored.items() if hidden[place] != old]
        self._plain = {text for place, text in stored.items() if hidden[place] == text}
        self._spec = _replaced(sweep.manifest.spec, hidden)
        self._found = bool(self._changes)

    def run(self) -> None:
        for run in filter(RUN.fullmatch, self._sweep.runs.folder.names()):
            self._convert_run(run)
        if self._found:
            self._mask_the_rest()
        document = formats.read(self._folder, MANIFEST)
        for arm in document["arms"] if self._found else ():
            arm["settings"] = self._hidden(arm["settings"], arm["name"])
            arm["name"], arm["labels"] = secrets.scrub(arm["name"]), _scrubbed(arm["labels"])
        manifest = self._sweep.manifest
        document |= {"spec": self._spec, "command": secrets.scrub(manifest.command)}
        content = formats.encode(document | {"file": manifest.file or spec_file(manifest), "migrated": True})
        self._inventory.spares[MANIFEST] = content
        self._inventory.files.pop(MANIFEST, None)
        self._inventory.write(self._folder)
        self._folder.write(MANIFEST, content)
        if self._found:
            warnings.warn(
                f"An earlier release stored a secret with {manifest.name}. It is now gone from the sweep's "
                "folder, but not from MLflow, Optuna or copies of the report: change that secret.",
                Notice,
                stacklevel=1,
            )

    def _convert_run(self, run: str) -> None:
        """What is damaged is left as it is, to be named and recovered."""
        runs, held = self._sweep.runs.folder, self._inventory.runs.get(run)
        if curves := formats.read(runs, f"{run}/{CURVES}"):
            runs.write(f"{run}/{CURVES}", formats.encode(curves))
        if not (record := formats.read(runs, f"{run}/{RECORD}")):
            return
        record["settings"], new = self._hidden(record["settings"], self._arms.get(run)), run
        if "<secret:" in str(record["settings"]):
            self._found = True
            record |= {key: _scrubbed(record[key]) for key in ("error", "notes")}
            with suppress(InputError, ValueError):  # Its plugin is gone, so no spec can ask for it.
                new = Run(restore(record["settings"], self._sweep.manifest.defaults), record["seed"]).id
        runs.write(f"{run}/{RECORD}", formats.encode(record))
        if held:
            held.sizes.pop(RECORD, None)
        if new != run and not (runs / new).names():
            runs.move(run, new)
            if held:
                self._inventory.runs[new] = self._inventory.runs.pop(run)

    def _hidden(self, settings: dict[str, Any], arm: str | None) -> Any:
        """With the placeholders that the spec has for its secrets, those of its own arm first."""
        own = sorted(
            self._changes, key=lambda change: (change[0][:2] != ("arms", arm), change[0][0] == "arms")
        )
        hidden = dict(_texts(secrets.hidden(settings)[0]))
        for place, text in _texts(settings):
            fitting = (new for at, old, new in own if old == text and _last_key(at) == _last_key(place))
            hidden[place] = next(fitting, text if text in self._plain else hidden[place])
        return _replaced(settings, hidden)

    def _mask_the_rest(self) -> None:
        before = SweepFiles(self._folder).ours
        documents = [name for name in before if name.endswith(".json") and "/" not in name]
        for name in set(documents) - {MANIFEST, INVENTORY}:
            if document := formats.read(self._folder, name):
                self._folder.write(name, content := formats.encode(_scrubbed(document)))
                self._inventory.spares |= {name: content} if name in self._inventory.spares else {}
        checked = re.compile(rf"sources/.*|runs/\w+/({RECORD}|{CURVES}|{CHECKPOINT})|{MANIFEST}")
        whole = {name for name in documents if name == INVENTORY or formats.read(self._folder, name)}
        figures = formats.read(self._folder, "report.json").get("files", {})
        for name in figures.keys() & before.keys():  # The next report draws them again.
            self._folder.remove(name)
        mask_files(
            self._folder, (n for n in before.keys() - whole - figures.keys() if not checked.fullmatch(n))
        )
        self._folder.remove(".report-of")
        self._inventory.files = self._inventory.sources
        for name, (size, _) in self._folder.files().items():  # An archive's size may have changed.
            top, run, inside = [*name.split("/", 2), "", ""][:3]
            sizes = self._inventory.runs[run].sizes if top == "runs" and run in self._inventory.runs else {}
            if inside in sizes and sizes[inside] == before.get(name):
                sizes[inside] = size


def _texts(value: Any, place: Place = ()) -> Iterator[tuple[Place, str]]:
    if isinstance(value, str):
        yield place, value
    elif isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(each, (*place, key))


def _replaced(value: Any, texts: dict[Place, str], place: Place = ()) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(each, texts, (*place, key)) for key, each in value.items()}
    if isinstance(value, list):
        return [_replaced(each, texts, (*place, index)) for index, each in enumerate(value)]
    return texts.get(place, value)


def _scrubbed(value: Any) -> Any:
    return _replaced(value, {place: secrets.scrub(text) for place, text in _texts(value)})


def _last_key(place: Place) -> str:
    return next(key for key in reversed(place) if isinstance(key, str)).rpartition(".")[2]
