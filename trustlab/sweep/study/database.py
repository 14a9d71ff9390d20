"""The study in Optuna's own database: a mirror of the sweep's folder, for Optuna's tools to open.

A point is added once, when it has ended, in one transaction. So no kill can leave a trial RUNNING.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from importlib.util import find_spec
from itertools import count
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from trustlab.digests import digest
from trustlab.extras import missing_extra
from trustlab.store.files import Folder
from trustlab.store.formats import strict
from trustlab.store.mirror.address import shared_storage, sqlite_url
from trustlab.store.run.records import Record
from trustlab.store.sweep import Sweep
from trustlab.sweep.study.points import Leaderboard, Point

if TYPE_CHECKING:
    import optuna

STAMP = ".optuna-of"
OWNER = "trustlab_folder"
CAUSES = (
    "authentication failed",
    "no password supplied",
    "connection refused",
    "does not exist",
    "permission denied",
    "timeout",
    "failed to resolve host",
    "could not parse",
    "can't load plugin",
    "unable to open",
    "is not a database",
    "is locked",
    "readonly",
    "disk is full",
)
"""A driver's message can quote any part of a URL, so only these phrases of it are passed on."""


class DatabaseError(Exception):
    """Its message is safe to show and store."""


class _Storage:
    """A workspace's own database, or the one at a URL."""

    def __init__(self, workspace: Folder, name: str, url: str | None = None) -> None:
        self._url = url or os.environ.get("TRUSTLAB_OPTUNA_URL")
        local = None if self._url or shared_storage(workspace) else workspace.local
        self._file = local / "optuna.db" if local else None
        self._owner = name if self._file else (workspace / name).location

    def delete_owned(self) -> None:
        if not self._url and not (self._file and self._file.exists()):
            return
        import optuna

        with self._opened() as storage:
            for study in storage.get_all_studies():
                if study.user_attrs.get(OWNER) == self._owner:
                    optuna.delete_study(study_name=study.study_name, storage=storage)

    @contextmanager
    def _opened(self) -> Iterator["optuna.storages.RDBStorage"]:
        from trustlab.sweep.study.sampling import quiet

        storage = None
        try:
            with quiet():
                storage = self._connect()
                yield storage
        except Exception as error:
            where = str(self._file) if self._file else "the study's database"
            raise DatabaseError(f"{where} can't be used ({_cause(error)})") from None
        finally:
            if storage:
                storage.remove_session()
                storage.engine.dispose()

    def _connect(self) -> "optuna.storages.RDBStorage":
        from optuna.storages import RDBStorage

        if self._file:
            with FileLock(f"{self._file}.lock"):  # Two studies that make the tables together crash.
                return RDBStorage(sqlite_url(self._file), engine_kwargs={"connect_args": {"timeout": 30}})
        return _connect_url(self._url or "")


def _connect_url(url: str) -> "optuna.storages.RDBStorage":
    from optuna.storages import RDBStorage

    driver = "psycopg2" if find_spec("psycopg2") and not find_spec("psycopg") else "psycopg"
    url = re.sub(r"^postgres(ql)?://", f"postgresql+{driver}://", url)
    waiting = {"connect_timeout": 10} if url.startswith("postgresql+psycopg") else {}
    return RDBStorage(url, engine_kwargs={"connect_args": waiting})


def open_url(url: str) -> "optuna.storages.RDBStorage":
    """Raises DatabaseError."""
    try:
        return _connect_url(url)
    except Exception as error:
        raise DatabaseError(f"the studies' database can't be used ({_cause(error)})") from None


def delete(workspace: Folder, name: str) -> None:
    """Deletes the studies of the sweep with that `name`, superseded ones too. Raises DatabaseError."""
    _Storage(workspace, name).delete_owned()


class Database(_Storage):
    def __init__(self, sweep: Sweep, board: Leaderboard, arm: str | None = None) -> None:
        super().__init__(sweep.workspace, sweep.name, board.search.storage)
        self.sweep = sweep
        self.board = board
        self._arm = arm
        self._stamp_file = f"{STAMP}-{digest(arm)}" if arm else STAMP

    def check(self) -> None:
        """Raises DatabaseError if a database that the user named can't be opened."""
        if self._url:
            with self._opened():
                pass

    def catch_up(self, records: Callable[[Point], list[Record]]) -> None:
        """Adds the points that the database lacks. Raises DatabaseError."""
        if not self._url and not self._file:
            raise DatabaseError("SQLite is unsafe on shared storage, so set TRUSTLAB_OPTUNA_URL")
        notes = [self._notes(point) for point in self.board.points]
        if self._file and self.sweep.folder.read(self._stamp_file) == self._stamp(notes):
            return  # Opening the database takes over a second.
        from trustlab.sweep.study.sampling import Space

        space = Space(self.board.search)
        with self._opened() as storage:
            study = self._study(storage, notes)
            for point in self.board.points[len(study.get_trials(deepcopy=False)) :]:
                trial = space.trial(point.settings, user_attrs=notes[point.number], **self._result(point))
                if times := [at for each in records(point) for at in (each.started, each.updated) if at]:
                    trial.datetime_start = datetime.fromtimestamp(min(times))
                    trial.datetime_complete = datetime.fromtimestamp(max(times))
                study.add_trial(trial)
        if self._file:
            self.sweep.folder.write(self._stamp_file, self._stamp(notes))

    def _stamp(self, notes: list[dict[str, Any]]) -> bytes:
        changed = self._file.stat().st_mtime_ns if self._file and self._file.exists() else None
        return digest([notes, self._definition(), changed]).encode()

    def _definition(self) -> str:
        ranges = {key: values.model_dump(mode="json") for key, values in self.board.search.ranges.items()}
        return digest([ranges, self.board.goals, self.board.search.score])

    def _notes(self, point: Point) -> dict[str, Any]:
        rung = self.board.rungs[len(point.values) - 1]
        scores = {goal.name: values for goal, values in zip(self.board.goals, point.values[-1], strict=True)}
        notes: dict[str, Any] = {"arm": point.name, "settings": point.settings, "state": point.state}
        if self.board.search.sampler == "pbt":
            notes |= {"round": len(point.lineage), "parent": point.parent and point.parent.number}
        if point.by_task[-1].shape[1] > 1:
            notes["task_scores"] = point.by_task[-1].mean(-1)
        return strict(notes | {"seeds": rung.seeds, "fraction": rung.fraction, "seed_scores": scores})

    def _result(self, point: Point) -> dict[str, Any]:
        from optuna.trial import TrialState

        if point.state == "failed":
            return {"state": TrialState.FAIL}
        rungs = {
            rung: float(score[0]) for rung, score in enumerate(point.scores) if len(self.board.rungs) > 1
        }
        if point.state in ("continued", "replaced"):  # Optuna's best trial must have trained to the end.
            rungs = {step: float(each.scores[0][0]) for step, each in enumerate(point.lineage)}
        state = TrialState.COMPLETE if point.state == "complete" else TrialState.PRUNED
        return {"state": state, "values": point.scores[-1].tolist(), "intermediate_values": rungs}

    def _study(self, storage: "optuna.storages.RDBStorage", notes: list[dict[str, Any]]) -> "optuna.Study":
        """Named as the sweep is, unless that is somebody else's study. One that disagrees is set aside."""
        import optuna

        from trustlab.sweep.study.sampling import directions

        owner = self._owner
        name = f"{self.sweep.name}/{self._arm}" if self._arm else self.sweep.name
        names = optuna.get_all_study_names(storage)
        if name in names:
            found = optuna.load_study(study_name=name, storage=storage)
            if found.user_attrs.get(OWNER, None if found.trials else owner) != owner:
                name = f"{name}-{digest(owner)[:8]}"
        if name in names:
            study = optuna.load_study(study_name=name, storage=storage)
            trials = study.get_trials(deepcopy=False)
            alike = all(trial.user_attrs == own for trial, own in zip(trials, notes, strict=False))
            if alike and study.user_attrs.get("trustlab_search") == self._definition():
                return study
            if trials:
                aside = next(other for n in count(1) if (other := f"{name} (superseded {n})") not in names)
                optuna.copy_study(
                    from_study_name=name, from_storage=storage, to_storage=storage, to_study_name=aside
                )
            optuna.delete_study(study_name=name, storage=storage)
        study = optuna.create_study(study_name=name, storage=storage, directions=directions(self.board.goals))
        study.set_user_attr(OWNER, owner)
        study.set_metric_names([goal.name for goal in self.board.goals])
        study.set_user_attr("trustlab_search", self._definition())
        return study


def _cause(error: BaseException) -> str:
    if isinstance(error, ImportError):
        return missing_extra("postgres", "PostgreSQL") or "its driver is missing"
    message = f"{error} {error.__cause__}".lower()
    return next((cause for cause in CAUSES if cause in message), type(error).__name__)
