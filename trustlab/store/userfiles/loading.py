"""Making a run's code and data usable in this process.

Where the user's files are out of reach or have changed, the sweep's copies stand in. So a run is always
tested, and its policy loaded, by the files that it was trained with.
"""

import importlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import psutil

from trustlab.digests import digest, file_digest
from trustlab.places import cache
from trustlab.plugin import Run, RunSettings, installed
from trustlab.project.inprocess import View, view_of
from trustlab.project.snapshot import Project
from trustlab.spec.resolve import relocate
from trustlab.store.files import Folder
from trustlab.store.userfiles.sources import learn_secrets, named_modules, read_copy

_imported: dict[str, str] = {}
"""The digest of each of the user's modules as this process last made it importable."""


@contextmanager
def running(
    sweep: Folder, project: Project | None, runs: Sequence[Run]
) -> Iterator[tuple[list[Run], View | None]]:
    """The runs of one pack, made to work in this process meanwhile; and the view that their code works in."""
    if project:
        learn_secrets(project)
    settings = [run.settings for run in runs]
    view = view_of(project) if project and any(each.loads_code for each in settings) else None

    def place(path: Path, content: str) -> Path:
        beside = view.path(path) if view else path
        return beside if _matches(beside, content) else _data_file(sweep, path, content)

    local = [replace(run, settings=_relocated(run.settings, place), project=project) for run in runs]
    if not view:
        yield local, None
        return
    arms = frozenset(each.task_and_agent for each in settings) if runs[0].folder else None
    # A data file that a setting names is in the run's id already.
    data = [path for each in settings for path in each.data_files().values()]
    ignored = [os.path.realpath(sweep.location), *data]
    with view.entered(arms, named_modules(settings), installed().packages, runs[0].folder, ignored):
        yield local, view


def localise(sweep: Folder, run: Run, folders: Sequence[str], reads: Mapping[str, str]) -> Run:
    """A trained run, made to work in this process for good: its data at hand, and its modules importable.

    Those come from the user's `folders` while all that it `reads` is unchanged, or else from the copies.
    """
    homes = [Path(each) for each in folders] or [Path.cwd()]
    kept = set((sweep / "sources").names()) if reads and run.settings.loads_code else set()
    relative = {
        name: content for name, content in reads.items() if content in kept and not Path(name).is_absolute()
    }
    code = {
        name: content
        for name, content in reads.items()
        if name.endswith(".py") and not Path(name).is_absolute()
    }
    tree = None
    if not all(any(_matches(home / name, content) for home in homes) for name, content in relative.items()):
        tree = cache() / "sources" / digest(relative)
        for name, content in relative.items():
            _fetch(sweep, content, Path(f"{tree}{os.path.normpath(homes[0] / name)}"))

    def place(path: Path, content: str) -> Path:
        return _fetch(sweep, content, Path(f"{tree}{path}")) if tree else _data_file(sweep, path, content)

    if run.settings.loads_code:
        within = [Path(each) for each in sys.path if each and Path(each).is_relative_to(homes[0])]
        modules = _import_from(
            [Path(f"{tree}{each}") for each in (*homes, *within)] * bool(tree) + homes, code
        )
        run = replace(run, modules=modules)
    return replace(run, settings=_relocated(run.settings, place))


def _data_file(sweep: Folder, path: Path, content: str) -> Path:
    """The file at that path if it is unchanged, and else the sweep's copy."""
    if _matches(path, content):
        return path
    return _fetch(sweep, content, cache() / "sources" / content / path.name)


def _relocated(settings: RunSettings, place: Callable[[Path, str], Path]) -> RunSettings:
    files = {key: place(Path(path), settings.sources[key]) for key, path in settings.data_files().items()}
    return relocate(settings, files) if files else settings


def _matches(path: Path, content: str) -> bool:
    return path.is_file() and file_digest(path) == content


def _fetch(sweep: Folder, content: str, target: Path) -> Path:
    if not target.exists():
        Folder(target.parent).write(target.name, read_copy(sweep, content, target.name))
    return target


def _is_current(module: str, name: str, content: str) -> bool:
    """Whether importing it would give that content, as far as this process knows."""
    if name in _imported or not (file := getattr(sys.modules.get(module), "__file__", None)):
        return _imported.get(name, content) == content
    return _matches(Path(file), content) and Path(file).stat().st_mtime < psutil.Process().create_time()


def _import_from(folders: Sequence[Path], code: Mapping[str, str]) -> tuple[str, ...]:
    """Gives the names that these files may be imported by. A notebook may hold an earlier version of them."""
    first = [*dict.fromkeys(map(str, folders))]
    sys.path[:] = [*first, *(each for each in sys.path if each not in first)]
    dotted = (
        name.removesuffix(".py").removesuffix("/__init__").replace("../", "").replace("/", ".")
        for name in code
    )
    names = tuple(name.removeprefix("src.") for name in dotted)
    if not all(_is_current(*each) for each in zip(names, code, code.values(), strict=True)):
        for name in names:
            if name.partition(".")[0] not in installed().packages:
                sys.modules.pop(name, None)
    _imported.update(code)
    importlib.invalidate_caches()
    return names
