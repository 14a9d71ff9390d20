"""The user's code and data, kept in the sweep's folder by digest.

Where the originals are out of reach or have changed, these copies stand in. So a run is always tested, and
its policy loaded, by the files that it was trained with.
"""

import hashlib
import importlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path

import psutil

from trustlab.digests import digest, file_digest
from trustlab.errors import InputError
from trustlab.places import cache
from trustlab.plugin import Run, RunSettings, installed
from trustlab.project.inprocess import View, view_of
from trustlab.project.layout import CODE, CONFIGURATION, is_common, top_folder
from trustlab.project.snapshot import Project
from trustlab.secrets import is_plain_word, remember
from trustlab.spec.resolve import relocate
from trustlab.store.files import Folder
from trustlab.store.userfiles.secrets import holds_secret, written_in

MOST_FILES, LARGEST_FILE = 1000, 2**20
"""Of a project's code and configuration, which is kept and submitted whether or not a run has read it."""

_imported: dict[str, str] = {}
"""The digest of each of the user's modules as this process last made it importable."""
_learnt: set[Path] = set()


def program_files(project: Project) -> list[str]:
    """The names of the project's code and configuration files, the code first. The spec is none of them."""
    root, spec, kept = f"{str(project.root).rstrip('/')}/", str(project.spec), project.copies
    paths = (path for path in project.index.digests if path.lower().endswith(CODE + CONFIGURATION))
    own = [
        path for path in paths if path.startswith(root) and "/." not in path[len(root) - 1 :] and path != spec
    ]
    if is_common(project.root):  # The rest of a home folder has nothing to do with the sweep.
        own = [path for path in own if path.rpartition("/")[0] == str(project.folder)]
    ordered = sorted(own, key=lambda path: (not path.lower().endswith(CODE), path.count("/")))
    small = (path for path in ordered if Path(f"{kept}{path}").stat().st_size <= LARGEST_FILE)
    return [*map(project.name, islice(small, MOST_FILES))]


def copies(project: Project, names: Iterable[str]) -> dict[str, Path]:
    """The snapshot's copies of those files that may be stored, by name."""
    learn_secrets(project)
    found = ((name, project.copy_of(name)) for name in names)
    return {name: copy for name, copy in found if copy and not holds_secret(name, copy.read_bytes())}


def learn_secrets(project: Project) -> None:
    """Has this process mask those in the project's code and configuration, which a run may print or save."""
    if project.place not in _learnt:
        _learnt.add(project.place)
        for name in program_files(project):
            found = written_in(name, copy.read_bytes()) if (copy := project.copy_of(name)) else []
            remember(each for each in found if not is_plain_word(each))


def to_send(project: Project, settings: Iterable[RunSettings]) -> dict[str, Path]:
    """For a job, by their places in it: the user's code and configuration, and `script.files`.

    Some may hold secrets.
    """
    learn_secrets(project)
    named = {name for each in settings for name in each.agent.local_files() if project.copy_of(name)}
    named |= {
        project.name(path)
        for each in settings
        for name in each.agent.further_files()
        for path in project.files_under(name)
    }
    found = {
        name: project.copy_of(name) or Path(project.path(name)) for name in [*program_files(project), *named]
    }
    return {
        os.path.relpath(path, home): copy
        for home in reversed(project.imports_from)
        for name, copy in found.items()
        if Path(path := project.path(name)).is_relative_to(home)
    }


def by_digest(project: Project, names: Iterable[str]) -> dict[str, Path]:
    return {project.state(name) or "": copy for name, copy in copies(project, names).items()}


def keep(sweep: Folder, files: Mapping[str, Path]) -> None:
    """`files` are by digest."""
    sources = sweep / "sources"
    for name in files.keys() - sources.names() if files else ():
        sources.write(name, files[name].read_bytes())


def keep_read(sweep: Folder, project: Project, reads: Mapping[str, str]) -> None:
    """What runs have read, as far as the snapshot has it."""
    kept = set((sweep / "sources").names()) if reads else ()
    new = [name for name, content in reads.items() if content not in kept and project.state(name) == content]
    keep(sweep, by_digest(project, new))


def read_copy(sweep: Folder, content: str, name: str) -> bytes:
    copy = sweep.read(f"sources/{content}")
    if copy is None or not hashlib.sha256(copy).hexdigest().startswith(content):
        raise InputError(
            f"{sweep}/sources/{content}, its copy of {Path(name).name}, is "
            f"{'missing' if copy is None else 'damaged'}: run the sweep again"
        )
    return copy


def modules(sweep: Folder, reads: Mapping[str, str]) -> dict[str, bytes]:
    """The copies of the Python files that a run read, by their places in a folder that they import from."""
    found = {}
    for name, content in reads.items():
        if name.endswith(".py") and (copy := sweep.read(f"sources/{content}")) is not None:
            top = Path(name).parent
            while os.path.normpath(top / "__init__.py") in reads and top.name not in ("", ".."):
                top = top.parent
            near = not Path(name).is_absolute() and not name.startswith(("../", "src/"))
            found[name if near else os.path.relpath(name, top)] = copy
    return found


def data_file(sweep: Folder, path: Path, content: str) -> Path:
    """The file at that path if it is unchanged, and else the sweep's copy."""
    if _matches(path, content):
        return path
    return _fetch(sweep, content, cache() / "sources" / content / path.name)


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
        return beside if _matches(beside, content) else data_file(sweep, path, content)

    local = [replace(run, settings=_relocated(run.settings, place), project=project) for run in runs]
    if not view:
        yield local, None
        return
    named = {path.partition(":")[0].partition(".")[0] for each in settings for path in each.imports()}
    arms = frozenset(each.task_and_agent for each in settings) if runs[0].folder else None
    # A data file that a setting names is in the run's id already.
    data = [path for each in settings for path in each.data_files().values()]
    ignored = [os.path.realpath(sweep.location), *data]
    with view.entered(arms, named, installed().packages, runs[0].folder, ignored):
        yield local, view


def localise(sweep: Folder, run: Run, folders: Sequence[str], reads: Mapping[str, str]) -> Run:
    """A trained run, made to work in this process for good: its data at hand, and its modules importable.

    Those come from the user's `folders` while all that it `reads` is unchanged, or else from the copies.
    """
    homes = [Path(each) for each in folders] or [Path.cwd()]
    kept = set((sweep / "sources").names()) if reads and run.settings.loads_code else set()
    near = {
        name: content for name, content in reads.items() if content in kept and not Path(name).is_absolute()
    }
    code = {
        name: content
        for name, content in reads.items()
        if name.endswith(".py") and not Path(name).is_absolute()
    }
    tree = None
    if not all(any(_matches(home / name, content) for home in homes) for name, content in near.items()):
        tree = cache() / "sources" / digest(near)
        for name, content in near.items():
            _fetch(sweep, content, Path(f"{tree}{os.path.normpath(homes[0] / name)}"))

    def place(path: Path, content: str) -> Path:
        return _fetch(sweep, content, Path(f"{tree}{path}")) if tree else data_file(sweep, path, content)

    if run.settings.loads_code:
        within = [Path(each) for each in sys.path if each and Path(each).is_relative_to(homes[0])]
        modules = _import_from(
            [Path(f"{tree}{each}") for each in (*homes, *within)] * bool(tree) + homes, code
        )
        run = replace(run, modules=modules)
    return replace(run, settings=_relocated(run.settings, place))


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


# JOINED Taking the snapshot of the user's files that a sweep's runs will see.


def code_folders(settings: Iterable[RunSettings], spec_folder: Path) -> list[Path]:
    """Where the user's code lies: beside the spec, or in the working folder, or in both.

    A program is started in the first, which has the first file that its command names.
    """
    modules, files = _named(settings)
    options = [[name] for name in files] + [[f"{module}.py", module] for module in modules]
    folders = (spec_folder, Path.cwd())
    found = (next((f for f in folders if any(_is_in(f, name) for name in each)), None) for each in options)
    # A study's points may name code though its defaults don't.
    return [*dict.fromkeys(filter(None, found))] or [*dict.fromkeys(folders)]


def take_snapshot(
    sweep: Folder,
    settings: Iterable[RunSettings],
    folders: Sequence[str],
    cwd: str,
    spec: str | None,
    stored: Mapping[str, str] | None = None,
) -> Project:
    """`stored` has the digests, by name, of the sweep's copies that stand in for the files of today."""
    first, kept = Path(folders[0]), set((sweep / "sources").names() if stored else ())
    named = (
        (first / name).resolve() for name in _named(settings)[1] if name.lower().endswith((*CODE, ".xml"))
    )
    further = {top_folder(path.parent) for path in named if _is_in(path.parent, path.name)}
    contents = {name: read_copy(sweep, each, name) for name, each in (stored or {}).items() if each in kept}
    installed = {
        each for each in further if "-packages/" in f"{each}/" or (each.parent / "pyvenv.cfg").exists()
    }
    paths = [Path(each) for each in folders]
    return Project.take(
        paths, Path(cwd), further - installed, Path(spec) if spec else None, sweep.local, contents
    )


def _named(settings: Iterable[RunSettings]) -> tuple[list[str], list[str]]:
    modules, files = dict[str, None](), dict[str, None]()
    for each in settings:
        modules |= dict.fromkeys(path.partition(":")[0].partition(".")[0] for path in each.imports())
        files |= dict.fromkeys([*each.agent.local_files(), *each.env.local_files()])
    return [*modules], [name for name in files if name.strip("./")]


def _is_in(folder: Path, name: str) -> bool:
    try:
        return not Path(name).is_absolute() and (folder / name).exists()
    except (OSError, ValueError):  # Most of a command's words are no paths at all.
        return False
