"""A folder on a disk or on S3, whose files are written whole or not at all."""

import os
import shutil
import stat
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from trustlab.errors import InputError

FENCES: dict[str, Callable[[], None]] = {}
"""For places on S3, what raises once this process may no longer change them."""
VISIBILITY_TIMEOUT = 90.0
"""Seconds. By default NFS keeps what it knows of a folder for up to 60."""
NOTICEABLE_WAIT = 5.0


class Folder:
    """`location` is a path or `s3://bucket/prefix`. Names inside it use `/`."""

    def __init__(self, location: str | Path) -> None:
        text = str(location)
        if "://" in text and not text.startswith("s3://"):
            raise InputError(
                f"a workspace is a folder or s3://BUCKET/PREFIX, not {text.partition('://')[0]}://"
            )
        if text.startswith("s3://") and "@" in text.split("/")[2]:
            raise InputError("keep credentials out of the workspace's address: set them in the environment")
        self.local: Path | None = None if text.startswith("s3://") else Path(text).expanduser().absolute()
        self.location = str(self.local or text.rstrip("/"))

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.location}/{name}")

    def __str__(self) -> str:
        return self.location

    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""
        try:
            if self.local:
                with open(f"{self.location}/{name}", "rb", buffering=0) as local:  # noqa: PTH123  It is quicker.
                    return local.read()
            with _s3().open_input_stream(self._key(name), compression=None) as file:
                return bytes(file.read())
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, name: str, content: bytes | str) -> None:
        data = content.encode() if isinstance(content, str) else content
        if not self.local:
            with _s3().open_output_stream(self._fenced(name), compression=None) as file:
                file.write(data)
            return
        target = self.local / name
        draft = target.with_name(f".{uuid.uuid4().hex}.part")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(data)
            draft.replace(target)
        except OSError as error:
            if draft.exists():
                draft.unlink()
            raise OSError(error.errno, error.strerror, str(target)) from None

    def remove(self, name: str) -> None:
        """Removes one file, if it is there."""
        with suppress(FileNotFoundError):
            if self.local:
                (self.local / name).unlink()
            else:
                _s3().delete_file(self._fenced(name))

    def remove_all(self) -> None:
        """Removes the folder, if it is there."""
        with suppress(FileNotFoundError):
            if self.local:
                _remove_tree(self.local)
            else:
                _s3().delete_dir(self._fenced("").rstrip("/"))

    def move(self, name: str, place: str) -> None:
        """A file or a folder, if it is there."""
        if not self.local:
            for inside in [""] if self.stamp(name) else [f"/{each}" for each in (self / name).files()]:
                _s3().copy_file(self._key(name + inside), self._fenced(place + inside))
                self.remove(name + inside)
        elif (self.local / name).exists():
            (self.local / place).parent.mkdir(parents=True, exist_ok=True)
            (self.local / name).rename(self.local / place)

    def names(self) -> list[str]:
        """What lies directly inside."""
        if self.local:
            return sorted(path.name for path in self.local.iterdir()) if self.local.is_dir() else []
        return sorted(info.base_name for info in self._objects(recursive=False))

    def stamp(self, name: str) -> tuple[int, int] | None:
        """A file's size and time of change."""
        if not self.local:
            info = _s3().get_file_info(self._key(name))
            return (info.size, info.mtime_ns) if info.is_file else None
        with suppress(FileNotFoundError, NotADirectoryError):
            status = (self.local / name).stat()
            return status.st_size, status.st_mtime_ns
        return None

    def files(self) -> dict[str, tuple[int, int]]:
        """The size and the time of change of each file at any depth. Links are passed over."""
        if not self.local:
            found = self._objects(recursive=True)
            return {i.path.removeprefix(self._key("")): (i.size, i.mtime_ns) for i in found if i.is_file}
        return {name: (s.st_size, s.st_mtime_ns) for name, s in self._walk() if stat.S_ISREG(s.st_mode)}

    def changes(self) -> dict[str, tuple[int, int]]:
        """As `files`, but with links, and with a time of change that no program can set back."""
        return {name: (s.st_size, s.st_ctime_ns) for name, s in self._walk()} if self.local else self.files()

    def mark_changed(self, name: str) -> None:
        """Gives a file that the disk has damaged a new time of change, so that the next `run` looks at it."""
        with suppress(OSError):
            if self.local:
                status = (path := self.local / name).stat()
                os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    def _walk(self) -> Iterator[tuple[str, os.stat_result]]:
        waiting = [""]
        while waiting:
            inside = waiting.pop()
            with suppress(OSError), os.scandir(f"{self.local}/{inside}") as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(f"{inside}{entry.name}/")
                        continue
                    try:
                        yield inside + entry.name, entry.stat(follow_symlinks=False)
                    except FileNotFoundError:
                        continue

    def _objects(self, recursive: bool) -> Any:
        from pyarrow.fs import FileSelector

        selector = FileSelector(self._key("")[:-1], allow_not_found=True, recursive=recursive)
        return _s3().get_file_info(selector)

    def _fenced(self, name: str) -> str:
        for place, check in list(FENCES.items()):
            if f"{self.location}/{name}".startswith(f"{place}/"):
                check()
        return self._key(name)

    def _key(self, name: str) -> str:
        return f"{self.location.removeprefix('s3://')}/{name}"


def wait_until_visible(
    folder: Folder, shown: Callable[[], bool], explain: Callable[[], None] = lambda: None
) -> bool:
    """Waits for a shared folder to show what another machine wrote, and says whether `shown` came true.

    `explain` is called once, if the wait is noticeable.
    """
    began, pause, explained = time.monotonic(), 0.05, False
    while not shown():
        if (waited := time.monotonic() - began) > VISIBILITY_TIMEOUT:
            return False
        if waited > NOTICEABLE_WAIT and not explained:
            explained = True
            explain()
        time.sleep(pause := min(2 * pause, 2))
        folder.names()  # Opening a folder has NFS ask its server again.
    return True


def _remove_tree(top: Path) -> None:
    try:
        shutil.rmtree(top)
    except PermissionError:  # A killed run's overlay leaves a folder that even its owner may not open.
        for parent, folders, _ in os.walk(top):
            for path in (Path(parent, name) for name in folders):
                if not path.is_symlink():
                    path.chmod(0o700)
        shutil.rmtree(top)


def _s3() -> Any:
    return _s3_at(os.environ.get("AWS_ENDPOINT_URL"))


@cache
def _s3_at(endpoint: str | None) -> Any:
    from pyarrow.fs import AwsStandardS3RetryStrategy, S3FileSystem

    # A delayed open sends a small file in one request, not three.
    retries = AwsStandardS3RetryStrategy(max_attempts=5)
    return S3FileSystem(endpoint_override=endpoint, allow_delayed_open=True, retry_strategy=retries)
