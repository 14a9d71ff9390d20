"""One run of a program, followed while it goes."""

import math
import os
import shlex
import tempfile
import threading
import time
from bisect import bisect_left
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import cast

from trustlab.errors import InputError
from trustlab.plugin import Run, Snapshot, Training
from trustlab.trainers.command import printed
from trustlab.trainers.command.line import CommandLine
from trustlab.trainers.command.process import Process, ending
from trustlab.trainers.command.settings import CommandSettings
from trustlab.trainers.command.workplace import Workplace
from trustlab.trainers.command.written import PRINTED, Report, Written
from trustlab.trainers.history import JOURNAL, History, summarise

STEP_NAMES = (
    *("steps", "step", "global_step", "time/total_timesteps", "timesteps", "num_timesteps", "timestep"),
    *("total_steps", "total_timesteps", "env_steps", "iteration", "iter", "update", "epoch", "episode"),
)
"""Of those in a report, the first is its step."""
MOST_METRICS = 100
POLL = 0.25
SETTLING = 5.0
"""The most seconds that a pruned program gets to finish writing, since many save just after they report."""


class Script(Training):
    """Its progress is that of the sweep's `metric`. The program is started only if there is more to do."""

    def __init__(self, run: Run, metric: str) -> None:
        assert run.folder
        run.folder.mkdir(parents=True, exist_ok=True)
        self._run, self._folder, self._metric = run, run.folder, metric
        self._settings, self._end = cast(CommandSettings, run.settings.agent), run.settings.train.steps
        self._history, self._lock, self._stack = History(run.folder), threading.Lock(), ExitStack()
        self._stack.callback(self._history.close)
        self._changed, self._stopping = threading.Event(), threading.Event()
        self._follower: threading.Thread | None = None
        self._error: BaseException | None = None
        self._notes: dict[str, None] = {}
        self._until, self._heard, self._last_line = self._end, False, ""

    def advance(self, until: int) -> None:
        self._until = until
        if self._progress() < until and not self._follower:
            self._start()
        if self._progress() < until:
            self._changed.wait(1)
            self._changed.clear()
        self.steps, self.waiting, self._heard = self._progress(), not self._heard, False
        if self._error and self.steps < until:
            raise self._error

    def snapshot(self, index: int) -> Snapshot:
        with self._lock:
            steps = self._history.steps(self._metric)
            at_rung = self._until <= self.steps < self._end
            history = self._history.until(steps[bisect_left(steps, self._until)] if at_rung else math.inf)
        state, curves = summarise(history, self._end)
        diverged = (
            self.steps >= self._end and self._metric in history and self._metric not in state["metrics"]
        )
        notes = [*self._notes, *[f'Diverged: "{self._metric}" ended as NaN or infinity.'] * diverged]
        return Snapshot(self.steps, state, curves, diverged, notes)

    def close(self) -> None:
        deadline = time.monotonic() + SETTLING * (self.steps >= self._until)
        while self._follower and self._follower.is_alive() and time.monotonic() < deadline:
            files = _sizes(self._folder)
            self._follower.join(POLL)
            if files == _sizes(self._folder):
                break
        self._stopping.set()
        if self._follower:
            self._follower.join()
        self._stack.close()

    def _progress(self) -> int:
        """A study's rung is the first report at or past it, however far the program has got meanwhile."""
        with self._lock:
            steps, ended = self._history.steps(self._metric), self._history.ended == self._end
            place = bisect_left(steps, self._until) if self._until < self._end else len(steps)
            if ended and place == len(steps):
                return self._end
            return int(min(steps[min(place, len(steps) - 1)] if steps else 0, self._end - 1))

    def _start(self) -> None:
        scratch = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="trustlab-")))
        self._place = Workplace(self._folder, self._run.homes)
        self._stack.callback(self._place.clear)
        self._written, line = Written(self._folder, scratch / "logged"), CommandLine(self._run)
        process = Process(line, self._run.seed, self._folder, self._place.path, scratch)
        self._follower = threading.Thread(target=self._follow, args=(process, line), daemon=True)
        self._follower.start()

    def _follow(self, process: Process, line: CommandLine) -> None:
        """In a thread, so that nothing the program prints waits for the driver."""
        try:
            try:
                due = time.monotonic() + POLL
                while (status := process.poll()) is None and not self._stopping.is_set():
                    self._take_lines(process.lines(POLL))
                    if (began := time.monotonic()) > due:
                        self._take(self._written.read())
                        due = time.monotonic() + max(POLL, 20 * (time.monotonic() - began))
            finally:
                process.end()
            self._take_lines(process.last_lines())
            self._take(self._written.read())
            if status is not None:
                self._conclude(status, shlex.join(line.words))
        except BaseException as error:
            self._error = error
        self._changed.set()

    def _conclude(self, status: int, command: str) -> None:
        self._notes |= self._written.notes
        for name in self._place.shared_writes():
            self._notes[f"{name} is too large to copy, so all runs share it, and one wrote to it."] = None
        if status:
            raise InputError(
                f"{command}\nIt {ending(status)}{': ' * bool(self._last_line)}{self._last_line[:300]}"
            )
        if not self._history.names:
            raise InputError(
                f"{command}\n{''.join(f'{note}. ' for note in self._notes)}It gave no metric: have it "
                'print one as "return=1.5", or describe its lines in agent.script.pattern'
            )
        self._place.clear()
        self._place.unpack()
        with self._lock:
            self._history.end(self._end)

    def _take_lines(self, lines: Iterable[str]) -> None:
        for self._last_line in lines:
            self._take([Report(printed.parse(self._last_line, self._settings.script.pattern), None, PRINTED)])

    def _take(self, reports: Iterable[Report]) -> None:
        chosen = self._settings.script.step
        for values, step, source in reports:
            names = STEP_NAMES if chosen is None else (chosen,)
            name = next((n for n in names if n != self._metric and 0 <= values.get(n, -1) < 2**53), None)
            if name and (step is None or chosen) and len(values) > 1:
                step = int(values.pop(name))
            with self._lock:
                known = set(self._history.names)
                for new in (new for new in values if new not in known and new != self._metric):
                    if len(known) < MOST_METRICS:
                        known.add(new)
                    else:
                        self._notes[f"Only the first {MOST_METRICS} of the program's metrics are kept."] = (
                            None
                        )
                if kept := {name: x for name, x in values.items() if name in known or name == self._metric}:
                    self._history.add(kept, None if chosen == "reports" else step, source)
            self._heard |= bool(values)
            if self._metric in values and self._until < self._end and self._progress() >= self._until:
                self._changed.set()


def _sizes(folder: Path) -> dict[Path, int]:
    sizes = {}
    for path in (Path(inside, name) for inside, _, names in os.walk(folder) for name in names):
        with suppress(OSError):
            sizes[path] = 0 if path.name == JOURNAL else path.lstat().st_size
    return sizes
