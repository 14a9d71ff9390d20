"""The statements that make an empty MLflow database.

MLflow takes seconds to get there, through all its migrations. So it does that once for each of its versions,
in a process of its own, and the result is kept in the cache.
"""

import atexit
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from importlib import metadata

from filelock import FileLock

from trustlab.places import cache
from trustlab.store.files import Folder
from trustlab.store.mirror.address import NO_TELEMETRY

_CREATE = "import mlflow; mlflow.MlflowClient('sqlite:///empty.db').search_experiments()"


def statements() -> list[str]:
    kept = cache() / f"mlflow-{metadata.version('mlflow')}-schema.json"
    with FileLock(kept.with_suffix(".lock")):
        if not kept.exists():
            Folder(kept.parent).write(kept.name, json.dumps(_ask_mlflow()))
    return list(json.loads(kept.read_bytes()))


def _ask_mlflow() -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        command, environment = [sys.executable, "-c", _CREATE], os.environ | NO_TELEMETRY
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        atexit.register(process.kill)
        output, _ = process.communicate()
        if process.returncode:
            raise RuntimeError(f"MLflow could not make a database: {output.strip()[-300:]}")
        with closing(sqlite3.connect(f"{folder}/empty.db")) as database:
            return [line for line in database.iterdump() if line not in ("BEGIN TRANSACTION;", "COMMIT;")]
