"""What a sweep still lacks, and how that is cut into packs."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest

from trustlab.plugin import trainer_of
from trustlab.plugin.arm import result_key
from trustlab.plugin.run import Run
from trustlab.plugin.settings import Evaluation
from trustlab.store.sweep import Sweep
from trustlab.sweep.lineage import Lengths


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
    skipped, jobs, lengths = set(skip), dict[str, Job](), Lengths(sweep)

    def job_for(run: Run, steps: int) -> Job:
        if (record := sweep.record(run)) and record.steps:
            return Job(run, steps, {}, record.steps)
        if (shorter := lengths.shorter(run, steps)) and not shorter.obstacle:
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


def as_pays(job: Job) -> int:
    return job.run.settings.agent.largest_pack


def cut(jobs: Sequence[Job], workers: int, largest: Callable[[Job], int] = as_pays) -> list[list[Job]]:
    """Packs as large as pays, yet enough of them that all workers finish together.

    Seeds go in order and shapes take turns, so that an unfinished sweep has something of every arm.
    """
    shapes = {id(job.run.settings): job.run.settings for job in jobs}
    shape_of = {key: settings.shape() for key, settings in shapes.items()}
    groups: dict[Hashable, list[Job]] = defaultdict(list)
    for job in sorted(jobs, key=lambda job: job.run.seed):
        groups[shape_of[id(job.run.settings)], job.steps, job.reached].append(job)
    share = math.ceil(sum(job.effort > 0 for job in jobs) / workers) or len(jobs)
    packs = [
        _divide(group, min(share, *map(largest, _distinct(group))), workers) for group in groups.values()
    ]
    in_turn = [pack for pack in chain(*zip_longest(*packs)) if pack]
    return sorted(in_turn, key=lambda pack: pack[0].effort == 0)


def _distinct(group: list[Job]) -> Iterable[Job]:
    return {job.run.settings.fingerprint: job for job in group}.values()


def _divide(group: list[Job], most: int, workers: int) -> list[list[Job]]:
    count = math.ceil(len(group) / most)
    if len(group) >= 2 * workers:
        count = min(len(group), workers * math.ceil(count / workers))
    return [group[len(group) * i // count : len(group) * (i + 1) // count] for i in range(count)]
