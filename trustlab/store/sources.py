"""The user's code and data, kept in the sweep's folder.

Where the originals are out of reach or have changed, these copies stand in. So a run is always trained
and tested by the files that its id names, on any node.
"""

import hashlib
import importlib
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from trustlab.digests import digest, file_digest
from trustlab.errors import InputError
from trustlab.places import cache
from trustlab.plugin import Run
from trustlab.spec.resolve import relocate
from trustlab.spec.sources import CODE
from trustlab.store.files import Folder

_imported: dict[str, str] = {}
"""The digest of each of the user's modules as this process last made it importable."""


def keep(sweep: Folder, files: dict[str, Path]) -> None:
    """`files` are by digest."""
    sources = sweep / "sources"
    for name in files.keys() - sources.names() if files else ():
        sources.write(name, files[name].read_bytes())


def localise(sweep: Folder, run: Run, roots: Sequence[str] = ()) -> Run:
    """The run made to work in this process: its data at local paths and its modules importable.

    Modules come from the first of `roots` that has them unchanged, since they may open files beside them.
    """
    settings, near = run.settings, [path for path in (*map(Path, roots), Path.cwd()) if path.is_dir()]
    if not settings.sources:
        return replace(run, homes=(near[0],))
    copies = cache() / "sources" / digest(settings.sources)
    code = {name.removeprefix(CODE): d for name, d in settings.sources.items() if name.startswith(CODE)}
    intact = [path for path in near if all(_matches(path / name, d) for name, d in code.items())]
    root = intact[0] if intact else copies
    for name, content in code.items():
        _fetch(sweep, content, root / name)
    _import_from(root, {name: content for name, content in code.items() if name.endswith(".py")})
    edited = [path for path in near if any((path / name).exists() for name in code)]
    files = {}
    for section, part in (("env", settings.env), ("agent", settings.agent)):
        for key, written in part.files().items():
            name, path = f"{section}.{key}", Path(written)
            files[name] = path if _matches(path, settings.sources[name]) else copies / name / path.name
            _fetch(sweep, settings.sources[name], files[name])
    return replace(run, settings=relocate(settings, files), homes=(root,) if intact else (root, *edited[:1]))


def _matches(path: Path, content: str) -> bool:
    return path.is_file() and file_digest(path) == content


def _fetch(sweep: Folder, content: str, target: Path) -> None:
    if not target.exists():
        copy = sweep.read(f"sources/{content}")
        if copy is None or not hashlib.sha256(copy).hexdigest().startswith(content):
            raise InputError(
                f"{sweep}/sources/{content}, its copy of {target.name}, is "
                f"{'missing' if copy is None else 'damaged'}: run the sweep again"
            )
        Folder(target.parent).write(target.name, copy)


def _import_from(root: Path, code: dict[str, str]) -> None:
    """A notebook or a reused worker may hold an earlier version of these modules."""
    if code and sys.path[0] != str(root):
        sys.path.insert(0, str(root))
    if any(_imported.get(name) != content for name, content in code.items()):
        for name in code:
            sys.modules.pop(name.removesuffix(".py").removesuffix("/__init__").replace("/", "."), None)
        _imported.update(code)
        importlib.invalidate_caches()
