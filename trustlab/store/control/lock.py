"""One driver at a time for each sweep.

On a disk that takes a file lock, which the system frees when its process dies. S3 has no locks, so there
it is a lease: an object that is only ever replaced on condition that nobody else has replaced it.
"""

import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock, Timeout

from trustlab.errors import InputError, SweepError
from trustlab.store.files import FENCES, Folder

DRIVER_FILE = ".driver"
LOCK_FILE = ".driver.lock"
RENEWAL = 3.0
"""Seconds between renewals of a lease."""
LEASE = 20.0
"""Seconds without a renewal after which a driver on another machine is taken for dead."""


class LostLock(SweepError):
    pass


@dataclass(frozen=True)
class Driver:
    host: str
    pid: int
    since: float
    """When it locked the sweep, in seconds since 1970."""
    machine: str
    """Equal for processes that can see each other."""
    renewed: float = field(compare=False)

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}"


@contextmanager
def lock_sweep(folder: Folder, name: str) -> Iterator[None]:
    """Holds the folder of the sweep `name`, or raises InputError naming the live driver that does.

    Once a lease is lost, whatever this process would write there raises LostLock.
    """
    me = Driver(socket.gethostname(), os.getpid(), time.time(), _machine(), time.time())
    with _file_lock(folder.local, name, me) if folder.local else _Lease(folder, name, me).held():
        yield


def lock_holder(folder: Folder) -> Driver | None:
    """The live driver of the sweep in `folder`."""
    driver = _decode(folder.read(DRIVER_FILE)) if folder.local else _get(folder)[0]
    if driver is None or not folder.local:
        return driver if driver and _seems_alive(driver) else None
    try:
        with FileLock(
            folder.local / LOCK_FILE, timeout=0.05, poll_interval=0.01
        ):  # Others may be asking too.
            return None
    except Timeout:
        return driver
    except OSError:  # Somebody else's workspace.
        return driver if driver.machine != _machine() or _runs_here(driver) else None


@contextmanager
def _file_lock(path: Path, name: str, me: Driver) -> Iterator[None]:
    path.mkdir(parents=True, exist_ok=True)
    folder = Folder(path)
    try:
        lock = FileLock(path / LOCK_FILE).acquire(timeout=0.5)  # `holder` takes it too, for an instant.
    except Timeout:
        raise already_running(name, _decode(folder.read(DRIVER_FILE))) from None
    with lock:
        folder.write(DRIVER_FILE, json.dumps(vars(me)))
        try:
            yield
        finally:
            folder.remove(DRIVER_FILE)


class _Lease:
    def __init__(self, folder: Folder, name: str, me: Driver) -> None:
        self._folder, self._name, self._me = folder, name, me
        self._version: str | None = None
        self._valid_until, self._lost = 0.0, False
        self._renewing, self._released = threading.Lock(), threading.Event()

    @contextmanager
    def held(self) -> Iterator[None]:
        if other := self._wait_for_expiry():
            raise already_running(self._name, other)
        self._renew()
        if self._lost:
            raise already_running(self._name, _get(self._folder)[0])
        thread = threading.Thread(target=self._keep_renewing, daemon=True)
        thread.start()
        FENCES[self._folder.location] = self._check
        try:
            yield
        finally:
            del FENCES[self._folder.location]
            self._released.set()
            thread.join()
            with suppress(OSError):  # It then runs out by itself.
                self._put("")

    def _wait_for_expiry(self) -> Driver | None:
        """The live holder. One on another machine is watched for a renewal, as clocks may differ."""
        driver, self._version = _get(self._folder)
        if driver is None or driver.machine == _machine() or time.time() - driver.renewed > 30 * LEASE:
            return driver if driver and _seems_alive(driver) else None
        expiry = time.monotonic() + LEASE
        while time.monotonic() < expiry:
            time.sleep(RENEWAL / 6)
            latest, version = _get(self._folder)
            if version != self._version:
                self._version = version
                return latest
        return None

    def _keep_renewing(self) -> None:
        while not self._released.wait(RENEWAL) and not self._lost:
            with suppress(OSError):
                self._renew()

    def _check(self) -> None:
        """After an outage or a pause, only a renewal shows that the lease is still ours."""
        if not self._lost and time.monotonic() > self._valid_until:
            self._renew()
        if self._lost:
            other = _get(self._folder)[0] or "another process"
            raise LostLock(
                f'the sweep "{self._name}" was taken over by {other} while this driver was out of touch, '
                "so this one has stopped"
            )

    def _renew(self) -> None:
        with self._renewing:
            began = time.monotonic()
            while not self._lost and not self._put(json.dumps(vars(replace(self._me, renewed=time.time())))):
                found, version = _get(self._folder)
                if found == self._me or version is None:  # An answer went astray, or it was deleted.
                    self._version = version
                else:
                    self._lost = True
            self._valid_until = began + 0.75 * LEASE

    def _put(self, content: str) -> bool:
        """False if the object is no longer as it was last seen."""
        condition = {"IfMatch": self._version} if self._version else {"IfNoneMatch": "*"}
        if answer := _request("put_object", self._folder, Body=content.encode(), **condition):
            self._version = answer["ETag"]
        return bool(answer)


def _get(folder: Folder) -> tuple[Driver | None, str | None]:
    """A lease and its version, in one request: Arrow asks for the size first, which a renewal may change."""
    answer = _request("get_object", folder)
    return (_decode(answer["Body"].read()), answer["ETag"]) if answer else (None, None)


def _request(operation: str, folder: Folder, **arguments: Any) -> Any:
    """None for a missing object or an unmet condition. Arrow, which reaches the other files, sets none."""
    from botocore.exceptions import BotoCoreError, ClientError

    bucket, _, key = f"{folder.location.removeprefix('s3://')}/{DRIVER_FILE}".partition("/")
    try:
        client = _client(os.environ.get("AWS_ENDPOINT_URL"))
        return getattr(client, operation)(Bucket=bucket, Key=key, **arguments)
    except (BotoCoreError, ClientError) as error:
        code = error.response["Error"].get("Code") if isinstance(error, ClientError) else None
        if code in ("NoSuchKey", "PreconditionFailed", "ConditionalRequestConflict"):
            return None
        raise OSError(f"{folder}/{DRIVER_FILE}: {error}") from None


@cache
def _client(endpoint: str | None) -> Any:
    import boto3
    from botocore.config import Config

    config = Config(
        connect_timeout=5,
        read_timeout=10,
        retries={"mode": "standard"},
        request_checksum_calculation="when_required",  # Not every server knows the newer ones.
    )
    return boto3.Session().client("s3", endpoint_url=endpoint, config=config)


def _decode(content: bytes | None) -> Driver | None:
    try:
        return Driver(**json.loads(content or b""))
    except (ValueError, TypeError):
        return None


def _seems_alive(driver: Driver) -> bool:
    return _runs_here(driver) if driver.machine == _machine() else time.time() - driver.renewed < LEASE


def _runs_here(driver: Driver) -> bool:
    """A process that began after the lock was taken has only inherited the number."""
    try:
        process = psutil.Process(driver.pid)
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < driver.since + 2
    except psutil.NoSuchProcess:
        return False


def _machine() -> str:
    processes = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {psutil.boot_time():.0f} {processes.resolve().name}"


def already_running(
    name: str, driver: Driver | None, advice: str = "wait for it, stop it, or use another name or workspace"
) -> InputError:
    return InputError(f'the sweep "{name}" is already being run by {driver or "another process"}: {advice}')
