"""Arrays that are built once, however many processes ask for them at the same time."""

from collections.abc import Callable
from typing import Any
from zipfile import is_zipfile

import numpy as np
from filelock import FileLock

from trustlab import places
from trustlab.digests import digest

VERSION = 1
"""Raise it whenever the same settings come to build other arrays."""

Arrays = dict[str, np.ndarray]


def cached(name: str, key: Any, build: Callable[[], Arrays], *members: str) -> Arrays:
    """The named members of what `build` gives for `key`, a JSON value. All of them if none is named."""
    path = places.cache() / f"advisor-{name}-v{VERSION}-{digest(key)}.npz"
    with FileLock(path.with_suffix(".lock")):
        if not is_zipfile(path):
            draft = path.with_suffix(".draft.npz")
            np.savez(draft, allow_pickle=False, **build())
            draft.replace(path)
    with np.load(path) as stored:
        return {member: stored[member] for member in members or stored.files}
