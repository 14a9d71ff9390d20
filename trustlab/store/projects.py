"""Taking the snapshot of the user's files that a sweep's runs will see."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from trustlab.plugin import RunSettings
from trustlab.project.layout import CODE, top_folder
from trustlab.project.snapshot import Project
from trustlab.store import sources
from trustlab.store.files import Folder


def homes(settings: Iterable[RunSettings], spec_folder: Path) -> list[Path]:
    """Where the user's code lies: beside the spec, or in the working folder, or in both.

    A program is started in the first, which has the first file that its command names.
    """
    modules, files = _named(settings)
    options = [[name] for name in files] + [[f"{module}.py", module] for module in modules]
    folders = (spec_folder, Path.cwd())
    found = (next((f for f in folders if any(_is_in(f, name) for name in each)), None) for each in options)
    # A study's points may name code though its defaults don't.
    return [*dict.fromkeys(filter(None, found))] or [*dict.fromkeys(folders)]


def take(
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
    contents = {
        name: sources.stored(sweep, each, name) for name, each in (stored or {}).items() if each in kept
    }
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
