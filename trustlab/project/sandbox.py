"""Starting a program so that it finds the user's files, changes none of them, and keeps what it writes.

Where Linux allows it, the program sees an overlay: the snapshot over the user's folder, under a layer of the
run's own. Elsewhere it gets copies and links, and Landlock forbids it to write through the links.
"""

import json
import os
import re
import shutil
import stat
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from trustlab.digests import digest
from trustlab.errors import InputError
from trustlab.project import kernel
from trustlab.project.copies import Copies, place
from trustlab.project.layout import inside
from trustlab.project.reads import Notifier, Reads
from trustlab.project.snapshot import JOB, Project

WORK, UNPACKED = "work", ".unpacked.json"
"""In a run's folder: its view, and the list of what a finished run moved out of that."""
LINKED, OVERLAY = "linked", ".overlay"
"""In a run's folder: what it wrote to the user's folders outside its view, and the kernel's own files."""
HOOKS = Path(__file__).with_name("hooks")
_REFUSED = re.compile(
    r"Read-only file system|Permission denied|cannot be opened|readonly database|EROFS|EACCES"
)
_GIT = {"core.checkStat": "minimal", "core.trustctime": "false"}
"""Or `git status` would read every copy, to see whether it differs."""
_LAUNCHER = [sys.executable, "-I", "-S", kernel.__file__]

Step = list[str]
"""A mount for `kernel.py` to make: its kind, its target and its sources."""

_overlay_works: dict[tuple[Path, int], bool] = {}


class Sandbox:
    """`folder` is the run's, and `scratch` a temporary one. The program may really change `shared` paths."""

    def __init__(self, project: Project, folder: Path, scratch: Path, shared: Sequence[str] = ()) -> None:
        self._project, self._layout = project, project.index.layout
        self._folder, self._scratch = folder.resolve(), scratch.resolve()
        self._view, self._shared = self._folder / WORK, [_shared_path(project, name) for name in shared]
        self.path = Path(place(self._view, project.folder, project.top))
        """The program's working folder. What it writes there is seen at this path from outside too."""
        self._copies = Copies(project, self._folder, self._view)
        self._tidy()
        self.path.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):  # A longer run goes on from one that finished.
            for name in json.loads((folder / UNPACKED).read_bytes()):
                (folder / name).rename(self.path / name)
        (folder / UNPACKED).unlink(missing_ok=True)
        self._own = {str(path) for path in self._view.rglob("*") if path.is_file()}
        self.overlaid = self._can_overlay()
        if not self.overlaid:
            self._copies.fill(self._shared, may_link=bool(kernel.landlock_version()))
        self._log, self._logged, self._lock = self._scratch / "reads", 0, threading.Lock()
        self._notifier = Notifier(project)
        self.reads = Reads(project, self._original, map(str, (self._folder, self._scratch, *self._shared)))
        for path in self._own:
            self.reads.note("w", path)

    def start(
        self, words: Sequence[str], variables: Mapping[str, str], **options: Any
    ) -> "subprocess.Popen[bytes]":
        """`options` are Popen's. Raises InputError if the program can't be started."""
        project, layout = self._project, self._layout
        self._log.touch()
        paths = os.pathsep.join(filter(None, [variables.get("PYTHONPATH"), str(HOOKS)]))
        own = {"PWD": str(self.path), "TRUSTLAB_READS": str(self._log), "PYTHONPATH": paths}
        if "GIT_CONFIG_COUNT" not in variables:
            own["GIT_CONFIG_COUNT"] = str(len(_GIT))
            for n, (key, value) in enumerate(_GIT.items()):
                own |= {f"GIT_CONFIG_KEY_{n}": key, f"GIT_CONFIG_VALUE_{n}": value}
        plan: dict[str, Any] = {}
        self._notifier.report_to(self.reads)
        if self.overlaid:  # Only from inside can its folders be watched.
            watched = [self._seen_at(each) for each in layout.watched]
            plan = {"mounts": self._mounts(), "watched": watched, "notifier": self._notifier.descriptor}
        else:
            copied = [each for each in layout.folders if inside(each, [str(project.top)])]
            self._notifier.watch_copies(self._seen_at, copied)
            own["TRUSTLAB_VIEW"] = f"{project.root}\n{self._seen_at(str(project.root))}"
            if kernel.landlock_version():
                roots = [*map(str, map(project.original, layout.roots)), *layout.locked, *self._copies.linked]
                plan["protected"] = [*roots, str(project.copies)]
                plan["allowed"] = [str(self._folder), str(self._scratch), *self._shared, *layout.tools]
                (self._scratch / "tmp").mkdir(exist_ok=True)
                own["TMPDIR"] = str(self._scratch / "tmp")
        child, (numbers, *errors) = self._launch(plan, words, {**variables, **own}, options)
        if errors or isinstance(numbers, str):
            child.communicate()
            raise InputError(f'"{words[0]}" can\'t be started: {errors[0] if errors else numbers}')
        if self.overlaid:
            self._notifier.watching(numbers, [(each, True) for each in layout.watched])
        return child

    def read(self) -> dict[str, str]:
        """The digest of each of the user's files that the program has read so far."""
        self._notifier.drain()
        with self._lock, suppress(FileNotFoundError), self._log.open("rb") as file:
            file.seek(self._logged)
            *entries, _ = file.read().split(b"\0")
            for entry in entries:
                self._logged += len(entry) + 1
                self.reads.note(chr(entry[0]), os.fsdecode(entry[1:]))
            if self._notifier.unavailable:
                self.reads.assume_all_read(excluding=(".py",) * bool(self._logged))
        return self.reads.files()

    def count_as_read(self, names: Sequence[str]) -> None:
        """These files and folders, with whatever is added to those."""
        for path in (each for name in names for each in self._project.files_under(name)):
            self.reads.note_original("r", path)
            if self._project.name(path) not in map(os.path.normpath, names):
                self.reads.note_original("l", str(Path(path).parent))

    def users_copy(self, path: Path) -> Path | None:
        """The user's file that one in the view began as, if it may have."""
        original = None if str(path) in self._own else self._original(str(path))
        if not original:
            return None
        found = self._project.copy_of(original) or self._project.original(original)
        return found if found.is_file() else None

    def advice(self, printed: str) -> str:
        """For a program that failed after printing this."""
        if _REFUSED.search(printed):
            return "No run may change your own files. If one must, name its path in agent.script.shared."
        if not (self.overlaid or kernel.landlock_version()) and "No such file" in printed:
            return (
                "This system can't keep large files from a run's writes, so runs see only those that "
                "agent.script.shared names."
            )
        return ""

    def close(self) -> None:
        """Leaves only what the run wrote."""
        self._notifier.close()
        self._tidy()

    def unpack(self) -> None:
        """Once the run has finished, moves what it wrote to the top of its folder, where names are free."""
        folder = self._folder
        self.path.mkdir(parents=True, exist_ok=True)
        names = [path.name for path in self.path.iterdir() if not os.path.lexists(folder / path.name)]
        for name in names:
            (self.path / name).rename(folder / name)
        if names:
            (folder / UNPACKED).write_text(json.dumps(names))
        _remove_empty(self._view)

    def _tidy(self) -> None:
        self._copies.clear()
        shutil.rmtree(self._folder / OVERLAY, ignore_errors=True)
        for top in (self._view, self._folder / LINKED):
            for parent, folders, names in os.walk(top):
                for name in {"__pycache__", ".git"} & {*folders}:
                    if not os.path.lexists(Path(parent, name, "HEAD")):
                        shutil.rmtree(Path(parent, name), ignore_errors=True)
                for path in (Path(parent, name) for name in names):
                    if stat.S_ISCHR(path.lstat().st_mode):  # It marked a file as deleted.
                        path.unlink()
        _remove_empty(self._folder / LINKED)
        with suppress(ValueError):  # The way to the run's own folder, which its view had to have.
            for path in (inner := Path(self._seen_at(str(self._folder))), *inner.parents):
                if path.is_relative_to(self.path) and path != self.path:
                    with suppress(OSError):
                        path.rmdir()

    def _seen_at(self, path: str) -> str:
        """Where the program finds a file of the user's."""
        in_view = inside(path, [str(self._project.top)])
        return place(self._view, path, self._project.top) if in_view else path

    def _original(self, path: str) -> str | None:
        project = self._project
        for folder in (project.root, project.top):
            if found := inside(path, [self._seen_at(str(folder))]):
                return os.path.normpath(f"{folder}/{path.removeprefix(found).lstrip('/')}")
        mounted = self.overlaid and inside(path, self._layout.roots) and not inside(path, [str(self._folder)])
        return path if mounted else None

    def _can_overlay(self) -> bool:
        key = self._project.place, self._folder.stat().st_dev
        if key not in _overlay_works:
            _overlay_works[key] = False
            with suppress(OSError):
                if sys.platform == "linux" and not any(map(_holds_mounts, self._layout.roots)):
                    child, answers = self._launch({"mounts": self._mounts()}, [], {}, {})
                    _overlay_works[key] = not child.wait() and answers == [None]
            self._tidy()
            self.path.mkdir(parents=True, exist_ok=True)
        return _overlay_works[key] and not kernel.confined

    def _mounts(self) -> list[list[Step]]:
        """First the view in the run's folder; then the user's own paths, so that an absolute one is safe too.

        Each overlay lies on the folder that takes its writes, so those are at the same path for all to see.
        """
        project, folder, seen_at, shared = self._project, self._folder, self._seen_at, self._shared
        layout, top, in_view = self._layout, project.root, list[Step]()
        if not top.name.startswith(JOB):
            while top != project.top and not _holds_mounts(top.parent):
                top = top.parent
            if top != project.top and project.root.exists():
                in_view.append(["read-only", seen_at(str(project.top)), str(project.top)])
        in_view.append(self._overlay(str(top), seen_at(str(top)), seen_at(str(top))))
        near = [root for root in layout.roots if inside(root, [str(top)])]
        outside = [
            self._overlay(root, root, f"{folder}/{LINKED}/{Path(root).name}-{digest(root)[:6]}")
            for root in sorted({*layout.roots} - {*near})
            if Path(root).is_dir() and not inside(root, shared)
        ]
        outside += [["bind", root, seen_at(root)] for root in near if Path(root).is_dir()]
        for kind, paths in (("read-only", layout.locked), ("bind", [*layout.tools, *shared])):
            for path, source in ((path, str(project.original(path))) for path in paths):
                if Path(source).exists():
                    in_view += [[kind, seen_at(path), source]] * (seen_at(path) != path)
                    outside += [[kind, path, source]] * (not inside(path, near))
        covered = [*layout.roots, *layout.locked]
        outside += [
            ["bind", path, path] for path in (str(folder), str(self._scratch)) if inside(path, covered)
        ]
        return [in_view, outside]

    def _overlay(self, original: str, target: str, upper: str) -> Step:
        """Its lowest layer is the user's folder. Over that lie the snapshot, and marks on what is hidden."""
        project, name = self._project, digest(original)
        work, marks = self._folder / OVERLAY / name, project.copies.with_name("hidden") / name
        copies = Path(f"{project.copies}{original}")
        for each in (work, marks, copies, Path(upper)):
            each.mkdir(parents=True, exist_ok=True)
        for path in self._layout.hidden:
            if inside(path, [original]):
                (mark := marks / os.path.relpath(path, original)).parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileExistsError):
                    os.mknod(mark, stat.S_IFCHR, 0)
        lower = (each for each in (marks, copies, project.original(original)) if each.is_dir())
        return ["overlay", target, upper, str(work), *map(str, lower)]

    def _launch(
        self,
        plan: dict[str, Any],
        words: Sequence[str],
        variables: Mapping[str, str],
        options: dict[str, Any],
    ) -> "tuple[subprocess.Popen[bytes], list[Any]]":
        plan = {"mounts": None, "protected": None, "notifier": None, "cwd": str(self.path)} | plan
        (self._scratch / "plan.json").write_text(json.dumps(plan))
        ours, theirs = os.pipe()
        with open(ours, "rb") as answers:  # noqa: PTH123
            try:
                launcher = [*_LAUNCHER, str(self._scratch / "plan.json"), str(theirs)]
                passed = [each for each in (theirs, plan["notifier"]) if each is not None]
                child = subprocess.Popen([*launcher, *words], env=variables, pass_fds=passed, **options)
            except (OSError, ValueError) as error:
                raise InputError(f'"{"".join(words[:1])}" can\'t be started: {error}') from None
            finally:
                os.close(theirs)
            return child, [json.loads(line) for line in answers] or ["it ended at once"]


def _shared_path(project: Project, name: str) -> str:
    """A shared path that isn't there yet is made: a file if it has a suffix, and else a folder."""
    path = Path(os.path.realpath(project.original(project.path(os.path.expanduser(name)))))  # noqa: PTH111
    if not path.exists():
        (path.parent if path.suffix else path).mkdir(parents=True, exist_ok=True)
        path.touch()
    return str(path)


def _remove_empty(top: Path) -> None:
    for parent, _, _ in os.walk(top, topdown=False):
        with suppress(OSError):
            Path(parent).rmdir()


def _holds_mounts(folder: str | Path) -> bool:
    """An overlay can't reach into other mounts."""
    mounts = (each.mountpoint for each in psutil.disk_partitions(all=True))
    return any(mount != str(folder) and inside(mount, [str(folder)]) for mount in mounts)
