"""Ending the processes that a run started, however they detached themselves.

A process is known by descent, by its process group, or by a variable that it has inherited. Run as a
program, this file waits for a worker to die and then ends what that worker started.
"""

import os
import secrets
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

import psutil


class Offspring:
    """What this process starts from now on. Programs should be given the variable `mark`."""

    def __init__(self) -> None:
        self._before = set(psutil.pids())
        self.mark = f"TRUSTLAB_OFFSPRING_{secrets.token_hex(8)}"

    def end(self, grace: float, group: int | None = None) -> None:
        """Asks them to end, and kills those left after `grace` seconds. `group` is one that was made here."""
        for seconds in (grace, 0, 0):  # One may start another as it goes.
            found = _find(set(psutil.pids()) - self._before, self.mark, os.getpid(), group)
            if not found:
                return
            _end(found, seconds)


@cache
def guard() -> subprocess.Popen[bytes]:
    """Leaves a process to end this one's offspring when it dies, since SIGKILL gives no time for that."""
    if os.getpgrp() != os.getpid():
        os.setpgid(0, 0)
    mark = Offspring().mark
    command = [sys.executable, "-P", __file__, mark, str(os.getpid())]
    quiet = subprocess.DEVNULL
    guardian = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    )
    os.environ[mark] = "1"
    assert guardian.stdin
    os.register_at_fork(after_in_child=guardian.stdin.close)
    return guardian


def _find(pids: Iterable[int], mark: str, ancestor: int, group: int | None) -> list[psutil.Process]:
    parents, ours = {}, {ancestor}
    for pid in pids:
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.status() != psutil.STATUS_ZOMBIE:
                parents[process] = process.ppid(), os.getpgid(pid)
                if parents[process][1] == group or mark in process.environ():
                    ours.add(pid)
    while more := {each.pid for each, kin in parents.items() if ours & {*kin}} - ours:
        ours |= more
    return [process for process in parents if process.pid in ours - {ancestor}]


def _end(processes: list[psutil.Process], grace: float) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.terminate() if grace else process.kill()
    psutil.wait_procs(processes, timeout=grace or 0.2)


if __name__ == "__main__" and not os.fork():  # An orphan, since Ray kills a worker's children with it.
    sys.stdin.buffer.read()
    for _ in range(3):
        _end(_find(psutil.pids(), sys.argv[1], int(sys.argv[2]), int(sys.argv[2])), grace=0)
