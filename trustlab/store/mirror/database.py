"""An experiment in the workspace's own `mlflow.db`.

Rows go straight into MLflow's tables, a run to a transaction. Its client can't point a run's artifacts at
files that exist already, nor move them with the workspace, and costs many times as much. That is done
only in a schema that the tests cover; any other is left to the client.
"""

import math
import sqlite3
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from trustlab.store.mirror import schema
from trustlab.store.mirror.address import DATABASE
from trustlab.store.mirror.experiment import KEY, SENT, STAMP, Entry, Status, Stored, milliseconds

KNOWN_SCHEMAS = ("f4a9b2c7d1e6",)
"""Revisions of MLflow's migrations."""

_FOLDER = "trustlab.folder"
"""Tags a run or an experiment with the place of its artifacts within the workspace."""

_SPARE_THE_FOLDER = """
CREATE TRIGGER IF NOT EXISTS trustlab_spare_own_runs AFTER UPDATE OF lifecycle_stage ON runs
WHEN new.lifecycle_stage = 'deleted' AND new.user_id = 'trustlab'
BEGIN
    UPDATE runs SET artifact_uri = artifact_uri || '/.deleted' WHERE run_uuid = new.run_uuid;
END"""
"""`mlflow gc` removes the artifacts of deleted runs, which here are the record itself.

It names no other table, or a migration that makes that table anew would fail."""


class DatabaseExperiment:
    writers = 1

    def __init__(self, workspace: Path, name: str) -> None:
        self._workspace, self._name = workspace, name
        self._database = connect(workspace)
        with _transaction(self._database):
            self.id = self._find() or self._create()

    def runs(self) -> Iterator[Stored]:
        tag = "coalesce((SELECT value FROM tags WHERE run_uuid = runs.run_uuid AND key = ?), '')"
        rows = self._database.execute(
            f"SELECT run_uuid, {tag}, {tag}, {tag}, status FROM runs "
            "WHERE experiment_id = ? AND lifecycle_stage = 'active'",
            (KEY, SENT, STAMP, self.id),
        )
        return (run for run in map(Stored._make, rows.fetchall()) if run.key)

    def write(self, run: str | None, entry: Entry, marks: dict[str, str], known: int, status: Status) -> str:
        new, run = run is None, run or uuid.uuid4().hex
        folder = f"{self._name}/{f'mlflow/{run}' if entry.folder is None else entry.folder}".rstrip("/")
        tags = entry.tags | marks | {"mlflow.runName": entry.name, _FOLDER: folder}
        started = milliseconds(entry.started)
        points = [
            (run, key, started, step, 0.0 if math.isnan(value) else value, math.isnan(value))
            for key, step, value in entry.points[known:]
        ]
        with _transaction(self._database):
            if new:
                self._database.execute(
                    "INSERT INTO runs (run_uuid, experiment_id, name, start_time, artifact_uri, user_id, "
                    "source_type, source_name, entry_point_name, source_version, lifecycle_stage) "
                    "VALUES (?, ?, ?, ?, ?, 'trustlab', 'UNKNOWN', '', '', '', 'active')",
                    (run, self.id, entry.name, started, (self._workspace / folder).as_uri()),
                )
                self._insert("params", "run_uuid, key, value", [(run, *p) for p in entry.params.items()])
            self._insert("tags", "run_uuid, key, value", [(run, *tag) for tag in tags.items()])
            columns = "run_uuid, key, timestamp, step, value, is_nan"
            self._insert("metrics", columns, points)
            latest = {point[1]: point for point in sorted(points, key=lambda point: point[3])}
            self._insert("latest_metrics", columns, list(latest.values()))
            self.set_status(run, status, entry.ended)
        return run

    def set_status(self, run: str, status: Status, ended: float | None = None) -> None:
        end = None if status == "RUNNING" else milliseconds(ended or time.time())
        self._database.execute(
            "UPDATE runs SET status = ?, end_time = ? WHERE run_uuid = ?", (status, end, run)
        )

    def delete(self, run: str) -> None:
        self._database.execute(
            "UPDATE runs SET lifecycle_stage = 'deleted', deleted_time = ? WHERE run_uuid = ?",
            (milliseconds(time.time()), run),
        )

    def set_tags(self, tags: dict[str, str]) -> None:
        self._insert(
            "experiment_tags", "experiment_id, key, value", [(self.id, *tag) for tag in tags.items()]
        )

    def remove(self) -> None:
        with _transaction(self._database):
            runs = "SELECT run_uuid FROM runs WHERE experiment_id = ?"
            for table in ("metrics", "latest_metrics", "params", "tags"):
                self._database.execute(f"DELETE FROM {table} WHERE run_uuid IN ({runs})", (self.id,))
            for table in ("runs", "experiment_tags", "experiments"):
                self._database.execute(f"DELETE FROM {table} WHERE experiment_id = ?", (self.id,))

    def close(self) -> None:
        self._database.close()

    def _find(self) -> str | None:
        """A deleted experiment gives up its name, which MLflow would otherwise keep for ever."""
        self._database.execute(
            "UPDATE experiments SET name = name || ' (deleted ' || experiment_id || ')' "
            "WHERE name = ? AND lifecycle_stage = 'deleted'",
            (self._name,),
        )
        found = self._database.execute("SELECT experiment_id FROM experiments WHERE name = ?", (self._name,))
        return next((str(row[0]) for row in found.fetchall()), None)

    def _create(self) -> str:
        now, folder = milliseconds(time.time()), f"{self._name}/mlflow"
        cursor = self._database.execute(
            "INSERT INTO experiments (name, artifact_location, lifecycle_stage, creation_time, "
            "last_update_time) VALUES (?, ?, 'active', ?, ?)",
            (self._name, (self._workspace / folder).as_uri(), now, now),
        )
        self._insert("experiment_tags", "experiment_id, key, value", [(cursor.lastrowid, _FOLDER, folder)])
        return str(cursor.lastrowid)

    def _insert(self, table: str, columns: str, rows: Sequence[tuple[Any, ...]]) -> None:
        blanks = ", ".join("?" for _ in columns.split(","))
        self._database.executemany(f"INSERT OR REPLACE INTO {table} ({columns}) VALUES ({blanks})", rows)


def is_known(workspace: Path) -> bool:
    """Whether the database has a known schema, or if there is none yet, whether MLflow would make one."""
    with closing(sqlite3.connect(workspace / DATABASE, timeout=10)) as database:
        if _is_empty(database):
            made = [line for line in schema.statements() if line.startswith('INSERT INTO "alembic_version"')]
        else:
            made = [row[0] for row in database.execute("SELECT version_num FROM alembic_version").fetchall()]
    return any(known in line for line in made for known in KNOWN_SCHEMAS)


def connect(workspace: Path) -> sqlite3.Connection:
    """Makes the database if need be, and points its artifacts at where the workspace is now."""
    database = sqlite3.connect(workspace / DATABASE, timeout=10, isolation_level=None)
    try:
        database.execute("PRAGMA synchronous = OFF")  # Safe against a kill, and the folder can rebuild it.
        statements = schema.statements() if _is_empty(database) else []
        with _transaction(database):
            if _is_empty(database):
                for statement in statements:
                    database.execute(statement)
                database.execute("INSERT INTO experiment_tags VALUES (?, '.mlflow', 0)", (_FOLDER,))
            database.execute("DROP TRIGGER IF EXISTS trustlab_spare_the_folder")  # It named `tags`.
            database.execute(_SPARE_THE_FOLDER)
            _relocate(database, workspace)
    except BaseException:
        database.close()
        raise
    return database


def _relocate(database: sqlite3.Connection, workspace: Path) -> None:
    database.create_function("address", 1, lambda folder: (workspace / folder).as_uri())
    for table, column, tags, key, suffix in (
        ("runs", "artifact_uri", "tags", "run_uuid", "iif(lifecycle_stage = 'deleted', '/.deleted', '')"),
        ("experiments", "artifact_location", "experiment_tags", "experiment_id", "''"),
    ):
        place = f"address(tag.value) || {suffix}"
        database.execute(
            f"UPDATE {table} SET {column} = {place} FROM {tags} AS tag "
            f"WHERE tag.{key} = {table}.{key} AND tag.key = ? AND {column} != {place}",
            (_FOLDER,),
        )


def _is_empty(database: sqlite3.Connection) -> bool:
    return not database.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchall()


@contextmanager
def _transaction(database: sqlite3.Connection) -> Iterator[None]:
    database.execute("BEGIN IMMEDIATE")
    with database:
        yield
