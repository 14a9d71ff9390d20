"""Choosing the user's code and data for a sweep's snapshot, and storing copies in its folder by digest."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path

from trustlab.errors import InputError
from trustlab.plugin import RunSettings
from trustlab.project.layout import CODE, CONFIGURATION, is_common, top_folder
from trustlab.project.snapshot import Project
from trustlab.secrets import is_plain_word, remember
from trustlab.store.files import Folder
from trustlab.store.userfiles.secrets import holds_secret, written_in

MAX_FILES, LARGEST_FILE = 1000, 2**20
"""Of a project's code and configuration, which is kept and submitted whether or not a run has read it."""

_scanned: set[Path] = set()


def code_folders(settings: Iterable[RunSettings], spec_folder: Path) -> list[Path]:
    """Where the user's code lies: beside the spec, or in the working folder, or in both.

    A program is started in the first, which has the first file that its command names.
    """
    settings = list(settings)
    modules, files = named_modules(settings), _named_files(settings)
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
        (first / name).resolve() for name in _named_files(settings) if name.lower().endswith((*CODE, ".xml"))
    )
    further = {top_folder(path.parent) for path in named if _is_in(path.parent, path.name)}
    contents = {name: read_copy(sweep, each, name) for name, each in (stored or {}).items() if each in kept}
    packages = {
        each for each in further if "-packages/" in f"{each}/" or (each.parent / "pyvenv.cfg").exists()
    }
    paths = [Path(each) for each in folders]
    return Project.take(
        paths, Path(cwd), further - packages, Path(spec) if spec else None, sweep.local, contents
    )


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
    return [*map(project.name, islice(small, MAX_FILES))]


def copies(project: Project, names: Iterable[str]) -> dict[str, Path]:
    """The snapshot's copies of those files that may be stored, by name."""
    learn_secrets(project)
    found = ((name, project.copy_of(name)) for name in names)
    return {name: copy for name, copy in found if copy and not holds_secret(name, copy.read_bytes())}


def learn_secrets(project: Project) -> None:
    """Has this process mask those in the project's code and configuration, which a run may print or save."""
    if project.place not in _scanned:
        _scanned.add(project.place)
        for name in program_files(project):
            found = written_in(name, copy.read_bytes()) if (copy := project.copy_of(name)) else []
            remember(each for each in found if not is_plain_word(each))


def to_send(project: Project, settings: Sequence[RunSettings]) -> dict[str, Path]:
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


def running(*arguments):  # type: ignore[no-untyped-def]
    from trustlab.store.userfiles import loading

    return loading.running(*arguments)


def named_modules(settings: Iterable[RunSettings]) -> list[str]:
    """The top-level modules of each `module:name` in these settings."""
    paths = (path for each in settings for path in each.imports())
    return [*dict.fromkeys(path.partition(":")[0].partition(".")[0] for path in paths)]


def _named_files(settings: Iterable[RunSettings]) -> list[str]:
    names = (name for each in settings for name in (*each.agent.local_files(), *each.env.local_files()))
    return [name for name in dict.fromkeys(names) if name.strip("./")]


def _is_in(folder: Path, name: str) -> bool:
    try:
        return not Path(name).is_absolute() and (folder / name).exists()
    except (OSError, ValueError):  # Most of a command's words are no paths at all.
        return False
