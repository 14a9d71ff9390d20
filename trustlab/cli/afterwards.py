"""The commands for a sweep that has ended: importing, videos and housekeeping."""

import shlex
import sys
from functools import partial
from typing import Annotated

from cyclopts import Parameter

from trustlab.api import open_stored, workspace_or_default
from trustlab.errors import InputError
from trustlab.goal import Goal
from trustlab.plugin.commands import Name, Workspace, console, literal

Yes = Annotated[bool, Parameter(name=["--yes", "-y"], help="Don't ask first.")]


def import_runs(
    source: Annotated[str, Parameter(help="A folder or file of logs, or MLflow's mlruns, mlflow.db or URL.")],
    /,
    *,
    name: Annotated[str, Parameter(help="The sweep to make.")],
    metric: Annotated[str, Parameter(help="The logged value to compare by.")],
    rename: Annotated[str | None, Parameter(name="--as", help="Call it this, as another sweep does.")] = None,
    pattern: Annotated[str | None, Parameter(help="How paths begin, such as '{arm}/*_{seed}'.")] = None,
    by: Annotated[
        list[str] | None, Parameter(json_list=False, help="A setting that makes arms. May be repeated.")
    ] = None,
    skip: Annotated[
        list[str] | None, Parameter(json_list=False, help="Paths to leave out, with *. May be repeated.")
    ] = None,
    experiment: Annotated[str | None, Parameter(help="MLflow's, if it has several.")] = None,
    step: Annotated[
        str | None, Parameter(help="The column that counts steps, if it has no usual name.")
    ] = None,
    goal: Annotated[Goal | None, Parameter(help="By default as its name says.")] = None,
    score: Annotated[str | None, Parameter(help="As eval.score: last, best or '{last: 10}'.")] = None,
    keep_short: Annotated[bool, Parameter(help="Score runs that end early, which else have failed.")] = False,
    dry_run: Annotated[bool, Parameter(help="Show the grouping, and write nothing.")] = False,
    workspace: Workspace = None,
) -> None:
    """Make a sweep of runs that TensorBoard, CSV files, Stable-Baselines3, W&B or MLflow have logged."""
    from trustlab.cli.commands import show
    from trustlab.plugin.imports import Request
    from trustlab.store.files import Folder
    from trustlab.sweep import importing

    request = Request(source, metric, rename, pattern, by or (), skip or (), step, experiment, keep_short)
    folder, command = Folder(workspace_or_default(workspace)), shlex.join(["trustlab", *sys.argv[1:]])
    importing.import_runs(request, folder, name, command, goal, score, console(), None if dry_run else show)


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
