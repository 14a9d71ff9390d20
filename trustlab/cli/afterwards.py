"""The commands for a sweep that has ended: videos and housekeeping."""

import sys
from functools import partial
from typing import Annotated

from cyclopts import Parameter

from trustlab.api import open_stored, workspace_or_default
from trustlab.errors import InputError
from trustlab.plugin.commands import Name, Workspace, literal

Yes = Annotated[bool, Parameter(name=["--yes", "-y"], help="Don't ask first.")]


def video(
    name: Name,
    /,
    *,
    arm: Annotated[str | None, Parameter(help="By default the best.")] = None,
    seed: Annotated[int | None, Parameter(help="By default the arm's median.")] = None,
    episode: Annotated[int, Parameter(help="Which episode to play.")] = 0,
    workspace: Workspace = None,
) -> None:
    """Film a stored policy, and add that to the report and MLflow."""
    from trustlab.sweep.video import film

    print(*film(open_stored(name, workspace), arm, seed, episode), sep="\n")


def clean(name: Name, /, *, yes: Yes = False, workspace: Workspace = None) -> None:
    """Remove the runs that a sweep's spec no longer asks for."""
    from trustlab.sweep import housekeeping

    print(literal(housekeeping.clean(open_stored(name, workspace), partial(_ask, yes))).plain)


def delete(name: Name, /, *, yes: Yes = False, workspace: Workspace = None) -> None:
    """Delete a sweep, with its MLflow experiment and its Optuna studies."""
    from trustlab.store.files import Folder
    from trustlab.sweep import housekeeping

    done = housekeeping.delete(Folder(workspace_or_default(workspace)), name, partial(_ask, yes))
    print(literal(done).plain)


def _ask(yes: bool, plan: str) -> bool:
    print(literal(plan).plain, flush=True)
    if yes:
        return True
    print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
    if not (answer := sys.stdin.readline()):
        raise InputError("no answer came, so nothing was removed: answer y, or give --yes")
    return answer.strip().lower() in ("y", "yes")
