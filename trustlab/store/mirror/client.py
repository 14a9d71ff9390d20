"""A sweep's experiment, in any store, through MLflow's client."""

import os
import pickle
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from trustlab.digests import digest
from trustlab.places import cache
from trustlab.store.files import Folder
from trustlab.store.integrity.databases import OF_RUN, SHOWS, STARTED
from trustlab.store.mirror import workspace_database
from trustlab.store.mirror.address import NO_TELEMETRY
from trustlab.store.mirror.schema import (
    CURVES,
    KEY,
    SENT,
    STAMP,
    VIEWS,
    Entry,
    Measurement,
    State,
    Status,
    Stored,
    Target,
)

_ORIGIN = "trustlab.origin"
"""Tags an experiment with the folder that it mirrors, since people who share a server may share a name."""
_PARENT, _NAME, _NOTE = "mlflow.parentRunId", "mlflow.runName", "mlflow.note.content"
_COLOUR, _OUR_COLOUR = "mlflow.runColor", "trustlab.colour"
_OUR_NOTE = "trustlab.description"
_CHANGED = "changed."
"""MLflow can't change a parameter, so a seed that is evaluated anew has the new value in such a tag."""

_CLIENT_DEFAULTS = {
    # A request that is sent again may make its run twice. The mirror looks first, and then retries.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}
_START = "import sys; sys.path[:] = sys.argv[1:]; from trustlab.store.mirror.client import serve; serve()"


def is_served(uri: str | None) -> bool:
    return (uri or "").startswith(("http", "databricks"))


class Experiment:
    """Finds or makes the experiment. Nothing that it does removes what people have added to a run."""

    def __init__(self, target: Target) -> None:
        unset = {name: value for name, value in _CLIENT_DEFAULTS.items() if name not in os.environ}
        os.environ.update(unset | NO_TELEMETRY)
        from mlflow import MlflowClient

        self._target, self._folder = target, Folder(target.workspace) / target.name
        if target.uri is None:
            self._client: Any = workspace_database.connect(Path(target.workspace))
            self._marker = SHOWS, f"{target.name}/mlflow"
            self._artifacts: str | None = workspace_database.address(self._marker[1])
        else:
            with FileLock(cache() / "mlflow-client.lock"):  # Clients that open a new database together crash.
                self._client = MlflowClient(target.uri)
            self._marker, place = (_ORIGIN, target.origin), self._folder / "mlflow"
            uri = place.local.as_uri() if place.local else str(place)
            self._artifacts = None if is_served(target.uri) else uri
        self._id = self._find() or self._adopt_or_create()

    def id(self) -> str:
        return self._id

    def report_link(self, run: str) -> str:
        """From the UI to that run's report.html: as a page of its own, where `trustlab ui` is the server."""
        if is_served(self._target.uri):
            return f"#/experiments/{self._id}/runs/{run}/artifacts/report.html?workflowType=machine_learning"
        return f"get-artifact?run_id={run}&path=report.html"

    def runs(self) -> list[Stored]:
        """Those that the mirror wrote, the latest first."""
        from mlflow.entities import ViewType

        return [
            Stored(run.info.run_id, tags[KEY], tags.get(STAMP, ""), run.info.status, _state(run))
            for run in _pages(partial(self._client.search_runs, [self._id], "", ViewType.ALL, 250))
            if KEY in (tags := run.data.tags)
        ]

    def write(self, entry: Entry, key: str, stamp: str, status: Status, candidates: list[str]) -> str:
        """Completes one of these runs that can stand for the entry, or makes one. Gives its id.

        A seed takes the oldest. A summary takes the first, and the notes and tags of the very first.
        """
        from mlflow.entities import Metric, Param

        tags = entry.tags | {KEY: key}
        if self._target.uri is None and entry.folder is not None:
            tags[SHOWS] = f"{self._target.name}/{entry.folder}".rstrip("/")
        if _COLOUR in tags:
            tags[_OUR_COLOUR] = tags[_COLOUR]
        run, points, started = None, entry.points, _milliseconds(entry.started)
        found = [self._client.get_run(each) for each in candidates]
        if not entry.summary:
            tags[STARTED] = str(started)
            found.sort(key=lambda each: (each.info.start_time, not _failed(each)))
        elif found:
            tags |= _added_by_people(found[0].data.tags, tags)
        for candidate in found:
            if (lacking := self._lacking(candidate, entry)) is not None:
                run, points = candidate, lacking
                break
        if run is None:
            run = self._client.create_run(self._id, started, tags, tags.get(_NAME, entry.name))
        had, run_id = run.data, str(run.info.run_id)
        if run.info.lifecycle_stage == "deleted":
            self._client.restore_run(run_id)
        if not entry.summary:
            tags |= _added_by_people(had.tags, tags)
        tags |= {_CHANGED + k: v for k, v in entry.params.items() if had.params.get(k, v) != v}
        for name in had.tags.keys() - tags.keys():
            if name.startswith(_CHANGED) or (name == _PARENT and had.tags.get("level") == "earlier"):
                self._client.delete_tag(run_id, name)
        # A point that is sent twice with one time is stored once. Of two at one step, the later one counts.
        metrics = [Metric(name, value, started, step) for name, step, value in points]
        model, is_new = self._model(run_id, entry, look=run_id in candidates)
        for name, step, value in entry.finals:
            linked, same = None if "/" in name else model, repr(had.metrics.get(name)) == repr(value)
            if not same or (linked and is_new):
                when = started if same or name not in had.metrics else _milliseconds(time.time())
                metrics.append(Metric(name, value, when, step, linked))
        params = [Param(name, value) for name, value in entry.params.items() if name not in had.params]
        self._client.log_batch(run_id, metrics, params, synchronous=True)
        self._upload(entry, entry.uploads, partial(self._client.log_artifacts, run_id))
        if is_new:
            self._upload(entry, entry.model, partial(self._client.log_model_artifacts, model))
            self._client.finalize_logged_model(model, "READY")
        if status != run.info.status or status != "RUNNING":
            self.set_status(run_id, status, entry.ended)
        tags |= {SENT: _sent(entry, len(entry.points)), STAMP: stamp}
        self._tag(run_id, {name: value for name, value in tags.items() if had.tags.get(name) != value})
        return run_id

    def set_status(self, run: str, status: Status, ended: float | None = None) -> None:
        if status == "RUNNING":
            self._client.update_run(run, status)
        else:
            self._client.set_terminated(run, status, _milliseconds(ended) if ended else None)

    def shelve(self, run: str, shelf: str, stamp: str) -> None:
        """Makes it an earlier run, under the run `shelf`."""
        self._tag(run, {"level": "earlier", _PARENT: shelf, STAMP: stamp})
        for model in self._models(run):
            self._client.set_logged_model_tags(model.model_id, {"level": "earlier"})

    def delete(self, run: str) -> None:
        for model in self._models(run):
            self._client.delete_logged_model(model.model_id)
        self._client.delete_run(run)

    def describe(self, tags: dict[str, str], description: str) -> None:
        """Sets the experiment's tags, and our part of its description, unless people have removed that."""
        had = self._client.get_experiment(self._id).tags
        note, ours = had.get(_NOTE, ""), had.get(_OUR_NOTE, "")
        if description and (not note or (ours and ours in note)):
            tags = tags | {_NOTE: note.replace(ours, description, 1) or description, _OUR_NOTE: description}
        for name, value in tags.items():
            if had.get(name) != value:
                self._client.set_experiment_tag(self._id, name, value)
        for name in had.keys() - tags.keys():
            if name.startswith(f"{VIEWS}task-"):
                self._client.delete_experiment_tag(self._id, name)

    def remove(self) -> None:
        """The whole experiment. A store that is not the workspace's own only marks it as deleted."""
        if self._target.uri:
            self._set_aside(self._id, self._client.get_experiment(self._id).name)
        else:
            workspace_database.purge(self._client, self._id)

    def _tag(self, run: str, tags: dict[str, str]) -> None:
        from mlflow.entities import RunTag

        self._client.log_batch(run, tags=[RunTag(*tag) for tag in tags.items()], synchronous=True)

    def _upload(self, entry: Entry, names: tuple[str, ...], send: Callable[[str], None]) -> None:
        if self._target.uri and names:
            with tempfile.TemporaryDirectory() as copies:
                _copy(self._folder / (entry.folder or ""), list(names), Path(copies))
                send(copies)

    @cached_property
    def _takes_models(self) -> bool:
        """Not a server from before MLflow 3."""
        from mlflow.exceptions import MlflowException

        try:
            self._client.search_logged_models([self._id], max_results=1)
        except MlflowException as error:
            if error.get_http_status_code() != 404:
                raise
            return False
        return True

    def _models(self, run: str) -> list[Any]:
        """Those that the mirror made of a run."""
        query = f"tags.`{OF_RUN}` = '{run}'"
        return list(self._client.search_logged_models([self._id], query)) if self._takes_models else []

    def _model(self, run_id: str, entry: Entry, look: bool) -> tuple[str | None, bool]:
        """The id of a run's entry in the Models tab, and whether that is yet to be filled."""
        if not (entry.model and self._takes_models):
            return None, False
        for model in self._models(run_id) if look else ():
            if model.tags.get("level") != "seed":
                self._client.set_logged_model_tags(model.model_id, {"level": "seed"})
            return model.model_id, model.status != "READY"
        name = re.sub(r"""[/:.%"']""", "_", entry.name)  # MLflow refuses these.
        params = {key: entry.params[key] for key in ("arm", "seed", "task") if key in entry.params}
        tags = {"level": "seed", OF_RUN: run_id}
        return self._client.create_logged_model(self._id, name, run_id, tags, params).model_id, True

    def _lacking(self, run: Any, entry: Entry) -> list[Measurement] | None:
        """The entry's points that a run lacks. None if it holds others, since MLflow can't take one back."""
        if entry.summary:
            if any(run.data.params.get(name, value) != value for name, value in entry.params.items()):
                return None
        elif int(run.data.tags.get(STARTED, run.info.start_time)) != _milliseconds(entry.started):
            return [] if _same_results(run, entry) else None  # Another training of these settings and seed.
        elif (sent := run.data.tags.get(SENT)) and sent == _sent(entry, count := int(sent.partition(":")[0])):
            return entry.points[count:]
        lacking = {point[:2]: point for point in entry.points}
        wanted = {place: repr(point.value) for place, point in lacking.items()}
        # A retry goes back to its checkpoint, and may not repeat what the failed attempt reported after it.
        whole = entry.summary or _failed(run)
        for name in run.data.metrics:
            if entry.summary or name.startswith(f"{CURVES}/"):
                for held in self._client.get_metric_history(run.info.run_id, name):
                    value = repr(float(held.value))
                    if wanted.get((name, held.step), None if whole else value) != value:
                        return None
                    lacking.pop((name, held.step), None)
        return list(lacking.values())

    def _find(self) -> str | None:
        """By its tag, since people may rename it."""
        tag, value = self._marker
        # A sweep's name has no place in a query, so the workspace's few experiments are all looked at.
        query = f"tags.`{tag}` = '{value}'" if self._target.uri and value.isalnum() else ""
        for found in _pages(partial(self._client.search_experiments, filter_string=query)):
            if found.tags.get(tag) == value and not self._stores_elsewhere(found):
                return str(found.experiment_id)
        return None

    def _stores_elsewhere(self, experiment: Any) -> bool:
        """Whether its artifacts are in the folder that this one was moved or copied from."""
        place = experiment.artifact_location
        return bool(self._artifacts and place != self._artifacts and place.endswith("/mlflow"))

    def _adopt_or_create(self) -> str:
        """The experiment with the sweep's name, unless that mirrors another folder."""
        name, (tag, value) = _experiment_name(self._target), self._marker
        for each in (name, f"{name} ({digest([value, self._artifacts])[:6]})"):
            found = self._client.get_experiment_by_name(each)
            if found and found.lifecycle_stage == "deleted" and found.tags.get(tag) == value:
                self._client.restore_experiment(found.experiment_id)
                self._set_aside(found.experiment_id, each)
                found = None
            if found is None:
                return str(self._client.create_experiment(each, self._artifacts, {tag: value}))
            unclaimed = not {tag, SHOWS} & found.tags.keys() and found.lifecycle_stage == "active"
            unclaimed &= not self._stores_elsewhere(found)
            # The workspace's own database shows a run's folder only in an experiment that was made for that.
            if unclaimed and (self._target.uri or found.artifact_location == self._artifacts):
                self._client.set_experiment_tag(found.experiment_id, tag, value)
                return str(found.experiment_id)
        raise RuntimeError(f'the experiments "{name}" and "{each}" belong to others: rename one')

    def _set_aside(self, experiment: str, name: str) -> None:
        """A deleted experiment keeps its name for ever, and only an active one can be renamed."""
        self._client.rename_experiment(experiment, f"{name} (deleted {experiment})")
        self._client.delete_experiment(experiment)


class ExperimentProcess:
    """An `Experiment` in a process of its own, which ends with this one even if that is killed.

    On a database the client does a server's work, seconds of it, and in the driver's process that would hold
    up the start of Ray and the report.
    """

    def __init__(self, target: Target) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, *map(os.path.abspath, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # After Ctrl-C it still has runs to mark as stopped.
        )
        try:
            self._call("open", target)
        except BaseException:
            self.close()
            raise

    def __getattr__(self, method: str) -> Any:
        return partial(self._call, method)

    def close(self) -> None:
        with suppress(OSError):
            self._process.communicate()

    def _call(self, method: str, *arguments: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump((method, arguments), self._process.stdin)
            self._process.stdin.flush()
            result, error = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            raise RuntimeError(f"MLflow's client ended with status {self._process.wait()}") from None
        if error is not None:
            raise RuntimeError(error)
        return result


def serve() -> None:
    import gc

    answers, experiment = os.fdopen(os.dup(1), "wb"), None
    os.dup2(2, 1)
    gc.disable()  # Imports make little garbage, and searching for it takes a fifth of their time.
    with suppress(EOFError, BrokenPipeError):
        while True:
            method, arguments = pickle.load(sys.stdin.buffer)
            answer: tuple[Any, str | None] = None, None
            try:
                if method == "open":
                    experiment = Experiment(*arguments)
                    gc.freeze()
                    gc.enable()
                else:
                    answer = getattr(experiment, method)(*arguments), None
            except Exception as error:
                answer = None, str(error) or type(error).__name__
            pickle.dump(answer, answers)
            answers.flush()
    os._exit(0)  # Every write is committed, and Python would spend a while on taking MLflow apart.


def _pages(search: Callable[..., Any]) -> Iterator[Any]:
    """Each result of one of the client's searches."""
    token = None
    while token != "":
        page = search(page_token=token)
        yield from page
        token = page.token or ""


def _experiment_name(target: Target) -> str:
    """Databricks takes only a path in its workspace, so there it goes in the user's home folder."""
    if not (target.uri or "").startswith("databricks"):
        return target.name
    from databricks.sdk import WorkspaceClient

    profile = (target.uri or "").partition("://")[2].partition(":")[0]
    return f"/Users/{WorkspaceClient(profile=profile or None).current_user.me().user_name}/{target.name}"


def _failed(run: Any) -> bool:
    return bool(run.data.tags.get("outcome") == "failed")


def _state(run: Any) -> State:
    if run.info.lifecycle_stage == "deleted":
        return "deleted"
    return "earlier" if run.data.tags.get("level") == "earlier" else "shown"


def _added_by_people(tags: dict[str, str], ours: dict[str, str]) -> dict[str, str]:
    """Of a run's tags, those that the mirror doesn't write, and a colour that was picked in the UI."""
    written = ("trustlab.", "axis.", _CHANGED, _PARENT)
    added = {name: value for name, value in tags.items() if name not in ours and not name.startswith(written)}
    if _COLOUR in tags and tags[_COLOUR] != tags.get(_OUR_COLOUR):
        added[_COLOUR] = tags[_COLOUR]
    return added


def _same_results(run: Any, entry: Entry) -> bool:
    finals = (repr(run.data.metrics.get(name)) == repr(value) for name, _, value in entry.finals)
    same_curves = run.data.tags.get(SENT) == _sent(entry, len(entry.points))
    return bool(entry.finals) and same_curves and all(finals)


def _sent(entry: Entry, count: int) -> str:
    return f"{count}:{digest(entry.points[:count])}"


def _milliseconds(seconds: float) -> int:
    return int(seconds * 1000)


def _copy(folder: Folder, names: list[str], target: Path) -> None:
    """Files, and folders with all that they hold."""
    for name in (name.rstrip("/") for name in names):
        if inside := (folder / name).names():
            _copy(folder / name, inside, target / name)
        elif not (folder.local and (folder.local / name).is_dir()) and (content := folder.read(name)):
            Folder(target).write(name, content)
