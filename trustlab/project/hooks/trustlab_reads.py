"""Noting the files that Python opens, and importing the user's modules from a view of their project.

It runs in a swept program's own environment too, so it needs nothing but Python 3.8.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container
    from typing import Any

_WRITING = os.O_WRONLY | os.O_TRUNC | os.O_EXCL | os.O_APPEND
_CHANGES = {
    "os.mkdir": 0,
    "os.remove": 0,
    "os.rmdir": 0,
    "os.truncate": 0,
    "os.rename": 1,
    "shutil.rmtree": 0,
}
"""Audit events, and which of each one's arguments is changed."""


def listen(on_access: Callable[[str, str], None]) -> None:
    """Has `on_access` told of each path that is read (`r`), changed (`w`), both (`u`) or listed (`l`)."""

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            path, flags = arguments[0], arguments[2] or 0
            access = "w" if flags & _WRITING else "u" if flags & os.O_RDWR else "r"
        elif event in _CHANGES and (
            len(arguments) < 2 or arguments[-1] in (-1, None) or event == "os.truncate"
        ):
            path, access = arguments[_CHANGES[event]], "w"
        elif event in ("os.listdir", "os.scandir") and not _is_importing():
            path, access = arguments[0] or ".", "l"
        else:
            return
        try:
            path = os.path.abspath(os.fsdecode(path))
        except (TypeError, OSError):  # A descriptor, or the working folder has gone.
            return
        on_access(access, path)

    sys.addaudithook(audit)


def _is_importing() -> bool:
    caller = sys._getframe(1).f_back
    file = caller.f_code.co_filename if caller else ""
    return "importlib" in file or "pkg_resources" in file


def installed_package(path: str) -> str | None:
    """The top-level entry of a `site-packages` that holds this path, if one does."""
    site, mark, inside = path.rpartition("-packages/")
    return f"{site}{mark}{inside.partition('/')[0]}" if mark else None


class Redirect:
    """Finds what the other finders do, an editable package's too, but in `views` of those folders."""

    def __init__(self, views: dict[str, str], excluding: Container[str] = ()) -> None:
        self.views, self._excluding = views, excluding
        self._busy: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name in self._busy or name.partition(".")[0] in self._excluding:
            return None
        self._busy.add(name)
        try:
            others = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        finally:
            self._busy.discard(name)
        origin = str(spec.origin) if spec and spec.has_location else ""
        for folder, view in self.views.items():
            copy = view + origin[len(folder) :]
            if origin.startswith(folder + "/") and os.path.realpath(copy) == copy and os.path.isfile(copy):
                from importlib.util import spec_from_file_location

                return spec_from_file_location(name, copy)
        return spec


def install() -> None:
    """In a swept program. Each entry of the file is a letter and some text, and ends in a null byte."""
    log, seen = os.environ["TRUSTLAB_READS"], set()
    standard = os.path.dirname(os.__file__) + "/"

    def note(access: str, text: str) -> None:
        if package := installed_package(text):
            access, text = "p", package
        elif text.startswith((standard, "/proc/", "/sys/", "/dev/")) or text == log:
            return
        if (access, text) not in seen:
            seen.add((access, text))
            try:
                descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
            except OSError:
                return
            os.write(descriptor, os.fsencode(f"{access}{text}\0"))
            os.close(descriptor)

    note("i", f"{sys.version.split()[0]} {sys.prefix}")
    listen(note)
    if "TRUSTLAB_VIEW" in os.environ:
        folder, view = os.environ["TRUSTLAB_VIEW"].split("\n")
        sys.meta_path.insert(0, Redirect({folder: view}))
