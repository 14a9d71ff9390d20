"""Asking a sweep's driver for something, through the sweep's folder: that reaches it on any machine."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from trustlab.errors import SweepError
from trustlab.store import formats
from trustlab.store.control.lock import Driver, lock_holder
from trustlab.store.files import VISIBILITY_TIMEOUT, Folder
from trustlab.wording import duration

PREFIX = ".request-"

Request = dict[str, Any]
Reply = Callable[[Callable[[], Request]], None]
"""Answers with what that function gives, unless the sender has given up."""


def ask(folder: Folder, driver: Driver, request: Request) -> Request | None:
    """The driver's answer, or None if it ends first."""
    name, deadline = f"{PREFIX}{uuid.uuid4().hex}", time.monotonic() + VISIBILITY_TIMEOUT
    folder.write(name, formats.encode({"to": driver.since, **request}))
    try:
        while time.monotonic() < deadline:
            time.sleep(0.1 if folder.local else 1)
            ended = lock_holder(folder) != driver
            if "answer" in (found := formats.peek(folder, name)) or ended:
                return found.get("answer")
    finally:
        folder.remove(name)
    raise SweepError(f"{driver} holds {folder}, and gave no answer in {duration(VISIBILITY_TIMEOUT)}")


@contextmanager
def listening(folder: Folder, handle: Callable[[Request, Reply], None]) -> Iterator[None]:
    """For the sweep's holder. A thread calls `handle` once for each request, with the means to answer it."""
    me, ended, handled = lock_holder(folder), threading.Event(), set[str]()

    def reply(name: str, answer: Callable[[], Request]) -> None:
        if folder.stamp(name):
            folder.write(name, formats.encode({"answer": answer()}))

    def take(name: str) -> None:
        if request := formats.peek(folder, name):
            handled.add(name)
            if me and request.get("to") == me.since:
                handle(request, partial(reply, name))
            else:  # Its sender was killed.
                folder.remove(name)

    def listen() -> None:
        while not ended.wait(0.25 if folder.local else 2):
            with suppress(OSError, SweepError):
                for name in sorted({each for each in folder.names() if each.startswith(PREFIX)} - handled):
                    take(name)

    (thread := threading.Thread(target=listen, name="requests", daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def wait_for_end(folder: Folder, driver: Driver) -> None:
    while lock_holder(folder) == driver:
        time.sleep(0.2 if folder.local else 1)
