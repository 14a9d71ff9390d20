"""The jobs that a sweep still lacks, the stored runs that they go on from, and their packs."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, zip_longest
from typing import NamedTuple
from weakref import WeakKeyDictionary

from trustlab.plugin import Run, RunSettings, Train, task_of, trainer_of
from trustlab.plugin.run import result_key
from trustlab.plugin.settings import Evaluation
from trustlab.store.run import provenance
from trustlab.store.run.records import Record
from trustlab.store.sweep import Sweep

_IGNORED = ("cpu", "trustlab", "optuna")
"""The driver's CPU needn't be the workers', and the other two change no run."""

_unnamed: WeakKeyDictionary[Sweep, dict[str, Train | None]] = WeakKeyDictionary()
"""The length of each stored run that no arm names. Their records are read once."""


@dataclass
class Job:
    """Train a run to `steps`, then evaluate it."""

    run: Run
    steps: int
    tests: dict[str, Evaluation]
    reached: int
    """How far it is known to have come."""
    start: Run | None = None
    """The same run at fewer steps, whose last checkpoint it begins with."""

    @property
    def effort(self) -> int:
        """Steps left to train, as a rough measure of time."""
        return 0 if trainer_of(self.run.settings).baseline_for else max(self.steps - self.reached, 0)


def missing(sweep: Sweep, skip: Iterable[str] = ()) -> list[Job]:
    """One job for each run that lacks a result, but for the ids in `skip`: its earliest result first.

    A run that is yet to begin waits for its parent, whose job stands in for its own.
    """
    skipped, jobs, shorter_runs = set(skip), dict[str, Job](), ShorterRuns(sweep)

    def job_for(run: Run, steps: int) -> Job:
        if (record := sweep.record(run)) and record.steps:
            return Job(run, steps, {}, record.steps)
        if (shorter := shorter_runs.find(run, steps)) and not shorter.obstacle:
            return Job(run, steps, {}, shorter.reached, shorter.run)
        if not (parent := run.parent):
            return Job(run, steps, {}, 0)
        record = sweep.record(parent)
        if parent.id in skipped or (record and record.ended):
            return Job(run, steps, {}, record.steps if record else 0)
        return job_for(parent, parent.settings.train.steps)

    for arm in sorted(sweep.arms, key=lambda arm: arm.steps):
        tests = {variant.result_key: variant.evaluation for variant in (arm, *sweep.variants(arm))}
        for run in arm.runs:
            record = sweep.record(run)
            lacking = {name: test for name, test in tests.items() if not record or name not in record.tests}
            if lacking and run.id not in skipped and not (record and record.diverged):
                job = jobs.get(run.id) or job_for(run, arm.steps)
                job = jobs.setdefault(job.run.id, job)
                if job.run.id != run.id:
                    job.tests[result_key(arm.evaluation, job.steps)] = arm.evaluation
                elif job.steps == arm.steps:
                    job.tests |= lacking
    return list(jobs.values())


def preferred_pack_size(job: Job) -> int:
    return job.run.settings.agent.largest_pack


def cut(
    jobs: Sequence[Job], workers: int, largest: Callable[[Job], int] = preferred_pack_size
) -> list[list[Job]]:
    """Packs as large as their trainer prefers, yet enough of them that all workers finish together.

    Seeds go in order and shapes take turns, so that an unfinished sweep has something of every arm.
    """
    shapes = {id(job.run.settings): job.run.settings for job in jobs}
    shape_of = {key: settings.shape() for key, settings in shapes.items()}
    groups: dict[Hashable, list[Job]] = defaultdict(list)
    for job in sorted(jobs, key=lambda job: job.run.seed):
        groups[shape_of[id(job.run.settings)], job.steps, job.reached].append(job)
    share = math.ceil(sum(job.effort > 0 for job in jobs) / workers) or len(jobs)
    packs = []
    for group in groups.values():
        distinct = {job.run.settings.fingerprint: job for job in group}.values()
        packs.append(_divide(group, min(share, *map(largest, distinct)), workers))
    in_turn = [pack for pack in chain(*zip_longest(*packs)) if pack]
    return sorted(in_turn, key=lambda pack: pack[0].effort == 0)


def _divide(group: list[Job], most: int, workers: int) -> list[list[Job]]:
    count = math.ceil(len(group) / most)
    if len(group) >= 2 * workers:
        count = min(len(group), workers * math.ceil(count / workers))
    return [group[len(group) * i // count : len(group) * (i + 1) // count] for i in range(count)]


class Shorter(NamedTuple):
    run: Run
    reached: int
    obstacle: str | None
    """Why going on from it would not give the result of a fresh run."""


def needed(sweep: Sweep) -> set[str]:
    """The ids of its arms' runs, and of all that those descend from."""
    return {each.id for arm in sweep.arms for run in arm.runs for each in (run, *ancestors(run))}


def ancestors(run: Run) -> Iterator[Run]:
    """The nearest first."""
    while parent := run.parent:
        yield (run := parent)


class ShorterRuns:
    """Finds the shorter runs in a sweep's folder as it is just now."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self._shortened: dict[tuple[str, int], list[RunSettings]] = {}

    def find(self, run: Run, steps: int) -> Shorter | None:
        """For `run` on its way to `steps`: the longest that it can go on from, or else the longest."""
        found = []
        for settings in self._candidates(run.settings, steps):
            other = Run(settings, run.seed)
            record = self._sweep.record(other) if other.id in self._stored else None
            if record and record.ended and not record.diverged:
                found.append(Shorter(other, record.steps, _obstacle(settings, record, run.settings)))
                if not found[-1].obstacle:
                    return found[-1]
        return found[0] if found else None

    def _candidates(self, settings: RunSettings, steps: int) -> list[RunSettings]:
        if (key := (settings.fingerprint, steps)) not in self._shortened:
            trains = (train for train in self._trains if train.steps < steps)
            self._shortened[key] = [settings.replacing(train=train) for train in trains]
        return self._shortened[key]

    @cached_property
    def _stored(self) -> set[str]:
        return set(self._sweep.runs.folder.names())

    @cached_property
    def _trains(self) -> list[Train]:
        """The longest first."""
        sweep, known = self._sweep, _unnamed.setdefault(self._sweep, {})
        for name in self._stored - known.keys() - {run.id for arm in sweep.arms for run in arm.runs}:
            known[name] = _train(sweep.runs.record(name))
        trains = {arm.settings.train for arm in sweep.arms} | set(filter(None, known.values()))
        return sorted(trains, key=lambda train: (train.steps, train.span), reverse=True)


def _train(record: Record | None) -> Train | None:
    return Train.model_validate(record.settings["train"]) if record and "train" in record.settings else None


def _obstacle(shorter: RunSettings, record: Record, longer: RunSettings) -> str | None:
    shorter, trainer = shorter.replacing(train=_train(record) or shorter.train), trainer_of(longer)
    if record.deleted:
        return f"its file {record.deleted[0]} was deleted"
    if reason := trainer.cannot_continue(shorter):
        return reason
    if shorter.train.span != longer.train.span:
        phases = task_of(longer).phases(longer) if trainer.needs_task else []
        names = dict.fromkeys([*trainer.schedules(longer), *(phase.label for phase in phases)])
        if names or not trainer.needs_task:
            listed = " and ".join(f'"{name}"' for name in names) or "the code's own schedules"
            return (
                f"{listed} followed a length of {shorter.train.span:,} steps, which is now "
                f'{longer.train.span:,}; one "train.horizon" for both runs fixes that length'
            )
    libraries = {name: version for name, version in record.provenance.items() if name not in _IGNORED}
    if changes := provenance.differences(libraries, provenance.versions()):
        return f"it was trained before these changes: {', '.join(changes)}"
    return None
