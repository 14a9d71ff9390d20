"""Ending the processes that a run or a sweep started, however they detached themselves.

A process is known by descent, by its process group, or by a variable that it has inherited. SIGKILL leaves no
time to end any. So this file also runs as a watchdog, which waits for its starter to die and then does that.
"""

import os
import secrets
import subprocess
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import psutil

_worker_watchdogs: list[subprocess.Popen[bytes]] = []


class Subprocesses:
    """What this process starts from now on. Programs should be given the variable `mark`."""

    def __init__(self) -> None:
        self._before, self._groups = set(psutil.pids()), set[int]()
        self.mark = f"TRUSTLAB_STARTED_BY_{secrets.token_hex(8)}"

    def include(self, group: int) -> None:
        """Adds a process group that was made here, whose members may outlive all who know of them."""
        self._groups.add(group)
        _tell_watchdog(self._groups)

    def end(self, grace: float) -> None:
        """Asks them to end, and kills those left after `grace` seconds."""
        _end_all({os.getpid(), *self._groups}, self.mark, grace, spared=self._before)
        _tell_watchdog(())


def watch_worker() -> None:
    """Whatever this process starts from now on is killed when it dies."""
    if os.getpgrp() != os.getpid():
        os.setpgid(0, 0)
    mark = Subprocesses().mark
    _worker_watchdogs.append(_start_watchdog(mark))
    _tell_watchdog(())
    os.environ[mark] = "1"


@contextmanager
def watching(processes: list[psutil.Process]) -> Iterator[None]:
    """If this process is killed meanwhile, those are too, with their descendants."""
    with _start_watchdog("", *(str(process.pid) for process in processes)) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()


def families(pids: Iterable[int]) -> list[psutil.Process]:
    """Those that are still there, with their descendants."""
    found = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            found += [process := psutil.Process(pid), *process.children(recursive=True)]
    return found


def end(processes: list[psutil.Process], grace: float) -> None:
    """Asks them to end, and kills those that are left after `grace` seconds."""
    for process in processes:
        with suppress(psutil.Error):
            process.terminate() if grace else process.kill()
    _, left = psutil.wait_procs(processes, timeout=grace or 0.2)
    if grace:
        end(left, grace=0)


def _end_all(roots: set[int], mark: str, grace: float, spared: Iterable[int] = ()) -> None:
    for seconds in (grace, 0, 0):  # One may start another as it goes.
        if not (found := _find(set(psutil.pids()).difference(spared), mark, roots)):
            break
        end(found, seconds)


def _find(pids: Iterable[int], mark: str, roots: set[int]) -> list[psutil.Process]:
    """Those with the `mark`, and all whose parent or group is one of those or of the `roots`."""
    parents, ours = {}, set(roots)
    for pid in pids:
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.status() != psutil.STATUS_ZOMBIE:
                parents[process] = process.ppid(), os.getpgid(pid)
                if mark in process.environ():
                    ours.add(pid)
    while more := {each.pid for each, kin in parents.items() if ours & {*kin}} - ours:
        ours |= more
    return [process for process in parents if process.pid in ours]


def _start_watchdog(mark: str, *pids: str) -> subprocess.Popen[bytes]:
    """It learns of this process's death when its standard input closes."""
    command, quiet = [sys.executable, "-P", __file__, mark, *pids], subprocess.DEVNULL
    watchdog = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    )
    assert watchdog.stdin
    os.register_at_fork(after_in_child=watchdog.stdin.close)
    return watchdog


def _tell_watchdog(groups: Iterable[int]) -> None:
    """Each line names all the process groups that it is to kill."""
    for watchdog in _worker_watchdogs:
        with suppress(OSError, ValueError):
            assert watchdog.stdin
            os.write(watchdog.stdin.fileno(), f"{' '.join(map(str, [os.getpid(), *groups]))}\n".encode())


def _watchdog(mark: str, *pids: str) -> None:
    if mark and os.fork():  # A worker's becomes an orphan, since Ray kills a worker's children with it.
        return
    watched = families(map(int, pids))
    groups = {int(pid) for line in deque(sys.stdin, maxlen=1) for pid in line.split()}
    # By now, the id of one that has ended may be a stranger's.
    _end_all(groups | {process.pid for process in watched if process.is_running()}, mark, grace=0)


if __name__ == "__main__":
    _watchdog(*sys.argv[1:])
