"""One run of a program, followed while it goes."""

import json
import math
import os
import signal
import tempfile
import threading
import time
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import cast

from trustlab.errors import InputError
from trustlab.plugin import Run, Snapshot, Training
from trustlab.plugin.score import FROM, matches, short_name
from trustlab.project.sandbox import Sandbox
from trustlab.secrets import is_secret
from trustlab.trainers.command.checkpoints import CheckpointWatcher
from trustlab.trainers.command.command_line import CommandLine
from trustlab.trainers.command.parsing import ParserMonitor
from trustlab.trainers.command.process import Process
from trustlab.trainers.command.settings import CommandSettings
from trustlab.trainers.metrics.files import FilesReader
from trustlab.trainers.metrics.history import JOURNAL, History, ReportedMetric
from trustlab.trainers.metrics.results import divergence_note, make_snapshot
from trustlab.trainers.metrics.sources import Report, Source, SourcePooler
from trustlab.trainers.metrics.stdout import StdoutReader, take_step
from trustlab.trainers.metrics.trackers import TrackerReader

MOST_METRICS = 1000
"""The limit for each kind of source. One name in two files counts twice."""
MOST_RESTARTS = 2
"""How often a program that SIGTERM interrupts is started again, before its run counts as failed."""
POLL = 0.25
OBSERVED = ".observed.json"
"""What the program read and loaded. It is written before the journal says that the program has ended."""
SETTLING = 5.0
"""The most seconds that a pruned program gets to finish writing, since many save just after they report."""


class ScriptTraining(Training):
    """Its progress is that of the sweep's `metric`. The program is started only if there is more to do."""

    def __init__(self, run: Run, metric: str) -> None:
        assert run.folder
        run.folder.mkdir(parents=True, exist_ok=True)
        self._run, self._folder, self._metric = run, run.folder, metric
        self._settings, self._end = cast(CommandSettings, run.settings.agent), run.settings.train.steps
        self._ranked = self._settings.script.sources == "ranked"
        self._history, self._lock = History(run.folder, self._ranked), threading.Lock()
        self._stack, self._interrupted = ExitStack(), False
        self._changed, self._stopping = threading.Event(), threading.Event()
        self._follower: threading.Thread | None = None
        self._sandboxes: list[Sandbox] = []
        """One for each time that the program was started."""
        self._error: BaseException | None = None
        self._notes: dict[str, None] = {}
        self._until, self._active, self._last_lines = self._end, False, deque([""], maxlen=20)

    def advance(self, until: int) -> None:
        self._until = until
        if self._interrupted and self._follower:
            self._follower.join()
            self._stack.close()
            self._follower, self._interrupted = None, False
        if self._progress() < until and not self._follower:
            self._start()
        if self._progress() < until:
            self._changed.wait(1)
            self._changed.clear()
        self.steps, self.waiting, self._active = self._progress(), not self._active, False
        if self._error and self.steps < until:
            raise self._error

    def snapshot(self, index: int) -> Snapshot:
        with self._lock:
            steps = self._history.steps(self._metric)
            at_rung = self._until <= self.steps < self._end
            step = steps[bisect_left(steps, self._until)] if at_rung else math.inf
            history = self._history.until(step)
        # Curves go first, ahead of the settings that many programs print as they start.
        history = dict(sorted(history.items(), key=lambda item: len(item[1].points) == 1))
        meant = [history[name] for name in matches(self._metric, history)]
        diverged = self.steps >= self._end and bool(meant) and not any(math.isfinite(m.latest) for m in meant)
        notes = [*self._notes, *[divergence_note(self._metric)] * diverged]
        taken = _last_step(history.values(), meant, or_count=self._end == 1)
        return make_snapshot(
            history, self.steps, self._end, self._metric, diverged=diverged, notes=notes, reported_steps=taken
        )

    def observed(self) -> tuple[dict[str, str], dict[str, str]]:
        if sandboxes := list(self._sandboxes):
            reads = {name: digest for sandbox in sandboxes for name, digest in sandbox.read().items()}
            return reads, sandboxes[-1].reads.versions
        with suppress(FileNotFoundError, ValueError):
            reads, versions = json.loads((self._folder / OBSERVED).read_bytes())
            return reads, versions
        return {}, {}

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
        self._stack.callback(self._history.close)
        self._checkpoints = self._stack.enter_context(closing(CheckpointWatcher(self._folder)))
        self._pooler, line = SourcePooler(), CommandLine(self._run)
        self._names: dict[str, set[tuple[Source, str]]] = defaultdict(set)
        """The metrics that this attempt has reported, by the kind of source."""
        self._stdout = StdoutReader(self._settings.script.pattern, self._ranked)
        self._trackers = TrackerReader(scratch / "logged", self._stdout.expect, "/" if self._ranked else ".")
        parsing = ParserMonitor([line], scratch)
        process = Process(line, self._run, scratch, **parsing.variables)
        self._stack.callback(process.sandbox.close)
        self._stack.callback(process.sandbox.read)  # Collects the files that it read, before it is closed.
        self._files = FilesReader(self._folder, process.sandbox.path, process.sandbox.users_copy)
        process.start()
        self._sandboxes.append(process.sandbox)
        self._follower = threading.Thread(target=self._follow, args=(process, parsing), daemon=True)
        self._follower.start()

    def _follow(self, process: Process, parsing: ParserMonitor) -> None:
        """In a thread, so that nothing the program prints waits for the driver."""
        try:
            try:
                due = time.monotonic() + POLL
                while (status := process.poll()) is None and not self._stopping.is_set():
                    self._take_lines(process.lines(POLL))
                    if (began := time.monotonic()) > due:
                        self._take(self._files.read())
                        due = time.monotonic() + max(POLL, 20 * (time.monotonic() - began))
            finally:
                process.end()
            self._take_lines(process.last_lines())
            self._take(self._trackers.read(last=True))
            self._take(self._files.read(finished=status == 0))
            if status is not None:
                self._conclude(status, parsing.final_command(status), process.sandbox)
        except BaseException as error:
            self._error = error
        self._changed.set()

    def _conclude(self, status: int, command: str, sandbox: Sandbox) -> None:
        self._notes |= self._files.notes
        if status in (-signal.SIGKILL, 128 + signal.SIGKILL):  # The latter is a shell's word for it.
            raise InputError(
                f"{command}\nIt {_ending(status)}, which is how the system ends a program when memory runs "
                'out. Say what a run needs in "resources.memory", so that fewer share a machine'
            )
        if status:
            last, advice = self._last_lines[-1][:300], sandbox.advice("\n".join(self._last_lines))
            raise InputError(f"{command}\nIt {_ending(status)}{': ' * bool(last)}{last}\n{advice}".strip())
        if self._trackers.interrupted:
            if len(self._sandboxes) > MOST_RESTARTS:
                raise InputError(
                    f"{command}\nSIGTERM keeps interrupting it; run the sweep again to resume it"
                )
            self._notes["SIGTERM interrupted the program, so it was started again."] = None
            self._interrupted = True
            return
        if not self._history.names:
            raise InputError(
                f"{command}\n{''.join(f'{note}. ' for note in self._notes)}It gave no metric: have it "
                'print one as "return=1.5", or describe its lines in agent.script.pattern'
            )
        (self._folder / OBSERVED).write_text(json.dumps(self.observed()))
        sandbox.close()
        sandbox.unpack()
        with self._lock:
            self._history.end(self._end)

    def _take_lines(self, lines: Iterable[str]) -> None:
        lines = list(lines)
        self._take(self._trackers.read())  # First, since it says which process printed each line.
        self._take(report for line in lines for report in self._stdout.read(line) if report.values)
        self._last_lines += lines

    def _take(self, reports: Iterable[Report]) -> None:
        active = False
        for report in reports:
            active |= bool(report.values)
            for each in (self._pooler.pooled if self._ranked else _by_qualifier)(self._with_step(report)):
                self._keep(each)
        self._active |= active
        if active and self._until < self._end and self._progress() >= self._until:
            self._changed.set()

    def _with_step(self, report: Report) -> Report:
        """Unless it has one, its step is the value with a usual name for that."""
        values, step, source, how, _ = report
        chosen = self._settings.script.step
        if how not in ("", "automatic"):
            return report
        if chosen == "reports":
            return Report(values, None, source)
        if (step is None or how or chosen) and (named := take_step(values, self._metric, chosen)) is not None:
            return Report(values, named, source)
        return report

    def _keep(self, report: Report) -> None:
        values, source, known = report.values, report.source, self._names[report.source.kind]
        new = [name for name in values if (source, name) not in known]
        for name in new:
            if is_secret(name, f"{values[name]:.0f}"):
                del values[name]
            elif len(known) < MOST_METRICS or matches(short_name(self._metric), [name]):
                known.add((source, name))
            else:
                del values[name]
                self._notes[f"Only the first {MOST_METRICS:,} of the program's metrics are kept."] = None
        with self._lock:
            if new and self._checkpoints.was_read():
                self._checkpoints.close()
                self._history.go_on()
            if values:
                self._history.take(report)


def _by_qualifier(report: Report) -> Iterator[Report]:
    """A printed `mean::return` and `std::return` are one name from two sources."""
    if report.source.kind not in ("printed", "tqdm") or not any(FROM in name for name in report.values):
        yield report
        return
    for key, value in report.values.items():
        words, _, name = key.rpartition(FROM)
        source = report.source._replace(place=f"{words} {report.source.place}".strip())
        yield Report({name: value}, report.step, source)


def _last_step(every: Iterable[ReportedMetric], meant: list[ReportedMetric], or_count: bool) -> int | None:
    """How far the program says it has come. A lone value says nothing: it may be a setting."""
    curves = [*meant, *(each for each in every if len(each.points) > 1)]
    given = max((each.points[-1, 0] for each in curves if not each.counted), default=0)
    return int(given or max((len(each.points) for each in meant if or_count), default=0)) or None


def _ending(status: int) -> str:
    if status > 0:
        return f"ended with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"


def _sizes(folder: Path) -> dict[Path, int]:
    sizes = {}
    for path in (Path(inside, name) for inside, _, names in os.walk(folder) for name in names):
        with suppress(OSError):
            sizes[path] = 0 if path.name == JOURNAL else path.lstat().st_size
    return sizes
