"""`--dry-run`: the arms, the runs still to do and about how long they will take."""

import math
import os
from collections.abc import Iterator

from rich.console import Console
from rich.table import Table as Grid

from trustlab.plugin import trainer_of
from trustlab.plugin.commands import literal
from trustlab.spec.sweep import Spec
from trustlab.store.files import Folder
from trustlab.store.reuse import reusable
from trustlab.sweep.forecast import Forecast
from trustlab.sweep.packing import missing
from trustlab.sweep.prepare import check_runnable, prepare
from trustlab.wording import duration

MOST_ROWS = 100
START_SECONDS = 20
"""For Ray and its workers to start, and for the report."""


def preview(spec: Spec, workspace: Folder, console: Console) -> None:
    sweep = prepare(spec, workspace)
    check_runnable(sweep)
    jobs = missing(sweep, reusable(sweep) if spec.outline.reuse else ())
    to_do = {job.run.id for job in jobs}
    table = Grid("arm", "env", "steps", "seeds", "to do", box=None, pad_edge=False)
    table.columns[0].overflow = "fold"
    for arm in sweep.arms[:MOST_ROWS]:
        numbers = arm.steps, len(arm.seeds), sum(run.id in to_do for run in arm.runs)
        table.add_row(literal(arm.name), literal(arm.settings.env.id), *(f"{number:,}" for number in numbers))
    console.print(table)
    if len(sweep.arms) > MOST_ROWS:
        console.print(f"and {len(sweep.arms) - MOST_ROWS:,} more arms")
    for arm in sweep.arms[:MOST_ROWS]:
        if line := trainer_of(arm.settings).preview(sweep.local_run(arm, None)):
            console.print(literal(line), soft_wrap=True)
    runs = len({run.id for arm in sweep.arms for run in arm.runs})
    for line in _summary(spec, runs, len(jobs), Forecast(sweep).cpu_seconds(jobs)):
        console.print(literal(line), soft_wrap=True)


def _summary(spec: Spec, runs: int, to_do: int, seconds: float) -> Iterator[str]:
    search, until, seeds = spec.outline.search, spec.outline.until, spec.outline.seeds
    if search:
        tests = len(search.held_out(seeds))
        most = search.points * len(seeds) + (search.finalists + 1) * tests
        yield (
            f"\n{spec.name}: {search.points:,} points on {len(seeds):,} seeds "
            f"vary {', '.join(search.ranges)}; "
            f"then the best {search.finalists} and these defaults train on {tests:,} test seeds. "
            f"At most {most:,} runs, less any already stored."
        )
        seconds, to_do = seconds / to_do * most if to_do else math.nan, most
    else:
        yield f"\n{spec.name}: {runs:,} runs, {runs - to_do:,} stored, {to_do:,} to do."
    if until:
        yield f"Seeds are added, up to {until.max_seeds}, until {' and '.join(until.compare)} differ."
    cores = min(to_do, os.cpu_count() or 1)
    if math.isnan(seconds):
        yield "No estimate of the time until one of these runs has been trained."
    elif to_do:
        wall = duration(START_SECONDS + seconds / cores)
        yield f"Roughly {duration(seconds)} of CPU: about {wall} on {cores} of this machine's cores."
