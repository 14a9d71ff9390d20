"""From a source of logs to arms whose runs can be stored."""

import math
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median_high

from trustlab.errors import InputError
from trustlab.plugin.importer import ImportedArm, ImportedRun, Request
from trustlab.plugin.run import name_for
from trustlab.plugin.score import matches, short_name
from trustlab.trainers.imported.grouping import LoggedRun, group
from trustlab.trainers.imported.logs import Log, read_files
from trustlab.trainers.imported.mlflow_runs import is_store, read_experiment
from trustlab.trainers.metrics.history import History, ReportedMetric
from trustlab.trainers.metrics.results import divergence_note, make_snapshot
from trustlab.wording import lookalikes, suggestion

SHORT = 0.8
"""A run that ends before this share of its arm's usual steps was cut short."""


def find(request: Request, ours: Callable[[Path], bool]) -> tuple[list[ImportedArm], list[str]]:
    logs = _read(request, ours)
    if not (names := {name for log in logs for name in log.curves}):
        raise InputError(
            f"{request.source} holds no TensorBoard events, numbers in CSV, evaluations.npz or MLflow runs"
        )
    if not any(log.found(request.metric) for log in logs):
        hint = suggestion(short_name(request.metric), sorted(names)[:200])
        raise InputError(f'no log in {request.source} has "{request.metric}"{hint}')
    runs, explanation = group(logs, request)
    arms = defaultdict(list)
    for run in runs:
        arms[name_for(run.labels)].append(run)
    return [_arm(own, request) for own in arms.values()], explanation + lookalikes(arms)


def _read(request: Request, ours: Callable[[Path], bool]) -> list[Log]:
    if "://" in (source := request.source.removeprefix("sqlite:///").removeprefix("file://")):
        if not source.startswith(("http://", "https://")):
            raise InputError("import reads a folder, a file, or an MLflow server at http:// or https://")
        return read_experiment(source, request)
    if not (path := Path(source).expanduser()).exists():
        raise InputError(f"there is no folder or file {source}")
    if is_store(path):
        return read_experiment(path, request)
    stores = [each for each in (path / "mlflow.db", path / "mlruns") if is_store(each) and not ours(each)]
    logs = [] if request.experiment else list(read_files(path, request, ours))
    if stores and not any(log.found(request.metric) for log in logs):
        return read_experiment(stores[0], request)
    return logs


def _arm(runs: list[LoggedRun], request: Request) -> ImportedArm:
    histories = [_history(run, request) for run in runs]
    metric = request.rename or request.metric
    meant = [next((history[name] for name in matches(metric, history)), None) for history in histories]
    ends = [int(each.points[-1, 0]) if each else 0 for each in meant]
    usual, steps = median_high([end for end in ends if end] or [0]), max(*ends, 1)
    imported = []
    for run, history, curve, end in zip(runs, histories, meant, ends, strict=True):
        failure = next(filter(None, (log.failure for log in run.logs)), None)
        diverged = bool(curve and not math.isfinite(curve.latest))
        if not curve:
            failure = failure or f'It logged no "{request.metric}".'
        elif end < SHORT * usual and not (request.keep_short or diverged or curve.counted):
            failure = failure or f"It ends at step {end:,}, and its arm at {usual:,}. --keep-short scores it."
        notes = [divergence_note(metric)] * diverged
        snapshot = make_snapshot(
            history, steps, steps, metric, diverged=diverged, notes=notes, reported_steps=end or None
        )
        imported.append(ImportedRun(run.seed or 0, run.place, snapshot, failure))
    first = runs[0]
    shared = {k: v for k, v in first.settings.items() if all(run.settings.get(k) == v for run in runs)}
    return ImportedArm(first.labels, first.task, shared, steps, sorted(imported, key=lambda run: run.seed))


def _history(run: LoggedRun, request: Request) -> dict[str, ReportedMetric]:
    history = History(None)
    for log in run.logs:
        for report in log.reports():
            history.take(report)
    history.end(1)
    found = history.until()
    if len(names := matches(request.metric, found)) > 1:
        listed = " or ".join(f'"{name}"' for name in sorted(names)[:10])
        raise InputError(f'in {run.place}, "{request.metric}" could mean {listed}: name one as --metric')
    return found | {request.rename: found[names[0]]} if request.rename and names else found
