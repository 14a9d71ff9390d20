"""`--dry-run`: the arms, the runs still to do and about how long they will take."""

import math
import sys
from collections import Counter
from collections.abc import Iterator

import psutil
from rich.console import Console
from rich.table import Table

from trustlab.plugin import Run, trainer_of
from trustlab.plugin.commands import literal
from trustlab.spec.search import Search
from trustlab.spec.sweep import Spec
from trustlab.store.files import Folder
from trustlab.store.reuse import reusable
from trustlab.store.sweep import Sweep, read_manifest
from trustlab.sweep.cluster.resources import Capacity, cores
from trustlab.sweep.planning.jobs import Job, ShorterRuns, ancestors, missing
from trustlab.sweep.planning.preflight import check_runnable, confirm
from trustlab.sweep.planning.prepare import prepare
from trustlab.wording import counted, duration

MAX_ROWS = 100
START_SECONDS = 20
"""For Ray and its workers to start, and for the report."""


def show_dry_run(spec: Spec, workspace: Folder, console: Console, keep_runs: bool = False) -> None:
    sweep = prepare(spec, workspace, keep_runs=keep_runs)
    check_runnable(sweep)
    confirmed = confirm(spec, sweep, every_arm=True)
    jobs = _own_jobs(sweep, missing(sweep, reusable(sweep) if spec.outline.reuse else ()))
    to_do = {job.run.id for job in jobs}
    table = Table("arm", "env", "steps", "seeds", "to do", box=None, pad_edge=False)
    table.columns[0].overflow = "fold"
    for arm in sweep.arms[:MAX_ROWS]:
        numbers = arm.steps, len(arm.seeds), sum(run.id in to_do for run in arm.runs)
        table.add_row(literal(arm.name), literal(arm.settings.env.id), *(f"{number:,}" for number in numbers))
    console.print(table)
    if len(sweep.arms) > MAX_ROWS:
        console.print(f"and {len(sweep.arms) - MAX_ROWS:,} more arms")
    for arm in sweep.arms[:MAX_ROWS]:
        with sweep.trying(Run(arm.settings, arm.pick(None))) as run:
            line = confirmed.get(arm.name) or trainer_of(arm.settings).preview(run)
        if line:
            console.print(literal(line), soft_wrap=True)
    for line in _continuations(sweep, _lengthened(spec, sweep) if spec.outline.search else jobs):
        console.print(literal(line), soft_wrap=True)
    runs = len({run.id for arm in sweep.arms for run in arm.runs})
    for line in _summary(spec, runs, len(jobs), _cpu_seconds(sweep, jobs)):
        console.print(literal(line), soft_wrap=True)
    capacity = Capacity(sweep, jobs)
    # Only Ray counts GPUs, so they are taken to be there.
    here = capacity.request | {"CPU": cores(), "memory": psutil.virtual_memory().total}
    if jobs and (lack := capacity.lack([here])):
        console.print(f"It would be refused on this machine: a run {lack}.", soft_wrap=True)


def _own_jobs(sweep: Sweep, jobs: list[Job]) -> list[Job]:
    """A run that waits for an ancestor gets a job of its own, in place of the ancestor's."""
    asked, whole = {job.run.id: job for job in jobs}, dict[str, Job]()
    for arm in sweep.arms:
        for run in arm.runs:
            if job := next((asked[each.id] for each in (run, *ancestors(run)) if each.id in asked), None):
                whole[run.id] = job if job.run.id == run.id else Job(run, arm.steps, {}, job.reached)
    return list(whole.values())


def _lengthened(spec: Spec, sweep: Sweep) -> list[Job]:
    """A study's points aren't known before it runs. Its stored ones, at the new length, stand in for them."""
    before, jobs = read_manifest(sweep.folder), []
    trains = {(arm.labels.get("arm"), arm.task): arm.settings.train for arm in spec.arms}
    for arm in before.arms if before else ():
        train = trains.get((arm.labels.get("arm"), arm.task))
        if not train or "round" in arm.labels or arm.settings.parent:
            continue
        if train.steps > arm.settings.train.steps:
            longer = arm.settings.replacing(train=train)
            jobs += [Job(Run(longer, seed), train.steps, {}, 0) for seed in arm.seeds]
    return jobs


def _continuations(sweep: Sweep, jobs: list[Job]) -> Iterator[str]:
    shorter_runs = ShorterRuns(sweep)
    fresh = (job for job in jobs if not ((record := sweep.record(job.run)) and record.steps))
    found = filter(None, (shorter_runs.find(job.run, job.steps) for job in fresh))
    kinds = Counter((each.run.settings.train.steps, each.obstacle) for each in found)
    for (steps, obstacle), n in kinds.items():
        stored = f"the stored {'runs' if n > 1 else 'run'} of {steps:,} steps"
        cannot = f"can't go on from {stored}: {obstacle}"
        yield f"{counted(n, 'run')} {cannot if obstacle else f'will go on from {stored}'}."


def _summary(spec: Spec, runs: int, to_do: int, seconds: float) -> Iterator[str]:
    if search := spec.outline.search:
        lines, most = _study_summary(spec, search)
        yield from ("", *lines)
        if search.time:
            return
        seconds, to_do = seconds / to_do * most if to_do else math.nan, most
    else:
        yield f"\n{spec.name}: {runs:,} runs, {runs - to_do:,} stored, {to_do:,} to do."
    if until := spec.outline.until:
        yield f"Seeds are added, up to {until.max_seeds}, until {' and '.join(until.compare)} differ."
    used = max(1, min(to_do, cores(), int(cores() / spec.outline.resources.cpus)))
    if math.isnan(seconds):
        yield "No estimate of the time until one of these runs has been trained."
    elif to_do:
        wall = duration(START_SECONDS + seconds / used)
        yield f"Roughly {duration(seconds)} of CPU: about {wall} on {used} of this machine's cores."


def _study_summary(spec: Spec, search: Search) -> tuple[list[str], int]:
    """Also gives the most runs that it may train."""
    seeds, tasks, arms = spec.outline.seeds, len(spec.tasks), bool(spec.outline.arms)
    tests, tuned = len(search.held_out(seeds)), tasks - len(set(search.test_tasks))
    finalists, lines, most = search.finalists_for(arms), [], 0 if arms else tasks * tests
    limits = [counted(search.runs, "run")] if search.runs else []
    limits += [duration(search.time)] if search.time else []
    for each in spec.arm_searches:
        points = each.search.points
        if points == each.search.size and each.search.ranges:
            points += 1  # The defaults may lie off a grid.
        most += min(points * tuned * len(seeds), search.runs or sys.maxsize)
        most += (finalists * tasks + tuned * (tuned > 1)) * tests
        tried = f"{counted(each.search.points, 'point')} on"
        if search.sampler == "pbt":
            tried = f"{search.points:,} members in {search.rounds} rounds on"
        elif limits:
            tried = f"the points that fit in {' and '.join(limits)}, each on up to"
        lines.append(
            f"{each.arm or spec.name}: {tried} {counted(len(seeds), 'seed')}"
            f"{f' of {tuned} tasks' * (tuned > 1)} vary {', '.join(each.search.ranges) or 'nothing'}."
        )
    bound = "" if search.time else f" At most {most:,} runs, less any already stored."
    lines.append(
        f"Then the best {finalists} {'of each arm' if arms else 'and these defaults'} train on {tests:,} "
        f"test seeds{f' of all {tasks} tasks' * (tasks > 1)}.{bound}"
    )
    return lines, most


def _cpu_seconds(sweep: Sweep, jobs: list[Job]) -> float:
    """From stored runs of the same shape, or else the trainer's guess. NaN if only running it can show."""
    records = ((arm, sweep.record(run)) for arm in sweep.arms for run in arm.runs[:3])
    by_shape = {arm.settings.shape(): r.cpu_seconds / r.steps for arm, r in records if r and r.steps}
    rates = {}
    for settings, run in {job.run.settings.fingerprint: job.run for job in jobs if job.effort}.items():
        if (shape := run.settings.shape()) not in by_shape:
            with sweep.trying(run) as local:
                by_shape[shape] = trainer_of(run.settings).seconds_a_step(local, sweep.manifest.engine)
        rates[settings] = by_shape[shape]
    return sum(job.effort * rates[job.run.settings.fingerprint] for job in jobs if job.effort)
