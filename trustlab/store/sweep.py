"""A stored sweep: the arms that its spec last asked for, and what their runs have come to."""

import csv
import io
import math
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trustlab.csvfile import as_text
from trustlab.errors import InputError, Notice
from trustlab.plugin import Engine
from trustlab.plugin.defaults import Defaults
from trustlab.plugin.run import Arm, Run
from trustlab.plugin.settings import Device, UpdatePath
from trustlab.plugin.state import Metrics, Snapshot
from trustlab.project.snapshot import Project
from trustlab.secrets import look_up
from trustlab.spec.load import secrets_in
from trustlab.spec.resolve import restore
from trustlab.spec.sections import Limits, Resources
from trustlab.store import formats
from trustlab.store.control.lock import lock_holder
from trustlab.store.files import Folder
from trustlab.store.integrity import databases, inventory
from trustlab.store.integrity.ownership import is_sweep, sweep_names
from trustlab.store.results.scores import named, score
from trustlab.store.run.records import CHECKPOINT, REMEDY, Outcome, Record, Runs, outcome
from trustlab.store.userfiles import loading, sources
from trustlab.store.userfiles.secrets import require_secrets, with_secrets
from trustlab.wording import suggestion

if TYPE_CHECKING:
    import pandas as pd

MANIFEST = "sweep.json"
COLUMNS = ["arm", "seed", "condition", "metric", "value"]


@dataclass(frozen=True)
class Manifest:
    name: str
    arms: list[Arm]
    spec: dict[str, Any]
    """As written, with `--set` applied and credentials left out."""
    command: str
    metric: str
    higher_is_better: bool
    update: UpdatePath
    device: Device
    provenance: dict[str, str]
    """Of the driver that last trained anything."""
    complete: bool = False
    """Whether these are all its arms. A study or a sequential sweep adds more until it ends."""
    roots: list[str] = field(default_factory=list)
    """The folders that the user's code was found in. Files are named from the first."""
    cwd: str | None = None
    """The folder that it was run from."""
    sources: dict[str, str] = field(default_factory=dict)
    """The digests of the user's code and configuration files, by name, of which it has copies."""
    revision: str = ""
    """Changes whenever runs go out of date."""
    extra_evaluations: list[dict[str, Any]] = field(default_factory=list)
    """`eval` keys that `trustlab evaluate` has tested every arm under as well."""
    defaults: Defaults = field(default_factory=Defaults)
    """Those that it was started with."""
    told: list[str] = field(default_factory=list)
    """How those differ from later ones, as far as the user has been told."""
    file: str | None = None
    """The spec's file, if it had one."""
    migrated: bool = False
    """False for a sweep that was begun in format 1, until it is next run."""

    @classmethod
    def restore(cls, document: dict[str, Any]) -> "Manifest":
        with (defaults := Defaults(**document.get("defaults", {}))).applied():
            arms = [_arm(arm, defaults) for arm in document["arms"]]
        fields: dict[str, Any] = {**document, "arms": arms, "defaults": defaults}
        return cls(**fields)

    def dump(self) -> dict[str, Any]:
        return vars(self) | {"arms": [_dump(arm) for arm in self.arms], "defaults": vars(self.defaults)}

    @property
    def imported(self) -> bool:
        """Whether its runs were read from other tools' logs, and so have no spec to train from."""
        return "imported" in self.spec

    @property
    def folders(self) -> list[str]:
        """The user's, in which a `.env` file may lie."""
        beside = [str(Path(self.file).parent)] if self.file and Path(self.file).is_absolute() else []
        return list(dict.fromkeys([*beside, *self.roots, *filter(None, [self.cwd])]))

    @property
    def commit(self) -> dict[str, str]:
        """The part of its provenance that `provenance.commit` gave."""
        return {key: value for key, value in self.provenance.items() if key.startswith("git_")}

    @property
    def figures(self) -> list[str]:
        return list(dict.fromkeys(self.spec.get("figures") or ()))

    @property
    def limits(self) -> Limits:
        return Limits.model_validate(self.spec.get("limits") or {})

    @property
    def resources(self) -> Resources:
        return Resources.model_validate(self.spec.get("resources") or {})

    @property
    def engine(self) -> Engine:
        return Engine(self.update, self.device, self.metric)


class Sweep:
    """A sweep's folder, with its manifest and as many of its runs' records as have been read."""

    def __init__(self, workspace: Folder, manifest: Manifest) -> None:
        self.workspace = workspace
        self.manifest = manifest
        self.folder = workspace / manifest.name
        self.runs = Runs(self.folder)
        self._records: dict[str, Record | None] = {}
        self.recovering = False
        """Whether this process names damaged records as it recovers them, and so needn't warn of them."""
        self.live = False
        """Whether its runs are to see the user's files as they are now, and not its own copies."""
        self.earlier_projects: list[Project] = []
        """Snapshots from before runs were added, which packs may need. Each is deleted with its handle."""

    @classmethod
    def open(cls, workspace: str | Path, name: str, checked: bool = True) -> "Sweep":
        """If `checked`, a Notice names any damaged files."""
        folder = Folder(workspace)
        manifest = (
            read_manifest(folder / name) if name in folder.names() and is_sweep(folder / name) else None
        )
        if manifest is None and name in sweep_names(folder):
            raise InputError(f"{folder}/{name}/{MANIFEST} is missing: {REMEDY}")
        if manifest is None:
            raise InputError(f'{folder} has no sweep "{name}"{suggestion(name, sweep_names(folder))}')
        sweep = cls(folder, replace(manifest, name=name))
        if checked and (found := sweep.damage()):
            warnings.warn(inventory.warning(found), Notice, stacklevel=1)
        return sweep

    def damage(self) -> list[str]:
        """A sentence for each damaged file. None while a driver is at work: it has seen to them."""
        if lock_holder(self.folder):
            return []
        return inventory.damage(self.folder, (run.id for arm in self.arms for run in arm.runs))

    def take_inventory(self, runs: Iterable[str]) -> None:
        """By whoever holds the sweep. These runs are known to be whole, or to be as it last found them."""
        records = {run: self._records.get(run) or self.runs.record(run, quiet=True) for run in runs}
        mirrors = [name for name in databases.NAMES if self.workspace.local and self.workspace.stamp(name)]
        inventory.take(self.folder, {run: each for run, each in records.items() if each}, mirrors)

    def __repr__(self) -> str:
        return f"<Sweep {self.name!r}: {', '.join(f'{n} {state}' for state, n in self.counts.items() if n)}>"

    @property
    def name(self) -> str:
        return self.manifest.name

    @property
    def path(self) -> Path | str:
        """The sweep's folder: a path, or an `s3://` address."""
        return self.folder.local or self.folder.location

    @property
    def arms(self) -> list[Arm]:
        return self.manifest.arms

    @property
    def results(self) -> "pd.DataFrame":
        """The table of `results.csv`. A failed or diverged run has its rows, with NaN for values."""
        import pandas as pd

        return pd.DataFrame(self.rows(), columns=COLUMNS).astype({"seed": "int64", "value": "float64"})

    @property
    def counts(self) -> dict[Outcome, int]:
        """How many runs are done, diverged, failed, part-trained and not begun."""
        tally = Counter(self.outcome(arm, run) for arm in self.arms for run in arm.runs)
        return {state: tally[state] for state in ("done", "diverged", "failed", "training", "pending")}

    def arm(self, name: str | None) -> Arm:
        """By default the first."""
        if not name:
            return self.arms[0]
        arms = {arm.name: arm for arm in self.arms}
        if name not in arms:
            raise InputError(f'{self.name} has no arm "{name}"{suggestion(name, arms)}')
        return arms[name]

    def run_name(self, run_id: str) -> str:
        named = (f"{arm.name} seed {run.seed}" for arm in self.arms for run in arm.runs if run.id == run_id)
        return next(named, run_id)

    def local_run(self, arm: Arm, seed: int | None) -> Run:
        """A trained run, by default the arm's first, with its files and secrets in place for this process."""
        run = Run(arm.settings, arm.pick(seed))
        reads = record.files if (record := self.record(run)) else {}
        return with_secrets(loading.localise(self.folder, run, self.manifest.roots, reads), self.secrets)

    @contextmanager
    def trying(self, run: Run) -> Iterator[Run]:
        """A run as a worker would have it, for checks in this process."""
        project = self.project if run.settings.brings_code else None
        with loading.running(self.folder, project, [run]) as ([local], _):
            yield with_secrets(local, self.secrets)

    @cached_property
    def project(self) -> Project:
        """The snapshot of the user's files that its runs see."""
        manifest, stored = self.manifest, {}
        if not self.live:
            records = filter(None, (self.record(run) for arm in self.arms for run in arm.runs))
            stored = {
                name: each for record in records for name, each in record.files.items()
            } | manifest.sources
        roots, settings = manifest.roots or [str(Path.cwd())], [arm.settings for arm in self.arms]
        return sources.take_snapshot(
            self.folder, settings, roots, manifest.cwd or roots[-1], manifest.file, stored
        )

    @cached_property
    def secrets(self) -> dict[str, str]:
        """What its placeholders stand for, as far as its spec's file and the environment still tell."""
        spec, file = self.manifest.spec, self.manifest.file
        return look_up(spec, self.manifest.folders) | (
            secrets_in(Path(file)) if file and "<secret:" in str(spec) else {}
        )

    def trained(self, arm: Arm, seed: int | None) -> tuple[Run, Snapshot]:
        """That run and its latest checkpoint."""
        seed = arm.pick(seed)
        which = f'seed {seed} of "{arm.name}"'
        from trustlab.store.run.checkpoint import DamagedCheckpoint

        run = Run(arm.settings, seed)
        try:
            snapshot = self.runs.snapshot(run.id)
        except DamagedCheckpoint as damage:
            raise DamagedCheckpoint(f"{damage}: {REMEDY}") from None
        if snapshot is None and (record := self.record(run)) and (record.steps or record.tests):
            raise DamagedCheckpoint(f"{self.runs.folder}/{run.id}/{CHECKPOINT} is missing: {REMEDY}")
        if snapshot is None:
            raise InputError(f"{which} has no checkpoint yet: run the sweep first")
        if snapshot.diverged:
            raise InputError(f"{which} diverged: choose another seed")
        require_secrets(arm.settings, self.secrets)
        return self.local_run(arm, seed), snapshot

    def record(self, run: Run) -> Record | None:
        return self.record_by_id(run.id)

    def record_by_id(self, run: str) -> Record | None:
        """Read once, until `forget`."""
        if run not in self._records:
            self._records[run] = self.runs.record(run, quiet=self.recovering)
        return self._records[run]

    def assume(self, run: str, record: Record | None) -> None:
        """Takes this for a run's record, in memory only."""
        self._records[run] = record

    def forget(self, runs: Iterable[str] | None = None) -> None:
        """Has these runs' records, or all, read again when next needed."""
        for run in list(self._records if runs is None else runs):
            self._records.pop(run, None)

    def outcome(self, arm: Arm, run: Run) -> Outcome:
        return outcome(self.record(run), arm.result_key)

    def metrics(self, arm: Arm, run: Run, extras: bool = False, wanted: str | None = None) -> Metrics:
        """Under the arm's own conditions, and with `extras` those added since. Empty unless it is done."""
        record = self.record(run)
        if record is None or arm.result_key not in record.tests:
            return {}
        metrics = dict(record.tests[arm.result_key])
        for variant in self.variants(arm) if extras else ():
            for condition, values in record.tests.get(variant.result_key, {}).items():
                metrics[condition] = values | metrics.get(condition, {})
        return named(metrics, wanted or self.manifest.metric)

    def variants(self, arm: Arm) -> list[Arm]:
        """The arm under each of the extra evaluations that its environment can take."""
        model, own = type(arm.evaluation), arm.evaluation.model_dump()
        return [
            replace(arm, evaluation=model.model_validate(own | keys))
            for keys in self.manifest.extra_evaluations
            if keys.keys() <= model.model_fields.keys()
        ]

    def scores(self, arm: Arm, metric: str | None = None, condition: str | None = None) -> dict[int, float]:
        """By seed, for the runs that have ended: NaN where one failed or diverged. See `score`."""
        return {
            run.seed: score(
                self.metrics(arm, run, bool(condition), metric), metric or self.manifest.metric, condition
            )
            for run in arm.runs
            if self.outcome(arm, run) not in ("pending", "training")
        }

    def rows(self) -> Iterator[tuple[str, int, str, str, float]]:
        for arm in self.arms:
            found = {run.seed: self.metrics(arm, run, extras=True) for run in arm.runs}
            cells = dict.fromkeys((c, m) for metrics in found.values() for c in metrics for m in metrics[c])
            for run in arm.runs:
                if self.outcome(arm, run) in ("failed", "diverged"):
                    for condition, metric in cells or [("clean", self.manifest.metric)]:
                        yield arm.name, run.seed, condition, metric, math.nan
                for condition, values in found[run.seed].items():
                    yield from ((arm.name, run.seed, condition, *item) for item in values.items())

    def read(self, name: str) -> dict[str, Any] | None:
        """One of the folder's versioned JSON documents."""
        return _document(self.folder, name)

    def write(self, name: str, document: dict[str, Any]) -> None:
        self.folder.write(name, formats.encode(document))

    def adopt(self, arms: list[Arm]) -> None:
        """Takes these as its arms, in memory only."""
        self.manifest = replace(self.manifest, arms=arms)

    def update(self, **changes: Any) -> None:
        """Stores a changed manifest. Runs that it no longer names stay in the folder."""
        self.manifest = replace(self.manifest, **changes)
        self.write(MANIFEST, self.manifest.dump())

    def write_results(self) -> None:
        self.folder.write("results.csv", self.results_text())

    def results_text(self) -> str:
        table = io.StringIO()
        writer = csv.writer(table, lineterminator="\n")
        writer.writerow(COLUMNS)
        for arm, seed, condition, metric, value in self.rows():
            writer.writerow([as_text(arm), seed, as_text(condition), as_text(metric), repr(float(value))])
        return table.getvalue()


def read_manifest(folder: Folder) -> Manifest | None:
    return Manifest.restore(document) if (document := _document(folder, MANIFEST)) else None


def _document(folder: Folder, name: str) -> dict[str, Any] | None:
    content = folder.read(name)
    try:
        return None if content is None else formats.decode(content, f"{folder}/{name}")
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{folder}/{name} is damaged ({error}): {REMEDY}") from None


def _dump(arm: Arm) -> dict[str, Any]:
    return {
        "name": arm.name,
        "settings": arm.settings.model_dump(mode="json"),
        "evaluation": arm.evaluation.model_dump(mode="json"),
        "seeds": arm.seeds,
        "labels": arm.labels,
        "fraction": arm.fraction,
    }


def _arm(stored: dict[str, Any], defaults: Defaults) -> Arm:
    settings = restore(stored["settings"], defaults)
    evaluation = settings.env.evaluation.model_validate(stored["evaluation"])
    return Arm(
        stored["name"], settings, evaluation, tuple(stored["seeds"]), stored["labels"], stored["fraction"]
    )
