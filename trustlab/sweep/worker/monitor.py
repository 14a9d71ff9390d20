"""Watching a pack: keeping what it prints, stopping it at its limits, and describing its failure."""

import faulthandler
import math
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import cache
from pathlib import Path
from typing import Any, TextIO

from trustlab import secrets
from trustlab.errors import InputError
from trustlab.places import PACKAGE
from trustlab.spec.sections import Limits
from trustlab.store.run.records import MAX_LOG_BYTES, Log
from trustlab.sweep.messages import QUOTE
from trustlab.wording import duration

TICK = 0.25
WRITE_INTERVAL = 2.0
LINES_QUOTED = 20
GRACE = 10.0
"""Seconds past a limit after which code that an exception doesn't stop is stopped with its worker."""


class OverLimit(BaseException):
    """No Exception, so that the user's own handlers let it pass."""

    def __init__(self, key: str, seconds: float) -> None:
        what = "ran" if key == "time" else "was silent"
        super().__init__(f"Stopped by limits.{key}: it {what} for over {duration(seconds)}.")
        self.key = key


class Monitor:
    """`keep` is given what was printed. If the worker must die, its stacks are written to `stuck`."""

    def __init__(
        self, limits: Limits, runs: int, keep: Callable[[Log], None], stuck: Path, echo: bool
    ) -> None:
        self._limits, self._keep, self._stuck, self._echo = limits, keep, stuck, echo
        self._left = {"time": (limits.time or math.inf) * runs, "silence": limits.silence or math.inf}
        self.printed = Log()
        self._kept = self._read = 0
        self._waiting = ""
        self._working = False
        self._over: OverLimit | None = None
        self._done, self._lock = threading.Event(), threading.Lock()

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as stack:
            self._output = stack.enter_context(tempfile.TemporaryFile("a+b", buffering=0))
            self._shown = stack.enter_context(_redirected(self._output.fileno()))
            stack.callback(self.store)
            self._limited = self._limits != Limits()
            if self._limited:
                stack.callback(signal.signal, signal.SIGUSR2, signal.signal(signal.SIGUSR2, self._interrupt))
                stack.callback(self._stuck.unlink)
                self._stacks = stack.enter_context(self._stuck.open("w"))
                stack.callback(faulthandler.cancel_dump_traceback_later)
                self._arm()
            thread = threading.Thread(target=self._watch, name="watch", daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(self._done.set)
            yield

    @contextmanager
    def working(self) -> Iterator[None]:
        """Time counts, and OverLimit is raised, only in here."""
        self._working = True
        try:
            self._interrupt()
            yield
        finally:
            self._working = False

    def store(self) -> None:
        """Hands on all that was printed so far."""
        _stream(1).flush()
        with self._lock:
            self._take_output(store=True, whole=True)

    def describe(self, error: BaseException) -> str:
        """The last lines that were printed, then where the run was, and the cause on the last line."""
        lines = [f"{QUOTE}{line[:500]}\n" for line in self.printed.last_lines(LINES_QUOTED)]
        if isinstance(error, OverLimit):
            frames = traceback.extract_tb(error.__traceback__)
            outside = [frame for frame in frames if not frame.filename.startswith(str(PACKAGE))]
            waited = bool(outside) and outside[0].filename.endswith("/threading.py")
            lines += [*traceback.format_list([] if waited else outside[-5:]), f"{error}\n"]
        elif isinstance(error, InputError) and not error.__cause__:
            lines.append(f"{error}\n")
        else:
            lines += traceback.format_exception(error)
        return secrets.scrub("".join(lines))

    def reset_silence(self) -> None:
        self._left["silence"] = self._limits.silence or math.inf

    def _interrupt(self, *_: Any) -> None:
        if self._working and self._over:
            self._working = False
            raise self._over

    def _watch(self) -> None:
        before = written = time.monotonic()
        while not self._done.wait(TICK):
            now = time.monotonic()
            for key in self._left if self._working else ():
                self._left[key] -= now - before
            before, due = now, now - written > WRITE_INTERVAL
            written = now if due else written
            with self._lock:
                self._take_output(store=due, whole=False)
            if self._limited and not self._over:
                self._arm()
                if self._left[key := min(self._left, key=self._left.__getitem__)] < 0:
                    self._over = OverLimit(key, getattr(self._limits, key))
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR2)

    def _arm(self) -> None:
        """This timer needs no GIL, which compiled code may hold for ever."""
        seconds = min(max(min(self._left.values()), 0), 1e8) + GRACE
        faulthandler.dump_traceback_later(seconds, exit=True, file=self._stacks)

    def _take_output(self, store: bool, whole: bool) -> None:
        """Unless `whole`, what may be half a secret waits for the rest."""
        descriptor = self._output.fileno()
        if (size := os.fstat(descriptor).st_size) > self._read or (whole and self._waiting):
            start = max(self._read, size - MAX_LOG_BYTES)
            text = self._waiting + os.pread(descriptor, size - start, start).decode(errors="surrogateescape")
            text = secrets.scrub(text)
            sure = len(text) - (0 if whole else secrets.undecided(text))
            new = Log(start - self._read, text[:sure].encode(errors="surrogateescape"))
            self.printed, self._read, self._waiting = self.printed.plus(new), size, text[sure:]
            self.reset_silence()
            if self._echo:
                os.write(self._shown, new.text)
            if size > 10 * MAX_LOG_BYTES:
                self._read = self._output.truncate(0)
        if store and self.printed.length > self._kept:
            with suppress(OSError):  # A full disk is reported by whoever can't store a result.
                self._keep(self.printed.since(self._kept))
                self._kept = self.printed.length


@contextmanager
def _redirected(target: int) -> Iterator[int]:
    """All output goes there, that of C code and of child processes too. Gives where it went before."""
    with ExitStack() as stack:
        for number, stream in ((2, sys.stderr), (1, sys.stdout)):
            stream.flush()
            stack.callback(os.close, before := os.dup(number))
            stack.callback(os.dup2, before, number)
            stack.callback(_stream(number).flush)
            os.dup2(target, number)
        stack.enter_context(redirect_stdout(_stream(1)))
        stack.enter_context(redirect_stderr(_stream(2)))
        yield before


@cache
def _stream(number: int) -> TextIO:
    """Never closed, since the user's loggers may keep it."""
    return open(number, "w", buffering=1, encoding="utf-8", errors="replace", closefd=False)
