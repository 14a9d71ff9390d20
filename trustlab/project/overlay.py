"""The mounts that give a program a copy-on-write view of the user's project, for `kernel.py` to make."""

import os
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from trustlab.digests import digest
from trustlab.project.layout import inside
from trustlab.project.snapshot import JOB, Project

LINKED, OVERLAY = "linked", ".overlay"
"""In a run's folder: what it wrote to the user's folders outside its view, and the kernel's own files."""

Step = list[str]


def holds_mounts(folder: str | Path) -> bool:
    """An overlay can't reach into other mounts."""
    mounts = (each.mountpoint for each in psutil.disk_partitions(all=True))
    return any(mount != str(folder) and inside(mount, [str(folder)]) for mount in mounts)


def mounts(
    project: Project, folder: Path, seen_at: Callable[[str], str], shared: Sequence[str], scratch: Path
) -> list[list[Step]]:
    """First the view in the run's `folder`; then the user's own paths, so that an absolute one is safe too.

    Each overlay lies on the folder that takes its writes, so those are at the same path for all to see.
    """
    layout, top, in_view = project.index.layout, project.root, list[Step]()
    if not top.name.startswith(JOB):
        while top != project.top and not holds_mounts(top.parent):
            top = top.parent
        if top != project.top and project.root.exists():
            in_view.append(["read-only", seen_at(str(project.top)), str(project.top)])
    in_view.append(_overlay(project, folder, str(top), seen_at(str(top)), seen_at(str(top))))
    near = [root for root in layout.roots if inside(root, [str(top)])]
    outside = [
        _overlay(project, folder, root, root, f"{folder}/{LINKED}/{Path(root).name}-{digest(root)[:6]}")
        for root in sorted({*layout.roots} - {*near})
        if Path(root).is_dir() and not inside(root, shared)
    ]
    outside += [["bind", root, seen_at(root)] for root in near if Path(root).is_dir()]
    for kind, paths in (("read-only", layout.locked), ("bind", [*layout.tools, *shared])):
        for path, source in ((path, str(project.original(path))) for path in paths):
            if Path(source).exists():
                in_view += [[kind, seen_at(path), source]] * (seen_at(path) != path)
                outside += [[kind, path, source]] * (not inside(path, near))
    covered = [*layout.roots, *layout.locked]
    outside += [["bind", path, path] for path in (str(folder), str(scratch)) if inside(path, covered)]
    return [in_view, outside]


def _overlay(project: Project, folder: Path, original: str, target: str, upper: str) -> Step:
    """Its lowest layer is the user's folder. Over that lie the snapshot, and marks on what is hidden."""
    work, marks = folder / OVERLAY / digest(original), project.copies.with_name("hidden") / digest(original)
    copies = Path(f"{project.copies}{original}")
    for each in (work, marks, copies, Path(upper)):
        each.mkdir(parents=True, exist_ok=True)
    for path in project.index.layout.hidden:
        if inside(path, [original]):
            (mark := marks / os.path.relpath(path, original)).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                os.mknod(mark, stat.S_IFCHR, 0)
    lower = (each for each in (marks, copies, project.original(original)) if each.is_dir())
    return ["overlay", target, upper, str(work), *map(str, lower)]
