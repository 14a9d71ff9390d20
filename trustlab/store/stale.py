"""Waiting for a shared folder to show what another machine wrote."""

import time
from collections.abc import Callable

from trustlab.store.files import Folder

PATIENCE = 90.0
"""Seconds. By default NFS keeps what it knows of a folder for up to 60."""
NOTICEABLE = 5.0


def catches_up(folder: Folder, shown: Callable[[], bool], explain: Callable[[], None] = lambda: None) -> bool:
    """Whether `shown` comes true in time. `explain` is called once, if the wait is noticeable."""
    began, pause, explained = time.monotonic(), 0.05, False
    while not shown():
        if (waited := time.monotonic() - began) > PATIENCE:
            return False
        if waited > NOTICEABLE and not explained:
            explained = True
            explain()
        time.sleep(pause := min(2 * pause, 2))
        folder.names()  # Opening a folder has NFS ask its server again.
    return True
