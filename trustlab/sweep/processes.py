"""Servers and daemons that trustlab starts itself: their ports, and their end."""

import socket
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import psutil

HOST = "127.0.0.1"


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def free_port(wanted: int = 0) -> int:
    """That port, or with 0 any. Raises OSError if it is taken."""
    with socket.create_server((HOST, wanted)) as probe:
        return int(probe.getsockname()[1])


def families(pids: Iterable[int]) -> list[psutil.Process]:
    """Those that are still there, with their descendants."""
    found = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            found += [process := psutil.Process(pid), *process.children(recursive=True)]
    return found


def end(processes: list[psutil.Process], grace: float) -> None:
    """Asks them to end, and kills those that are left after `grace` seconds."""
    for stop in (psutil.Process.terminate, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                stop(process)
        _, processes = psutil.wait_procs(processes, timeout=grace)


@contextmanager
def outlived_by_none(processes: list[psutil.Process]) -> Iterator[None]:
    """If this process is killed meanwhile, those are too, with their descendants."""
    command = [sys.executable, "-P", __file__, *(str(process.pid) for process in processes)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    ) as watcher:
        try:
            yield
        finally:
            watcher.kill()


if __name__ == "__main__":
    watched = families(map(int, sys.argv[1:]))
    sys.stdin.buffer.read()
    end(families(process.pid for process in watched if process.is_running()), grace=0)
