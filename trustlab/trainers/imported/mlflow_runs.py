"""Reading an MLflow experiment."""

import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from trustlab.errors import InputError
from trustlab.plugin.importer import Request
from trustlab.secrets import scrub
from trustlab.trainers.imported.logs import Log, setting, skipped
from trustlab.trainers.metrics.sources import Source
from trustlab.wording import suggestion


def is_store(path: Path) -> bool:
    """An SQLite file, a folder such as `mlruns`, or one experiment's folder in that."""
    if path.is_dir():
        return any(b"artifact_location:" in each.read_bytes() for each in _metas(path))
    return path.suffix in (".db", ".sqlite", ".sqlite3") and path.is_file()


def read_experiment(store: Path | str, request: Request) -> list[Log]:
    """A local store is read from a copy, since MLflow's client writes to what it opens."""
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_ALLOW_FILE_STORE="true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    from mlflow.exceptions import MlflowException

    with tempfile.TemporaryDirectory(prefix="trustlab-") as scratch:
        try:
            uri = _copy(store, Path(scratch, "copy")) if isinstance(store, Path) else store
            return list(_runs(_client(uri), request))
        except (MlflowException, sqlite3.Error) as error:
            raise InputError(scrub(f"MLflow can't read {store}: {error}")) from None


def _metas(folder: Path) -> list[Path]:
    return [*folder.glob("meta.yaml"), *folder.glob("[0-9]*/meta.yaml")]


def _copy(store: Path, copy: Path) -> str:
    if store.is_dir():

        def unneeded(folder: str, names: list[str]) -> set[str]:
            return {"artifacts", "models", "traces", ".trash"} if "meta.yaml" in names else set()

        shutil.copytree(
            store, copy / store.resolve().name if (store / "meta.yaml").exists() else copy, ignore=unneeded
        )
        for run in copy.glob("*/*/metrics"):
            run.with_name("artifacts").mkdir()  # Or it is no run to MLflow.
        return copy.as_uri()
    with closing(sqlite3.connect(f"{store.resolve().as_uri()}?mode=ro", uri=True)) as original:
        original.execute("select 1 from experiments, runs limit 1")
        with closing(sqlite3.connect(copy)) as duplicate:
            original.backup(duplicate)
    return f"sqlite:///{copy}"


def _client(uri: str) -> Any:
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    if uri.startswith("sqlite:"):
        with suppress(MlflowException):
            return MlflowClient(uri, uri)
        upgrade = [sys.executable, "-P", "-m", "mlflow", "db", "upgrade", uri]  # An earlier MLflow wrote it.
        subprocess.run(upgrade, capture_output=True, check=False)
    return MlflowClient(uri, uri)


def _runs(client: Any, request: Request) -> Iterator[Log]:
    experiments = {each.name: each.experiment_id for each in _all(client.search_experiments)}
    used = [name for name, each in experiments.items() if client.search_runs([each], max_results=1)]
    name = request.experiment or (used[0] if len(used) == 1 else None)
    if name not in used:
        problem = f'no experiment "{name}" has runs' if name else "name an experiment with --experiment"
        raise InputError(f"{problem}{suggestion(name or '', used)}" if used else "MLflow has no runs there")
    runs = sorted(_all(client.search_runs, [experiments[name]]), key=lambda run: run.info.start_time or 0)
    parents = {run.data.tags.get("mlflow.parentRunId") for run in runs}
    params = {run.info.run_id: run.data.params for run in runs}
    for run in runs:
        info = run.info
        if info.run_id in parents or skipped(info.run_name or "", request) or skipped(info.run_id, request):
            continue
        given = params.get(run.data.tags.get("mlflow.parentRunId"), {}) | run.data.params
        log = Log(
            info.run_name or "", Source("mlflow"), info.run_id, {k: setting(v) for k, v in given.items()}
        )
        log.failure = None if info.status == "FINISHED" else f"MLflow has it as {info.status}."
        for key in run.data.metrics:
            points = client.get_metric_history(info.run_id, key)
            for point in sorted(points, key=lambda point: (point.step, point.timestamp)):
                log.add({key: point.value}, point.step)
        yield log


def _all(search: Any, *arguments: Any) -> Iterator[Any]:
    yield from (page := search(*arguments))
    while page.token:
        yield from (page := search(*arguments, page_token=page.token))
