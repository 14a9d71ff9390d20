"""How far a sweep has come, and which runs are silent: on standard error, and in its folder for `status`."""

import html
import math
import sys
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from importlib import import_module
from typing import Any

from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar

from trustlab.store.control.overview import STATUS
from trustlab.store.run.records import LOG
from trustlab.store.sweep import Sweep
from trustlab.sweep.messages import say, stderr
from trustlab.sweep.planning.jobs import Job
from trustlab.wording import duration

NOTICEABLE = 30.0
"""Seconds without progress or output after which a run is pointed out."""
MAX_POINTED_OUT = 3
"""Silent runs get a line each, but in some sweeps every run is quiet."""
LINE_INTERVAL = 10
"""Seconds between lines without a terminal, as in a job's log."""


class Silence:
    """Since a pack's last sign of life. A worker whose run prints without reporting still stores its log."""

    def __init__(self, sweep: Sweep, runs: Collection[str]) -> None:
        """`runs` are the ids of those that haven't ended, any of which may be the cause."""
        self.runs, self._sweep, self._folder = runs, sweep, sweep.runs.folder / next(iter(runs), "")
        self._since = self._looked = time.monotonic()
        self._log: tuple[int, int] | None = None

    def noticeable(self) -> bool:
        if (now := time.monotonic()) - self._looked > NOTICEABLE / 6:
            self._looked, log = now, self._folder.stamp(LOG)
            if log != self._log:
                self._since, self._log = now, log
        return now - self._since > NOTICEABLE

    def __str__(self) -> str:
        first, *rest = self.runs
        others = f" (or one of the {len(rest)} others in its pack)" if rest else ""
        length = duration(time.monotonic() - self._since)
        return f"{self._sweep.run_name(first)}{others} has been silent for {length}"


class Progress:
    """Of one stage at a time: a plain sweep has one, a study one for each batch and rung."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        self._bar: Bar | None = None
        self._jobs: dict[str, Job] = {}
        self._efforts: dict[str, int] = {}
        self._display: Any = None
        self._stage = self._runs = self._failed = self._effort = 0
        self._start: tuple[float, int] | None = None
        self._shown = self._printed = 0.0
        self._pointed_out: set[str] = set()

    def begin(self, jobs: list[Job]) -> None:
        if jobs:
            self._jobs, self._efforts, self._start = {}, {}, None
            self._stage += 1
            self._runs = self._failed = self._effort = 0
            self.add(jobs)

    def add(self, jobs: list[Job]) -> None:
        self._jobs |= {job.run.id: job for job in jobs}
        self._efforts |= {job.run.id: job.effort for job in jobs}
        effort = sum(job.effort for job in jobs)
        self._runs, self._effort = self._runs + len(jobs), self._effort + effort
        self._start = self._start and (self._start[0], self._start[1] + effort)

    def end(self, job: Job, failed: bool) -> None:
        self._jobs.pop(job.run.id, None)
        self._failed += failed
        if self._start is None:  # The first progress is shown at once, however short the sweep.
            self._shown = 0.0

    def show(self, packs: Iterable[Silence]) -> None:
        """`packs` has an item for each pack under way."""
        now = time.monotonic()
        if now - self._shown < 1 + self._runs / 20_000:
            return
        self._shown, left = now, sum(job.effort for job in self._jobs.values())
        if self._start is None and (left < self._effort or len(self._jobs) < self._runs):
            self._start = now, left
        since, then = self._start or (now, left)
        seconds = (now - since) * left / (then - left) if then > left else None
        packs = [pack for pack in packs if pack.runs]
        quiet, under_way = [pack for pack in packs if pack.noticeable()], sum(len(p.runs) for p in packs)
        for pack in quiet:
            first = next(iter(pack.runs))
            if first not in self._pointed_out and len(self._pointed_out) < MAX_POINTED_OUT:
                self._pointed_out.add(first)
                say(f'{pack}. "limits: {{silence: 10m}}" in the spec would stop such a run.')
        self._store(under_way, seconds, quiet)
        if self._start and self._jobs:
            # Each run counts by its part that is done, so this is never behind the share of whole ones.
            parts = (
                job.effort / self._efforts[run] if self._efforts[run] else 1
                for run, job in self._jobs.items()
            )
            share = 1 - sum(parts) / self._runs
            self._draw(min(share, 0.99), self._describe(under_way, seconds, quiet), now)

    def _store(self, running: int, seconds: float | None, quiet: list[Silence]) -> None:
        silent = list(map(str, quiet))
        status = {"running": running, "seconds_left": seconds, "silent": silent, "updated": time.time()}
        with suppress(OSError):  # A full disk is reported by whoever can't store a result.
            self.sweep.write(STATUS, status)

    def close(self) -> None:
        if self._runs and not self._jobs:
            self._store(0, None, [])
            self._printed = -math.inf
            self._draw(1, self._describe(0, None, []), time.monotonic())
        if self._bar:
            self._bar.stop()

    def _describe(self, running: int, seconds: float | None, quiet: list[Silence]) -> str:
        parts = [f"{self._runs - len(self._jobs) - self._failed} of {self._runs} runs done"]
        parts += [f"{running} under way"] if running else []
        parts += [f"{self._failed} failed"] if self._failed else []
        parts += [f"{sum(len(each.runs) for each in quiet)} silent"] if quiet else []
        parts += [f"about {duration(seconds)} left"] if seconds and not quiet else []
        return (f"stage {self._stage}: " if self._stage > 1 else "") + ", ".join(parts)

    def _draw(self, share: float, text: str, now: float) -> None:
        # MLflow may be importing it on the mirror's thread, and `import_module` waits for that.
        shell = import_module("IPython").get_ipython() if "IPython" in sys.modules else None
        if hasattr(shell, "kernel"):  # In a notebook.
            from IPython.display import HTML, display

            shown = HTML(
                f'<progress value="{share}"></progress> {int(100 * share)}% trained: {html.escape(text)}'
            )
            if self._display:
                self._display.update(shown)
            else:
                self._display = display(shown, display_id=True)
            return
        if not stderr.is_terminal:
            if now - self._printed >= LINE_INTERVAL:
                self._printed = now
                say(f"{int(100 * share):3}% trained: {text}")
            return
        if self._bar is None:
            columns = BarColumn(24), TextColumn("{task.percentage:3.0f}% trained: {task.description}")
            self._bar = Bar(*columns, console=stderr, refresh_per_second=2)
            self._bar.add_task(text, total=1)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=share, description=text)
