"""Running the user's functions, environments and losses in this process, on a view of their project.

The view is a copy, which is the working folder and the first place for imports. It is kept from one pack to
the next while nothing is written there, and so are the modules that an arm has loaded from it.
"""

import importlib
import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

from trustlab.errors import InputError
from trustlab.places import cache
from trustlab.project import kernel
from trustlab.project.copies import Copies, place
from trustlab.project.hooks.trustlab_reads import Redirect, installed_package, listen
from trustlab.project.layout import inside
from trustlab.project.reads import CHANGED, Notifier, Reads
from trustlab.project.sandbox import WORK
from trustlab.project.snapshot import Project, remove

MAX_ARMS = 4
"""How many arms' modules are kept loaded."""
ABOVE = "__parent__"
"""Stands for `..` in the name of a file that a run wrote."""
_VIEW = re.compile(r"""/[^\s"']*/trustlab-view-\w+/view(?=/)""")


@dataclass
class _Loaded:
    modules: dict[str, ModuleType] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """What was read meanwhile, which the modules may remember."""


class View:
    def __init__(self, project: Project) -> None:
        self.project, self.reads = project, Reads(project, self._original, ())
        self._home = Path(tempfile.mkdtemp(prefix="trustlab-view-")).resolve()
        self._top, self._layout = self._home / "view", project.index.layout
        weakref.finalize(self, remove, self._home, os.getpid())
        self.versions: dict[str, str] = {}
        """Of the installed packages that the user's code has loaded here."""
        self._arms: dict[Hashable, _Loaded] = {}
        self._arm, self._persistent = _Loaded(), _Loaded()
        self._libraries: set[str] = set()
        """The names of modules that are known to be none of the user's."""
        self._populate()

    def path(self, original: str | Path) -> Path:
        """A file's place in the view, or its own if it has none."""
        in_view = inside(str(original), self._layout.roots)
        return Path(place(self._top, original, Path("/")) if in_view else original)

    def read(self) -> dict[str, str]:
        """The digest of each of the user's files that the present arm has read."""
        self._notifier.drain()
        if self._notifier.unavailable:
            self.reads.assume_all_read(excluding=(".py",))
        self._arm.files |= self.reads.files()
        self.versions |= self.reads.versions
        return self._persistent.files | self._arm.files

    def collect(self, folder: Path | None) -> None:
        """Moves what was written in the view to a run's folder."""
        self._written |= (now := self._listing()) != self._pristine
        for path, stamp in now.items():
            if folder and stamp and self._pristine.get(path) != stamp:
                name = os.path.relpath(path, self.path(self.project.cwd))
                target = folder.joinpath(
                    WORK, *(ABOVE if part == ".." else part for part in Path(name).parts)
                )
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path, target)

    @contextmanager
    def entered(
        self,
        arm: Hashable,
        named: Collection[str],
        plugins: Collection[str],
        folder: Path | None,
        ignored: list[str],
    ) -> Iterator[None]:
        """`named` are the top-level modules that the settings name. Those of `plugins` stay as they are."""
        project, before = self.project, list(sys.path)
        self._arm, self._written = self._arms.pop(arm, _Loaded()), False
        self.reads = Reads(project, self._original, [*ignored, str(self._home), str(project.copies.parent)])
        self._restore(folder)
        homes = [str(project.original(each)) for each in project.imports_from]
        earlier = self._take_modules(
            lambda name, file: (
                name in named
                or inside(file, [f"{each}/{name}{end}" for each in homes for end in ("", ".py")])
            ),
            plugins,
        )
        for module in self._persistent.modules.values():
            if project.name(file := _file(module)) not in self._persistent.files:
                self.reads.note("r", file)
        redirect = Redirect(
            {root: str(self.path(root)) for root in self._layout.roots},
            {name.partition(".")[0] for name in self._persistent.modules},
        )
        sys.modules.update(self._arm.modules)
        sys.path[:0] = [str(self.path(each)) for each in project.imports_from]
        sys.meta_path.insert(0, redirect)
        self._notifier.report_to(self.reads)
        _active.append(self)
        try:
            with chdir(self.path(project.cwd)):
                yield
        except InputError as error:
            error.args = (with_original_paths(str(error)),)
            raise
        finally:
            _active.remove(self)
            sys.meta_path.remove(redirect)
            sys.path[:] = before
            own = [str(self.path(project.root))] if _is_worker else [str(self._top)]
            self._arm.modules = self._take_modules(
                lambda name, file: name in named or inside(file, own), plugins
            )
            sys.modules.update(earlier)
            self._leave(arm, folder)

    def on_access(self, access: str, path: str) -> None:
        if access in "wu" and self._is_the_users(path):
            raise PermissionError(
                f"{os.path.realpath(path)} is your own, and a run has a copy only of small files, by their "
                "relative paths: write to the folder that TRUSTLAB_RUN_DIR names or outside the project, or "
                "sweep a script with agent.script.shared"
            )
        if package := installed_package(path):
            self.reads.note("p", package)
        else:
            self.reads.note(access, path)

    def _is_the_users(self, path: str) -> bool:
        """Whether a link in the view leads to it, or it is a file that was in the project from the start."""
        layout, real = self._layout, os.path.realpath(path)
        if inside(real, [str(self._home), *layout.tools, *layout.hidden]):
            return False
        if self._original(path):
            return True
        known = real in self.project.index.digests or inside(real, layout.large)
        return bool(known) and Path(real).is_file()

    def _leave(self, arm: Hashable, folder: Path | None) -> None:
        files = self.read()
        self._written |= CHANGED in files.values()
        self._notifier.report_to(None)
        persistent = (
            self.project.name(self._original(file) or file)
            for file in map(_file, self._persistent.modules.values())
        )
        self._persistent.files = {name: files[name] for name in persistent if name in files}
        self.collect(folder)
        if self._written:
            self._notifier.close()
            self._populate()
        else:
            self._arms = dict([*self._arms.items(), (arm, self._arm)][-MAX_ARMS:])

    def _populate(self) -> None:
        shutil.rmtree(self._top, ignore_errors=True)
        Copies(self.project, self._home, self._top, Path("/")).fill()
        self.path(self.project.cwd).mkdir(parents=True, exist_ok=True)
        importlib.invalidate_caches()
        self._pristine, self._notifier, self._arms = self._listing(), Notifier(self.project), {}
        weakref.finalize(self, self._notifier.close)
        self._notifier.watch_copies(lambda path: str(self.path(path)), self._layout.folders)

    def _restore(self, folder: Path | None) -> None:
        """What an earlier attempt wrote."""
        for path in (folder / WORK).rglob("*") if folder else ():
            if folder and path.is_file():
                parts = (".." if part == ABOVE else part for part in path.relative_to(folder / WORK).parts)
                target = Path(os.path.normpath(self.path(self.project.cwd).joinpath(*parts)))
                if os.path.realpath(target).startswith(str(self._top)):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(path, target)
                    self.reads.note("w", str(target))

    def _take_modules(
        self, is_own: Callable[[str, str], object], plugins: Collection[str]
    ) -> dict[str, ModuleType]:
        """Takes the user's out of `sys.modules`. Any that can't load twice stay, and count for all."""
        taken, folders = {}, [str(self._top), *self._layout.roots]
        for name in sys.modules.keys() - self._libraries:
            file, package = _file(module := sys.modules[name]), name.partition(".")[0]
            if not inside(file, folders) or inside(file, self._layout.tools) or package == "__main__":
                self._libraries.add(name)
            elif is_own(package, file) and package not in plugins and not file.endswith((".so", ".pyd")):
                taken[name] = sys.modules.pop(name)
            else:
                self._persistent.modules[name] = module
        return taken

    def _listing(self) -> dict[str, tuple[int, int] | None]:
        found: dict[str, tuple[int, int] | None] = {}
        waiting = [str(self._top)]
        while waiting:
            with os.scandir(waiting.pop()) as entries:
                for entry in (each for each in entries if each.name != "__pycache__"):
                    status = entry.stat() if entry.is_file(follow_symlinks=False) else None
                    found[entry.path] = status and (status.st_size, status.st_mtime_ns)
                    waiting += [entry.path] * entry.is_dir(follow_symlinks=False)
        return found

    def _original(self, path: str) -> str | None:
        if not path.startswith(f"{self._top}/"):
            return None
        root = str(self.path(self.project.root))
        return (
            f"{self.project.root}{path.removeprefix(root)}"
            if inside(path, [root])
            else path.removeprefix(str(self._top))
        )


_active: list[View] = []
_views: dict[Path, View] = {}
_is_worker = False


def view_of(project: Project) -> View:
    """This process keeps one, of the latest snapshot."""
    if not _views:
        listen(lambda access, path: _active[-1].on_access(access, path) if _active else None)
    if project.place not in _views:
        _views.clear()
        _views[project.place] = View(project)
    return _views[project.place]


def confine_worker(project: Project, sweep: str) -> None:
    """For a worker, which serves one sweep: keeps compiled code too from writing through the view's links."""
    global _is_worker
    layout = project.index.layout
    linked = [path for path in (*layout.large, *layout.locked) if not path.endswith("/.git")]
    if not _is_worker and linked and kernel.landlock_version():
        (temporary := project.copies.with_name("tmp")).mkdir(exist_ok=True)
        os.environ["TMPDIR"] = tempfile.tempdir = str(temporary)
        protected = [os.path.realpath(project.original(path)) for path in linked]
        kernel.forbid_writes(protected, [sweep, str(temporary.parent), str(cache())])
    _is_worker = True


def with_original_paths(text: str) -> str:
    """With the user's own paths for those in a view, as in a traceback."""
    return _VIEW.sub("", text)


def explain_error(error: str) -> str:
    """A run's traceback, with the user's own paths, and with the cause of a write that Landlock refused."""
    cause = (
        "To guard your project's large files, a run can't change those, nor make anything new directly in a "
        "folder above them: make that folder first, or write to the one that TRUSTLAB_RUN_DIR names.\n"
    )
    return with_original_paths(error) + cause * (kernel.confined and "Permission denied" in error)


def _file(module: object) -> str:
    """A package without a file of its own goes by its folder. A lazy module is not woken."""
    members = vars(module) if isinstance(module, ModuleType) else {}
    folders = (
        members.get("__path__")
        if isinstance(members.get("__path__"), list)
        else getattr(members.get("__path__"), "_path", None)
    )
    found = members.get("__file__") or next(iter(folders or ()), "")
    return found if isinstance(found, str) else ""
