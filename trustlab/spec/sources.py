"""The user's files that decide training: data that settings name, and code that they import."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from trustlab.usercode import MODULE

CODE = "code/"
"""Begins the name of a source that is code. The name of a data file is its setting's key."""
OUTSIDE = "outside/"
"""Begins that of a program's file outside the user's folders. It is used where it lies."""


def code_files(imports: Iterable[str], folders: Iterable[Path]) -> dict[str, Path]:
    """The modules behind `module:name` paths that lie in `folders`, and all there that they import.

    Installed libraries are not followed: their versions are part of a run's provenance.
    """
    roots = list(folders)
    found: dict[str, Path] = {}
    waiting = [name.partition(":")[0] for name in imports]
    while waiting:
        for relative, path in _files_of(waiting.pop(), roots):
            if CODE + relative.as_posix() not in found:
                found[CODE + relative.as_posix()] = path
                waiting.extend(_imported_by(path, relative.parent.parts))
    return found


def program_files(paths: Iterable[Path], folders: Sequence[Path]) -> dict[str, Path]:
    """These files, and the local modules that those in Python import, looked for beside them first."""
    found = []
    for path in paths:
        found.append(path)
        if path.suffix == ".py":
            home = next((folder for folder in folders if path.is_relative_to(folder)), path.parent)
            with suppress(SyntaxError):  # It may be for another Python than ours, and will say so itself.
                imported = _imported_by(path, path.relative_to(home).parent.parts)
                found += code_files(imported, [path.parent, home]).values()
    named = {}
    for path in found:
        inside = (
            CODE + path.relative_to(folder).as_posix() for folder in folders if path.is_relative_to(folder)
        )
        named[next(inside, f"{OUTSIDE}{path.parent.name}/{path.name}")] = path
    return named


def _files_of(module: str, roots: list[Path]) -> Iterator[tuple[Path, Path]]:
    """A module's file and those of the packages around it."""
    parts = module.split(".")
    if parts[0] == "trustlab" or not MODULE.fullmatch(module):
        return
    for depth in range(1, len(parts) + 1):
        stem = Path(*parts[:depth])
        options = [
            (name, root / name) for root in roots for name in (stem / "__init__.py", Path(f"{stem}.py"))
        ]
        yield from [option for option in options if option[1].is_file()][:1]


def _imported_by(path: Path, package: tuple[str, ...]) -> Iterator[str]:
    for node in ast.walk(ast.parse(path.read_bytes(), str(path))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = [*package[: len(package) + 1 - node.level]] if node.level else []
            parent += [node.module] if node.module else []
            yield ".".join(parent)
            yield from (".".join([*parent, alias.name]) for alias in node.names)
