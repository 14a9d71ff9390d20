"""Which of the files that a run read are no longer the same."""

from collections.abc import Mapping

from trustlab.project.layout import inside
from trustlab.project.snapshot import Project, state_of


def changes(
    project: Project, read: Mapping[str, str], known: dict[str, str | None] | None = None
) -> dict[str, str | None]:
    """The present digest of each file that isn't as a run `read` it. `known` spares looking twice."""
    known = {} if known is None else known
    for name in read.keys() - known.keys():
        known[name] = _state(project, name)
    return {
        name: known[name]
        for name, content in read.items()
        # Outside the project, a file that isn't here says only that this is another machine.
        if (known[name] or "") != content and (known[name] or _is_own(project, name))
    }


def _state(project: Project, name: str) -> str | None:
    """Format 1 named a file from any folder with code, and one outside those by its last two parts."""
    if name.startswith("outside/") and not (project.folder / name).exists():
        ends = (path for path in project.index.digests if path.endswith(name.removeprefix("outside")))
        return next(map(project.state, ends), None)
    return project.state(name) or next(
        filter(None, (state_of(each / name) for each in project.imports_from[1:])), None
    )


def _is_own(project: Project, name: str) -> bool:
    return bool(inside(project.path(name), [str(project.root)])) and not name.startswith("outside/")
