"""The user's code and data, kept in the sweep's folder.

Workers and later readers use these copies, so a run is always trained and tested by the files that its
id names, on any node, however the originals have changed since.
"""

import importlib
import sys
from pathlib import Path

from trustlab.errors import InputError
from trustlab.places import cache
from trustlab.spec.resolve import relocate
from trustlab.spec.run import RunSettings, digest
from trustlab.spec.sources import CODE
from trustlab.store.files import Folder


def keep(sweep: Folder, files: dict[str, Path]) -> None:
    """`files` are by digest."""
    sources = sweep / "sources"
    for name in files.keys() - sources.names() if files else ():
        sources.write(name, files[name].read_bytes())


def localise(sweep: Folder, settings: RunSettings) -> RunSettings:
    """Settings that work in this process: their data at local paths and their modules importable."""
    if not settings.sources:
        return settings
    copies = cache() / "sources" / digest(settings.sources)
    written = {
        f"{s}.{key}": path for s in ("env", "agent") for key, path in getattr(settings, s).files().items()
    }
    files = {name: copies / name / Path(written.get(name, "")).name for name in settings.sources}
    for name, path in files.items():
        if not path.exists():
            content = sweep.read(f"sources/{settings.sources[name]}")
            if content is None:
                raise InputError(f"{sweep} has lost its copy of {name}: run the sweep again")
            Folder(path.parent).write(path.name, content)
    use_modules(copies / CODE, [name for name in files if name.startswith(CODE)])
    return relocate(settings, files)


def use_modules(root: Path, sources: list[str]) -> None:
    """Has these source files imported from `root`, even if other versions of them were imported before."""
    if sources and sys.path[0] != str(root):
        sys.path.insert(0, str(root))
        for name in sources:
            module = name.removeprefix(CODE).removesuffix(".py").removesuffix("/__init__")
            sys.modules.pop(module.replace("/", "."), None)
        importlib.invalidate_caches()
