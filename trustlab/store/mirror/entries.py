"""The MLflow runs of a sweep: a parent for each arm, a child for each of its seeds, and the report."""

import colorsys
import math
import struct
from collections import Counter, defaultdict

from trustlab.digests import digest
from trustlab.plugin import trainer_of
from trustlab.plugin.run import Arm, Run
from trustlab.secrets import scrub
from trustlab.store.integrity.ownership import SET_ASIDE
from trustlab.store.mirror import names
from trustlab.store.mirror.schema import ORDER, Entry, Measurement
from trustlab.store.results import studies
from trustlab.store.results.descriptions import describe_score
from trustlab.store.results.scores import contrasts, score
from trustlab.store.run.folder import own_files
from trustlab.store.run.records import CHECKPOINT, FILES, LOG, Outcome, Record
from trustlab.store.sweep import Sweep
from trustlab.store.userfiles import sources

ENDED: tuple[Outcome, ...] = ("done", "diverged", "failed")

CODE = "code/"
MODEL = "MLmodel"
_MODEL_TEXT = "flavors:\n  python_function:\n    loader_module: trustlab.sweep.model\n"
"""With this one file beside its record and checkpoint, a run's folder is an MLflow model."""

_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
"""Okabe and Ito's, for the first arms. MLflow's own are random, and often alike."""

_NOT_UPLOADED = ("runs", "sources", "mlflow", *SET_ASIDE)


def seed_entry(
    sweep: Sweep, arm: Arm, run: Run, record: Record, params: dict[str, str], parent: str
) -> Entry:
    outcome = sweep.outcome(arm, run)
    tags = _position_tags(sweep, arm, "seed") | _provenance(record.provenance)
    tags |= {"mlflow.parentRunId": parent, "run": run.id, "outcome": outcome, "host": record.host}
    tags |= {"attempt": str(record.attempts), "cpu_seconds": f"{record.cpu_seconds:.2f}"}
    tags |= {"update": record.update} if record.update else {}
    remarks = [*record.notes, *([record.error] if record.error else [])]
    if remarks or record.attempts > 1:
        tags["notes"] = names.value(scrub("\n".join(remarks))[-4000:])
        tags["cause"] = tags["notes"].strip().rpartition("\n")[2][:300] * (outcome in ("failed", "diverged"))
    uploads: tuple[str, ...] = (
        () if outcome == "training" else ("record.json", CHECKPOINT, LOG, *_written(sweep, run))
    )
    model: tuple[str, ...] = ()
    if outcome == "done" and trainer_of(arm.settings).has_policy:
        _make_model(sweep, run)
        uploads, model = (*uploads, MODEL, CODE), ("record.json", CHECKPOINT, MODEL, CODE)
    checkpointed = trainer_of(arm.settings).needs_task and outcome != "failed"
    return Entry(
        f"{_short(arm.name)} · seed {run.seed}",
        record.started,
        record.updated,
        params | {"seed": str(run.seed)},
        tags,
        _curves(sweep, run, record.steps if checkpointed else math.inf),
        _finals(sweep, arm, run, final_step(sweep, arm, [run])),
        f"runs/{run.id}",
        uploads,
        model if arm.fraction == 1 else (),
    )


def _written(sweep: Sweep, run: Run) -> list[str]:
    """The run's own files, but for what a trainer keeps under a hidden name, such as a replay buffer."""
    return [f"{FILES}/{name}" for name in own_files(sweep.runs.own_folder(run.id)) if name[0] not in "._"]


def _make_model(sweep: Sweep, run: Run) -> None:
    """A policy may be of the user's own classes, so their code goes with it."""
    folder = sweep.runs.folder / run.id
    if folder.read(MODEL) is None:
        record = sweep.record(run)
        code = sources.modules(sweep.folder, record.files if record else {})
        for name, content in code.items():
            folder.write(f"{CODE}{name}", content)
        folder.write(MODEL, _MODEL_TEXT + "    code: code\n" * bool(code))


def arm_entry(sweep: Sweep, arm: Arm, complete: bool) -> Entry:
    """Without metrics until every seed has ended."""
    records = [record for run in arm.runs if (record := sweep.record(run))]
    return Entry(
        _short(arm.name),
        min(record.started for record in records),
        max(record.updated for record in records),
        names.parameters(arm),
        _position_tags(sweep, arm, "arm")
        | {"seeds": names.value(arm.seeds), "score": names.value(describe_score(sweep, [arm]))}
        | ({ORDER: _order(sweep, arm, complete)} if arm.task else {}),
        _aggregates(sweep, arm) if complete else [],
        summary=True,
    )


def _order(sweep: Sweep, arm: Arm, complete: bool) -> str:
    """Sorts as text by task, and then best first: a saved view can sort by one key only."""
    scores = [each for each in sweep.scores(arm).values() if complete and math.isfinite(each)]
    mean = sum(each / len(scores) for each in scores) * (-1 if sweep.manifest.higher_is_better else 1)
    [bits] = struct.unpack(">Q", struct.pack(">d", mean if scores else math.inf))
    ascending = bits ^ (2**64 - 1 if bits >> 63 else 2**63)
    return f"{str(arm.task).encode().hex():0<32.32}{digest(arm.task)[:6]}{ascending:016x}"


def report_entry(sweep: Sweep, now: float) -> Entry:
    files = tuple(name for name in sweep.folder.names() if name not in _NOT_UPLOADED and name[0] != ".")
    tags = {"level": "sweep", "command": names.value(sweep.manifest.command)}
    tags |= _provenance(sweep.manifest.provenance)
    return Entry("report", now, now, {}, tags, folder="", uploads=files, summary=True)


def shelf_entry(now: float) -> Entry:
    """The parent of the earlier runs, which folds them into one row of MLflow's table."""
    return Entry("earlier runs", now, now, {}, {"level": "shelf"}, summary=True)


def _curves(sweep: Sweep, run: Run, until: float) -> list[Measurement]:
    points = []
    for name, curve in sweep.runs.curves(run.id).items():
        key = names.curve_key(name)
        points += [
            Measurement(key, step, _finite(value)) for step, value in dict(curve).items() if step <= until
        ]
    return sorted(points, key=lambda point: (point.step, point.key))


def final_step(sweep: Sweep, arm: Arm, runs: list[Run]) -> int:
    """Where these runs' results are logged. A script may count steps that its spec doesn't give."""
    records = filter(None, map(sweep.record, runs)) if arm.fraction == 1 else ()
    return max([arm.steps, *(record.reported_steps or 0 for record in records)])


def _finals(sweep: Sweep, arm: Arm, run: Run, step: int) -> list[Measurement]:
    """Each metric over the arm's conditions, then under each, with those that were added later last."""
    metrics = sweep.metrics(arm, run)
    overall = dict.fromkeys(metric for values in metrics.values() for metric in values)
    overall |= dict.fromkeys(name for name in contrasts(metrics) if math.isfinite(score(metrics, name)))
    finals = {names.metric_key(metric): score(metrics, metric) for metric in overall}
    for found in (metrics, sweep.metrics(arm, run, extras=True)):
        finals |= {names.metric_key(m, c): value for c in found for m, value in found[c].items()}
    return [Measurement(key, step, _finite(value)) for key, value in finals.items()]


def _aggregates(sweep: Sweep, arm: Arm) -> list[Measurement]:
    """The mean and its 95% interval over the seeds that are done, and how many are not."""
    from trustlab.stats.intervals import mean_interval

    outcomes = Counter(sweep.outcome(arm, run) for run in arm.runs)
    done = [run for run in arm.runs if sweep.outcome(arm, run) == "done"]
    samples: dict[tuple[str, int], list[float]] = defaultdict(lambda: [math.nan] * len(done))
    until, last = arm.steps if arm.fraction < 1 else math.inf, final_step(sweep, arm, done)
    for index, run in enumerate(done):
        for key, step, value in _curves(sweep, run, until) + _finals(sweep, arm, run, last):
            samples[key, step][index] = value
    points = [Measurement(f"seeds {state}", last, float(outcomes[state])) for state in ENDED]
    if not samples:
        return points
    for (key, step), mean, low, high, n in zip(samples, *mean_interval(list(samples.values())), strict=True):
        points.append(Measurement(key, step, _finite(mean)))
        if n > 1:
            points += [
                Measurement(f"{key} low", step, _finite(low)),
                Measurement(f"{key} high", step, _finite(high)),
            ]
        if n < len(done) and not key.startswith(f"{names.CURVES}/"):
            points.append(Measurement(f"{key} n", step, float(n)))
    return points


def _position_tags(sweep: Sweep, arm: Arm, level: str) -> dict[str, str]:
    """The axes are tags as well as parameters: a grid's value may be a whole mapping, or a preset."""
    tags = {"level": level, "mlflow.runColor": _colour(sweep, arm)}
    tags |= {"stage": arm.labels.get("seeds", "tuning")} if studies.is_study(sweep) else {}
    return tags | {f"axis.{names.key(axis)}": names.value(at) for axis, at in arm.labels.items()}


def _colour(sweep: Sweep, arm: Arm) -> str:
    """By its place among the arms that it is shown with: a study's test arms start again."""
    peers = studies.tested_arms(sweep) if studies.TEST_LABEL.items() <= arm.labels.items() else sweep.arms
    place = next(place for place, peer in enumerate(peers) if peer.name == arm.name)
    if place < len(_COLOURS):
        return _COLOURS[place]
    # Steps of the golden ratio keep any number of hues apart.
    parts = colorsys.hls_to_rgb(place * 0.618034 % 1, 0.3 + 0.1 * (place % 3), 0.7)
    return "#" + "".join(f"{round(255 * part):02X}" for part in parts)


def _provenance(provenance: dict[str, str]) -> dict[str, str]:
    special = {"git_commit": "mlflow.source.git.commit", "git_dirty": "mlflow.source.git.dirty", "cpu": "cpu"}
    return {special.get(name, f"version.{name}"): names.value(value) for name, value in provenance.items()}


def _short(name: str) -> str:
    """MLflow keeps 250 characters of a run's name."""
    return name if len(name) <= 220 else f"{name[:110]}…{name[-109:]}"


def _finite(value: float) -> float:
    """MLflow would store infinity as the largest number, which ranks best."""
    return float(value) if math.isfinite(value) else math.nan
