"""Servers and daemons that trustlab starts itself: their ports, and their end."""

import socket
from collections.abc import Iterable
from contextlib import suppress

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
