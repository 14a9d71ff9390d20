"""One driver at a time for each sweep.

On a disk the claim is a file lock, which the system frees when its process dies. S3 has no locks, so there
it is a lease that the driver keeps renewing.
"""

import fcntl
import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from trustlab.errors import InputError
from trustlab.store.files import Folder

CLAIM = ".driver"
RENEWAL = 3.0
"""Seconds between renewals of a lease."""
LEASE = 20.0
"""Seconds without a renewal after which a driver on another machine is taken for dead."""


@dataclass(frozen=True)
class Driver:
    host: str
    pid: int
    since: float
    """When it claimed the sweep, in seconds since 1970."""
    machine: str
    """Equal for processes that can see each other."""
    renewed: float = field(compare=False)

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}"


@contextmanager
def claim(folder: Folder, name: str) -> Iterator[None]:
    """Holds the folder of the sweep `name`, or raises InputError naming the live driver that does."""
    me = Driver(socket.gethostname(), os.getpid(), time.time(), _machine(), time.time())
    with _lock(folder.local, name, me) if folder.local else _lease(folder, name, me):
        yield


def holder(folder: Folder) -> Driver | None:
    """The live driver of the sweep in `folder`."""
    driver = _read(folder)
    if driver is None:
        return None
    if folder.local:
        with (folder.local / CLAIM).open("rb") as file:
            return None if _try_lock(file.fileno(), fcntl.LOCK_SH) else driver
    alive = _runs_here(driver) if driver.machine == _machine() else time.time() - driver.renewed < LEASE
    return driver if alive else None


@contextmanager
def _lock(folder: Path, name: str, me: Driver) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / CLAIM).open("ab", buffering=0) as file:
        patience = time.monotonic() + 0.5  # `holder` takes the lock too, for an instant.
        while not _try_lock(file.fileno(), fcntl.LOCK_EX):
            if time.monotonic() > patience:
                raise _refusal(name, _read(Folder(folder)))
            time.sleep(0.02)
        file.truncate(0)
        file.write(json.dumps(vars(me)).encode())
        try:
            yield
        finally:
            file.truncate(0)
            fcntl.flock(file, fcntl.LOCK_UN)


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def _lease(folder: Folder, name: str, me: Driver) -> Iterator[None]:
    if other := _outwait(folder):
        raise _refusal(name, other)
    folder.write(CLAIM, json.dumps(vars(me)))
    time.sleep(0.3)  # Of two drivers that start together, the later write stands.
    if (other := _read(folder)) != me:
        raise _refusal(name, other)
    released = threading.Event()
    renewing = threading.Thread(target=_renew, args=(folder, me, released), daemon=True)
    renewing.start()
    try:
        yield
    finally:
        released.set()
        renewing.join()
        with suppress(OSError):  # It then runs out by itself.
            if _read(folder) == me:
                folder.write(CLAIM, "")


def _outwait(folder: Folder) -> Driver | None:
    """The live holder of a lease. One on another machine is watched for a renewal, as clocks may differ."""
    driver = _read(folder)
    if driver is None or driver.machine == _machine() or time.time() - driver.renewed > 30 * LEASE:
        return holder(folder)
    expiry = time.monotonic() + LEASE
    while time.monotonic() < expiry:
        time.sleep(RENEWAL / 6)
        latest = _read(folder)
        if latest is None or latest.renewed != driver.renewed:
            return latest
    return None


def _renew(folder: Folder, me: Driver, released: threading.Event) -> None:
    while not released.wait(RENEWAL):
        with suppress(OSError):
            if _read(folder) in (me, None):
                folder.write(CLAIM, json.dumps(vars(replace(me, renewed=time.time()))))


def _read(folder: Folder) -> Driver | None:
    try:
        return Driver(**json.loads(folder.read(CLAIM) or b""))
    except (ValueError, TypeError):
        return None


def _runs_here(driver: Driver) -> bool:
    """A process that began after the claim has only inherited the number."""
    try:
        process = psutil.Process(driver.pid)
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < driver.since + 2
    except psutil.NoSuchProcess:
        return False


def _machine() -> str:
    processes = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {psutil.boot_time():.0f} {processes.resolve().name}"


def _refusal(name: str, driver: Driver | None) -> InputError:
    return InputError(
        f'the sweep "{name}" is already being run by {driver or "another process"}: '
        "wait for it, stop it, or use another name or workspace"
    )
