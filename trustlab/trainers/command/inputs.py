"""The user's files that a command line names, and that therefore decide training."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from trustlab.errors import InputError

SCRIPTS = (".py", ".sh", ".bash", ".jl", ".r", ".js", ".ts", ".rb", ".pl", ".lua", ".m", ".jar")
CONFIGURATIONS = (".yaml", ".yml", ".json", ".toml", ".gin", ".ini", ".cfg")
MOST_FILES = 1000

_HYDRA_FOLDER = re.compile(r"""config_path\s*=\s*["']([^"']*)["']""")


def inputs(
    words: Sequence[str], values: Sequence[str], further: Sequence[str], folders: Sequence[Path]
) -> list[Path]:
    """A local program, scripts and configuration files among `words` and `values`, and all of `further`."""
    named = [text.rpartition("=")[2] for text in (*words, *values)]
    names = [name for name in named if name.lower().endswith(SCRIPTS + CONFIGURATIONS)]
    names += [words[0]] if words[0].startswith(".") else []
    if "-m" in words[:-1]:
        module = words[words.index("-m") + 1].replace(".", "/")
        names += [f"{module}.py", f"{module}/__main__.py"]
    found = [
        path for name in names if (path := _find(name, folders)) and path.is_file() and not _in_venv(path)
    ]
    found += [each for path in found if path.suffix == ".py" for each in _hydra_files(path)]
    for name in further:
        if not (path := _find(name, folders)):
            raise InputError(f'agent.script.files names "{name}", which is not in {folders[0]}')
        inside = sorted(path.rglob("*")) if path.is_dir() else [path]
        found += [each for each in inside if each.is_file() and "__pycache__" not in each.parts]
    if len(found) > MOST_FILES:
        raise InputError(f"a command may depend on {MOST_FILES:,} files, not {len(found):,}")
    return found


def _find(name: str, folders: Sequence[Path]) -> Path | None:
    paths = (Path(os.path.normpath(folder / name)) for folder in folders)
    return next((path for path in paths if os.path.exists(path)), None)  # noqa: PTH110  It never raises.


def _in_venv(path: Path) -> bool:
    return any(
        (parent / "pyvenv.cfg").exists() or (parent / "conda-meta").exists() for parent in path.parents
    )


def _hydra_files(script: Path) -> Iterator[Path]:
    source = script.read_text(errors="replace")
    for relative in _HYDRA_FOLDER.findall(source) if "hydra.main" in source else ():
        folder = Path(os.path.normpath(script.parent / relative))
        # Beside the script also lie its specs and outputs, so only what it names counts there.
        beside = (
            path
            for path in folder.glob("*.yaml")
            if re.search(rf"""["']{re.escape(path.stem)}["'.]""", source)
        )
        yield from sorted(beside if script.is_relative_to(folder) else folder.rglob("*.yaml"))
