"""The workspace's own `mlflow.db` as a file: making it, and bringing an older one up to date."""

import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock

from trustlab.places import cache
from trustlab.store.files import Folder
from trustlab.store.integrity.databases import MLFLOW, SHOWS
from trustlab.store.mirror.address import NO_TELEMETRY, sqlite_url


def address(folder: str) -> str:
    """An artifact location that is right wherever the workspace is. `trustlab.store.artifacts` reads it."""
    return f"trustlab:/{quote(folder)}"


OTHER_EXPERIMENTS = address(".mlflow")

_engines: dict[str, Any] = {}
"""MLflow keeps an address's connections for good, and they would go on writing a file that was replaced."""

_WITH_ABSOLUTE_PATHS = """
SELECT experiment_id, coalesce(
    (SELECT value FROM experiment_tags WHERE experiment_id = e.experiment_id AND key = :tag),
    name || '/mlflow'
)
FROM experiments AS e
WHERE experiment_id IN (
        SELECT experiment_id FROM runs WHERE user_id = 'trustlab' AND artifact_uri LIKE 'file:%'
    )
    OR artifact_location LIKE 'file:%' AND experiment_id IN (
        SELECT experiment_id FROM experiment_tags
        WHERE key = :tag OR key = 'trustlab.origin' AND value = 'workspace'
    )
"""


def connect(workspace: Path) -> Any:
    """MLflow's client for it."""
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    path = workspace / MLFLOW
    url = f"{sqlite_url(path)}?timeout=20"  # So it shares no connection with a notebook's own client.
    if url in _engines:
        _engines[url].dispose()
    with FileLock(f"{path}.lock"):
        if not path.exists() or not path.stat().st_size:
            Folder(workspace).write(MLFLOW, _empty())
        _drop_absolute_paths(path)
        try:
            store = SqlAlchemyStore(url, OTHER_EXPERIMENTS)
        except MlflowException as error:
            if "out-of-date database schema" not in str(error):
                raise
            _upgrade(path)
            store = SqlAlchemyStore(url, OTHER_EXPERIMENTS)
        _engines[url] = store.engine
        return MlflowClient(url)


def purge(client: Any, experiment: str) -> None:
    """Deletes an experiment for good, and nothing else that is in MLflow's bin."""
    # Unless it is given a run and a model, `mlflow gc` takes all that are deleted.
    run, model = client.create_run(experiment).info.run_id, client.create_logged_model(experiment).model_id
    client.delete_logged_model(model)
    client.delete_experiment(experiment)
    stores = "--backend-store-uri", client.tracking_uri, "--tracking-uri", client.tracking_uri
    _mlflow("gc", *stores, "--experiment-ids", experiment, "--run-ids", run, "--logged-model-ids", model)


def _empty() -> bytes:
    """MLflow's migrations take seconds, and a kill would leave half the tables, so their result is kept."""
    from mlflow import __version__
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    kept, name = Folder(cache()), f"mlflow-{__version__}-empty.db"
    if not (content := kept.read(name)):
        with tempfile.TemporaryDirectory() as scratch:
            SqlAlchemyStore(sqlite_url(f"{scratch}/{name}"), OTHER_EXPERIMENTS).engine.dispose()
            kept.write(name, content := Path(scratch, name).read_bytes())
    return content


def _upgrade(path: Path) -> None:
    """To the installed MLflow's tables. On a copy, since a migration that is cut short can't be undone."""
    with (
        tempfile.TemporaryDirectory(prefix=f"{MLFLOW}.", dir=path.parent) as scratch,
        closing(sqlite3.connect(path, timeout=20)) as database,
        closing(sqlite3.connect(f"{scratch}/{MLFLOW}")) as copy,
    ):
        database.backup(copy)
        try:
            _mlflow("db", "upgrade", sqlite_url(f"{scratch}/{MLFLOW}"))
        except RuntimeError as error:
            raise RuntimeError(f"if a newer MLflow wrote {MLFLOW}, install that one ({error})") from None
        copy.backup(database)


def _mlflow(*arguments: str) -> None:
    command = [sys.executable, "-P", "-m", "mlflow", *arguments]
    done = subprocess.run(command, env=os.environ | NO_TELEMETRY, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"mlflow {arguments[0]} failed: {done.stderr.strip()[-200:]}")


def _drop_absolute_paths(path: Path) -> None:
    """Converts, once, what trustlab 0.1 stored: artifacts by absolute path, and a trigger to guard those.

    The client can't change where a run's artifacts are, and a run that is made anew has another id.
    """
    with closing(sqlite3.connect(path, timeout=20)) as database, database:
        experiments = database.execute(_WITH_ABSOLUTE_PATHS, {"tag": SHOWS}).fetchall()
        for experiment, folder in experiments:
            place = {"id": experiment, "place": address(folder)}
            database.execute(
                "UPDATE experiments SET artifact_location = :place WHERE experiment_id = :id", place
            )
            database.execute(
                "UPDATE runs SET artifact_uri = :place || '/' || run_uuid || '/artifacts' "
                "WHERE experiment_id = :id AND (user_id = 'trustlab' OR artifact_uri LIKE 'file:%/mlflow/%')",
                place,
            )
        for trigger in ("trustlab_spare_own_runs", "trustlab_spare_the_folder") if experiments else ():
            database.execute(f"DROP TRIGGER IF EXISTS {trigger}")
