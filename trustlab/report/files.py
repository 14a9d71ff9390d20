"""The files of a report. A list of what was written tells ours from the user's, and current from stale."""

import hashlib
import re

from trustlab.errors import InputError
from trustlab.store.sweep import Sweep

INDEX = "report.json"
_OURS = re.compile(r"(figures|tables)/[\w-]+\.\w+")


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


class Files:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        try:
            self._before: dict[str, dict[str, str]] = (sweep.read(INDEX) or {}).get("files", {})
        except InputError:
            self._before = {}
        self._now: dict[str, dict[str, str]] = {}
        self.contents: dict[str, bytes] = {}
        """Of this build's files, by name."""

    def write(self, name: str, content: bytes | str, made_from: str = "") -> None:
        data = content.encode() if isinstance(content, str) else content
        if (there := self._sweep.folder.read(name)) != data:
            self._rescue(name, there)
            self._sweep.folder.write(name, data)
        self._now[name] = {"digest": digest(data), "made_from": made_from}
        self.contents[name] = data

    def reuse(self, name: str, made_from: str) -> bool:
        """Keeps the last build's file, if that was `made_from` the same thing and nobody has changed it."""
        there = self._sweep.folder.read(name)
        if there is None or self._before.get(name) != {"digest": digest(there), "made_from": made_from}:
            return False
        self._now[name], self.contents[name] = self._before[name], there
        return True

    def finish(self) -> None:
        """Removes what the last build wrote and this one didn't."""
        for name in filter(_OURS.fullmatch, self._before.keys() - self._now.keys()):
            self._rescue(name, self._sweep.folder.read(name))
            self._sweep.folder.remove(name)
        self._sweep.write(INDEX, {"files": self._now})

    def _rescue(self, name: str, there: bytes | None) -> None:
        """Keeps a copy of a file that isn't as the last build left it, since it may be the user's work."""
        if there is not None and digest(there) != self._before.get(name, {}).get("digest"):
            stem, _, suffix = name.rpartition(".")
            self._sweep.folder.write(f"{stem}.kept-{digest(there)[:8]}.{suffix}", there)
