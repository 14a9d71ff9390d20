"""Whether a program that is started again goes on from a checkpoint, or starts over."""

import os
from collections.abc import Iterator
from contextlib import suppress
from heapq import nlargest
from pathlib import Path

from trustlab.trainers.command.command_line import SETTINGS_FILE
from trustlab.trainers.metrics.files import TRACKERS_FOLDERS, holds_metrics

MOST_WATCHED = 100


class CheckpointWatcher:
    """Watches the newest files that earlier attempts left in a run's `folder`, except for logs of metrics.

    Their access times show a read in any language. They are held open, since the program may replace them.
    """

    def __init__(self, folder: Path) -> None:
        self._files: list[int] = []
        self._undetectable = False
        for path in nlargest(MOST_WATCHED, _saved(folder), key=lambda path: path.stat().st_mtime_ns):
            with suppress(OSError):
                self._files.append(file := os.open(path, os.O_RDONLY))
                self._undetectable |= not _shows_reads(file)

    def was_read(self) -> bool:
        """Whether the program has read one so far. Where the file system keeps no such times, it may have."""
        return self._undetectable or any(os.fstat(file).st_atime_ns for file in self._files)

    def close(self) -> None:
        self._undetectable = False
        while self._files:
            os.close(self._files.pop())


def _shows_reads(file: int) -> bool:
    """Whether the file system records reads of this file. Leaves its access time at 0."""
    never = (0, os.fstat(file).st_mtime_ns)
    os.utime(file, ns=never)
    empty = not os.pread(file, 1, 0)
    shown = os.fstat(file).st_atime_ns > 0
    os.utime(file, ns=never)
    return shown or empty


def _saved(folder: Path) -> Iterator[Path]:
    for place, inside, names in os.walk(folder):
        inside[:] = {name for name in inside if name[0] != "."} - {*TRACKERS_FOLDERS, "__pycache__"}
        for name in (name for name in names if name[0] != "." or place != str(folder)):
            path = Path(place, name)
            is_log = holds_metrics(name) or name in (SETTINGS_FILE, "mlflow.db")
            if not is_log and path.is_file() and not path.is_symlink():
                yield path
