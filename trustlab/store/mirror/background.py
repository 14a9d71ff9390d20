"""Mirroring beside training, which never waits for MLflow and never fails because of it."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from trustlab.store.control.lock import LostLock
from trustlab.store.files import Folder
from trustlab.store.integrity.databases import MLFLOW
from trustlab.store.mirror.address import cause, tracking_uri, without_credentials
from trustlab.store.mirror.connection import Connection

PAUSE = 2.0
"""Seconds between tries while the store is out of reach."""
POLL_SECONDS = 0.25
"""Seconds between looks at what has changed."""
PATIENCE = 20.0
"""Seconds that a sweep which has ended waits for a store that takes nothing more."""
INTERRUPT_SECONDS = 3.0
"""Seconds that the mirror has after an interrupt."""
NOTICE = 5.0
"""Seconds of catching up after which its progress is shown."""
LOG_SECONDS = 30.0
"""Without a terminal, as in a job's log."""


class Mirroring:
    def __init__(self, workspace: Folder, name: str, warn: Callable[[str], None], idle: bool = False) -> None:
        self._connection = Connection(workspace, name, separate=True)
        self._warn = warn
        self._store = without_credentials(tracking_uri(workspace) or f"{workspace}/{MLFLOW}")
        self._changed: set[str] | None = None if idle else set()
        """None while nothing has changed."""
        self._lock = threading.Lock()
        self._ended = threading.Event()
        self._deadline = math.inf
        self._failures = 0
        self.abandoned = False
        """Another driver has the sweep, and its experiment."""
        if not self._connection.separate:
            # MLflow would import it in the thread. Matplotlib uses whatever `sys.modules` has by that name,
            # and fails on a module that is half imported.
            with suppress(ImportError):
                import_module("IPython")
        self._thread = threading.Thread(target=self._work, name="mirror", daemon=True)
        self._thread.start()

    def changed(self, run_ids: Iterable[str] = ()) -> None:
        """Says that the manifest, or these runs' files, have been written. Returns at once."""
        with self._lock:
            self._changed = self._changed or set()
            self._changed.update(run_ids)

    def finish(self, hurry: bool) -> None:
        """Catches up with the whole folder, or in a hurry as far as a few seconds allow."""
        if hurry:
            self._deadline = time.monotonic() + INTERRUPT_SECONDS
        self._ended.set()
        try:
            self._thread.join(INTERRUPT_SECONDS + 1 if hurry else NOTICE)
            if self._thread.is_alive() and not hurry:
                self._show_progress()
        except BaseException:
            if not hurry:
                self.finish(hurry=True)
            raise

    def _show_progress(self) -> None:
        self._warn("The results are stored, and MLflow is catching up. Ctrl-C leaves that for later.")
        console = Console(stderr=True, force_jupyter=False)
        columns = "MLflow", BarColumn(24), MofNCompleteColumn(), "runs", TimeRemainingColumn()
        with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
            task = bar.add_task("MLflow")
            while self._thread.is_alive():
                done, total = sync.progress if (sync := self._connection.sync) else (0, 0)
                bar.update(task, completed=done, total=total)
                if total and not console.is_terminal:
                    self._warn(f"MLflow has {done:,} of {total:,} runs.")
                self._thread.join(POLL_SECONDS if console.is_terminal else LOG_SECONDS)

    def _work(self) -> None:
        while not self._ended.is_set():
            with self._lock:
                changed, self._changed = self._changed, None
            if changed is not None and not self._attempt(partial(self._follow, changed)):
                self.changed()
            self._ended.wait(PAUSE if self._failures else POLL_SECONDS)
        give_up, written = time.monotonic() + PATIENCE, self._connection.written
        while not self.abandoned and not self._attempt(self._catch_up):
            if progressed := self._connection.written > written:
                give_up, written = time.monotonic() + PATIENCE, self._connection.written
            if time.monotonic() + PAUSE > min(math.inf if progressed else give_up, self._deadline):
                self._warn(f"MLflow at {self._store} is behind: run the sweep again and it catches up")
                break
            time.sleep(PAUSE)
        self._connection.close()

    def _follow(self, changed: set[str]) -> None:
        for _ in self._connection.steps(changed, live=True):
            if self._ended.is_set():
                return

    def _catch_up(self) -> None:
        """Out of time, it ends what is RUNNING and leaves the rest to the next run."""
        for _ in self._connection.steps(None, live=False):
            if self._deadline < math.inf and self._connection.sync:
                self._connection.sync.end_running()
            if time.monotonic() > self._deadline:
                return

    def _attempt(self, work: Callable[[], None]) -> bool:
        try:
            work()
        except Exception as error:  # Whatever it is, training matters more.
            self._connection.close()
            if message := self._connection.recover(error):
                self._warn(f"{message}.")
            self._failures += 1
            if self._failures == 2:  # One is no outage: a server may close an idle connection as it is used.
                self._warn(f"can't write to MLflow at {self._store}, and will keep trying: {cause(error)}")
        else:
            self._failures = 0
        return not self._failures


@contextmanager
def mirroring(
    workspace: Folder, name: str, warn: Callable[[str], None], idle: bool = False
) -> Iterator[Mirroring]:
    """Mirrors a sweep while its driver works. KeyboardInterrupt and SystemExit count as interrupts.

    An `idle` one loads MLflow only when told of a change, so that it doesn't hold up the first run.
    """
    mirror, hurry = Mirroring(workspace, name, warn, idle), False
    try:
        yield mirror
    except BaseException as error:
        hurry, mirror.abandoned = not isinstance(error, Exception), isinstance(error, LostLock)
        raise
    finally:
        mirror.finish(hurry)
