"""An experiment wherever MLFLOW_TRACKING_URI points, through MLflow's client."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock

from trustlab.places import cache
from trustlab.store.files import Folder
from trustlab.store.mirror.address import NO_TELEMETRY
from trustlab.store.mirror.experiment import KEY, SENT, STAMP, Entry, Status, Stored, milliseconds

_ORIGIN = "trustlab.origin"
"""Tags an experiment with the folder that it mirrors, since people who share a server may share a name."""

_CLIENT_DEFAULTS = {
    # A request that is sent again may make its run twice. The mirror looks first, and then retries.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}


class ServerExperiment:
    def __init__(self, uri: str, folder: Folder, name: str, origin: str) -> None:
        unset = {name: value for name, value in _CLIENT_DEFAULTS.items() if name not in os.environ}
        os.environ.update(unset | NO_TELEMETRY)
        from mlflow import MlflowClient

        self._folder = folder
        with FileLock(cache() / "mlflow-client.lock"):  # Clients that open a new database together crash.
            self._client = MlflowClient(uri)
        self._served = uri.startswith(("http", "databricks"))
        self.writers = 4 if self._served else 1  # A run costs a server over three times what it costs us.
        self.id = self._open(name, origin) or self._open(f"{name} ({origin[:6]})", origin) or ""

    def runs(self) -> Iterator[Stored]:
        token = None
        while token != "":
            page = self._client.search_runs([self.id], max_results=250, page_token=token)
            for run in page:
                key, sent, stamp = (run.data.tags.get(mark, "") for mark in (KEY, SENT, STAMP))
                if key:
                    yield Stored(run.info.run_id, key, sent, stamp, run.info.status)
            token = page.token or ""

    def write(self, run: str | None, entry: Entry, marks: dict[str, str], known: int, status: Status) -> str:
        from mlflow.entities import Metric, Param, RunTag

        started, tags = milliseconds(entry.started), entry.tags | marks | {STAMP: ""}
        if run is None:
            run = str(self._client.create_run(self.id, started, tags, entry.name).info.run_id)
        else:
            self._client.log_batch(run, tags=[RunTag(*tag) for tag in tags.items()], synchronous=True)
        params = [] if known else [Param(*param) for param in entry.params.items()]
        metrics = [Metric(key, value, started, step) for key, step, value in entry.points[known:]]
        self._client.log_batch(run, metrics, params, synchronous=True)
        if entry.uploads:
            with tempfile.TemporaryDirectory() as copies:
                _copy(
                    self._folder / (entry.folder or ""),
                    [name.rstrip("/") for name in entry.uploads],
                    Path(copies),
                )
                self._client.log_artifacts(run, copies)
        self.set_status(run, status, entry.ended)
        self._client.set_tag(run, STAMP, marks[STAMP], synchronous=True)
        return run

    def set_status(self, run: str, status: Status, ended: float | None = None) -> None:
        if status == "RUNNING":
            self._client.update_run(run, status)
        else:
            self._client.set_terminated(run, status, milliseconds(ended) if ended else None)

    def delete(self, run: str) -> None:
        self._client.delete_run(run)

    def set_tags(self, tags: dict[str, str]) -> None:
        for name, value in tags.items():
            self._client.set_experiment_tag(self.id, name, value)

    def remove(self) -> None:
        self._client.delete_experiment(self.id)

    def close(self) -> None:
        pass

    def _open(self, name: str, origin: str) -> str | None:
        """None if the experiment of that name mirrors another folder."""
        found: Any = self._client.get_experiment_by_name(name)
        if found and found.lifecycle_stage == "deleted":
            # Only an active experiment can give up its name.
            self._client.restore_experiment(found.experiment_id)
            self._client.rename_experiment(found.experiment_id, f"{name} (deleted {found.experiment_id})")
            self._client.delete_experiment(found.experiment_id)
            found = None
        if found is None:
            artifacts = self._folder / "mlflow"
            place = None if self._served else artifacts.local.as_uri() if artifacts.local else str(artifacts)
            return str(self._client.create_experiment(name, place, {_ORIGIN: origin}))
        if _ORIGIN not in found.tags:
            self._client.set_experiment_tag(found.experiment_id, _ORIGIN, origin)
        return str(found.experiment_id) if found.tags.get(_ORIGIN, origin) == origin else None


def _copy(folder: Folder, names: list[str], target: Path) -> None:
    """Files, and folders with all that they hold."""
    for name in names:
        if inside := (folder / name).names():
            _copy(folder / name, inside, target / name)
        elif not (folder.local and (folder.local / name).is_dir()) and (content := folder.read(name)):
            Folder(target).write(name, content)
