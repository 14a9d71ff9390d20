"""Standing by while a pack trains: keeping what it prints, and stopping it at its limits."""

import faulthandler
import math
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import cache
from pathlib import Path
from typing import Any, TextIO

from trustlab import secrets
from trustlab.spec.sections import Limits
from trustlab.store.run.logs import MAX_LOG_BYTES, Log
from trustlab.wording import duration

TICK = 0.25
SECONDS_A_WRITE = 2.0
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
            self._shown = stack.enter_context(_diverted(self._output.fileno()))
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
        self._take_output(store=True, whole=True)

    def heard(self) -> None:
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
            before, due = now, now - written > SECONDS_A_WRITE
            written = now if due else written
            self._take_output(store=due)
            if self._limited and not self._over:
                self._arm()
                if self._left[key := min(self._left, key=self._left.__getitem__)] < 0:
                    self._over = OverLimit(key, getattr(self._limits, key))
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR2)

    def _arm(self) -> None:
        """This timer needs no GIL, which compiled code may hold for ever."""
        seconds = min(max(min(self._left.values()), 0), 1e8) + GRACE
        faulthandler.dump_traceback_later(seconds, exit=True, file=self._stacks)

    def _take_output(self, store: bool, whole: bool = False) -> None:
        with self._lock:
            self._take(store, whole)

    def _take(self, store: bool, whole: bool) -> None:
        """Unless `whole`, what may be half a secret waits for the rest."""
        descriptor = self._output.fileno()
        if (size := os.fstat(descriptor).st_size) > self._read or (whole and self._waiting):
            start = max(self._read, size - MAX_LOG_BYTES)
            text = self._waiting + os.pread(descriptor, size - start, start).decode(errors="surrogateescape")
            text = secrets.scrub(text)
            sure = len(text) - (0 if whole else secrets.undecided(text))
            new, self._waiting = (
                Log(start - self._read, text[:sure].encode(errors="surrogateescape")),
                text[sure:],
            )
            self.printed, self._read = self.printed.plus(new), size
            self.heard()
            if self._echo:
                os.write(self._shown, new.text)
            if size > 10 * MAX_LOG_BYTES:
                self._read = self._output.truncate(0)
        if store and self.printed.length > self._kept:
            with suppress(OSError):  # A full disk is reported by whoever can't store a result.
                self._keep(self.printed.since(self._kept))
                self._kept = self.printed.length


@contextmanager
def _diverted(target: int) -> Iterator[int]:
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
