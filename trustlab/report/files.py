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

    def write(self, name: str, content: bytes | str, made_from: str = "") -> None:
        data = content.encode() if isinstance(content, str) else content
        self._sweep.folder.write(name, data)
        self._now[name] = {"digest": digest(data), "made_from": made_from}

    def reuse(self, name: str, made_from: str) -> bytes | None:
        """The file from the last build, if that was `made_from` the same thing and nobody has changed it."""
        content = self._untouched(name) if self._before.get(name, {}).get("made_from") == made_from else None
        if content is not None:
            self._now[name] = self._before[name]
        return content

    def finish(self) -> None:
        """Removes what the last build wrote and this one didn't. One that the user edited is set aside."""
        folder = self._sweep.folder
        for name in self._before.keys() - self._now.keys():
            if _OURS.fullmatch(name) and (content := folder.read(name)) is not None:
                if self._untouched(name) is None:
                    stem, _, suffix = name.rpartition(".")
                    folder.write(f"{stem}.outdated-{digest(content)[:8]}.{suffix}", content)
                folder.remove(name)
        self._sweep.write(INDEX, {"files": self._now})

    def _untouched(self, name: str) -> bytes | None:
        content = self._sweep.folder.read(name)
        return content if content is not None and digest(content) == self._before[name]["digest"] else None
