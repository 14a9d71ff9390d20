"""Ending the processes that a run started, however they detached themselves.

A process is known by descent, by its process group, or by a variable that it has inherited. Run as a
program, this file waits for a worker to die and then ends what that worker started.
"""

import os
import secrets
import subprocess
import sys
from collections import deque
from collections.abc import Iterable
from contextlib import suppress

import psutil

_guardians: list[subprocess.Popen[bytes]] = []


class Subprocesses:
    """What this process starts from now on. Programs should be given the variable `mark`."""

    def __init__(self) -> None:
        self._before, self._groups = set(psutil.pids()), set[int]()
        self.mark = f"TRUSTLAB_OFFSPRING_{secrets.token_hex(8)}"

    def include(self, group: int) -> None:
        """Adds a process group that was made here, whose members may outlive all who know of them."""
        self._groups.add(group)
        _tell_guardian(self._groups)

    def end(self, grace: float) -> None:
        """Asks them to end, and kills those left after `grace` seconds."""
        for seconds in (grace, 0, 0):  # One may start another as it goes.
            found = _find(set(psutil.pids()) - self._before, self.mark, {os.getpid(), *self._groups})
            if not found:
                break
            _end(found, seconds)
        _tell_guardian(())


def guard() -> None:
    """Leaves a process to end this one's offspring when it dies, since SIGKILL gives no time for that."""
    if os.getpgrp() != os.getpid():
        os.setpgid(0, 0)
    mark = Subprocesses().mark
    command = [sys.executable, "-P", __file__, mark, str(os.getpid())]
    quiet = subprocess.DEVNULL
    guardian = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    )
    os.environ[mark] = "1"
    assert guardian.stdin
    os.register_at_fork(after_in_child=guardian.stdin.close)
    _guardians.append(guardian)


def _tell_guardian(groups: Iterable[int]) -> None:
    for guardian in _guardians:
        with suppress(OSError, ValueError):
            assert guardian.stdin
            os.write(guardian.stdin.fileno(), f"{' '.join(map(str, groups))}\n".encode())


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


def _end(processes: list[psutil.Process], grace: float) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.terminate() if grace else process.kill()
    psutil.wait_procs(processes, timeout=grace or 0.2)


if __name__ == "__main__" and not os.fork():  # An orphan, since Ray kills a worker's children with it.
    known = {int(pid) for line in (sys.argv[2], *deque(sys.stdin, maxlen=1)) for pid in line.split()}
    for _ in range(3):
        _end(_find(psutil.pids(), sys.argv[1], known), grace=0)
