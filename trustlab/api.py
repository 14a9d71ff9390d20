"""The Python interface."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trustlab.notebook.sweep import Sweep
    from trustlab.plugin.figures import View
    from trustlab.store import sweep as stored


def workspace_or_default(workspace: str | Path | None) -> str | Path:
    return workspace or os.environ.get("TRUSTLAB_WORKSPACE") or "runs"


def run(
    spec: str | Path | Mapping[str, Any], workspace: str | Path | None = None, keep_runs: bool = False
) -> "Sweep":
    """Trains the runs that a spec asks for and the workspace lacks, and writes the report.

    If Ray is already started, it is used and left running.

    Args:
        spec: A file, the name of a bundled or a stored sweep, or a mapping with a spec's keys, in which a
            function or a class may stand for its `module:name`.
        workspace: A folder or `s3://...`. By default `$TRUSTLAB_WORKSPACE`, or else `./runs`.
        keep_runs: Keep what is trained, even if files that those runs read have been edited since.

    Returns:
        The sweep. A run that fails raises nothing, so look at its `counts`.

    Raises:
        InputError: The spec is wrong.
        SweepError: The sweep can't go on.

    Example:
        >>> spec = {"name": "quick", "env": "CartPole-v1", "train": {"steps": 2048}, "seeds": 3}
        >>> arms = {"slow": {"agent.lr": 0.0001}, "fast": {"agent.lr": 0.001}}
        >>> run(spec | {"arms": arms}).counts["done"]
        6
    """
    from trustlab.notebook.cells import as_paths
    from trustlab.notebook.sweep import Sweep
    from trustlab.store.files import Folder
    from trustlab.sweep.driver import loop
    from trustlab.sweep.planning.prepare import find_spec

    folder = Folder(workspace_or_default(workspace))
    with as_paths(spec) if isinstance(spec, Mapping) else nullcontext(spec) as named:
        return Sweep(loop.run_sweep(find_spec(named, (), folder), folder, keep_runs=keep_runs))


def load(name: str, workspace: str | Path | None = None) -> "Sweep":
    """Opens a stored sweep, finished or not.

    Args:
        name: The `name` in its spec.
        workspace: As for `run`.

    Returns:
        The sweep.

    Example:
        >>> list(load("quick").results.columns)
        ['arm', 'seed', 'condition', 'metric', 'value']
    """
    from trustlab.notebook.sweep import Sweep

    return Sweep(open_stored(name, workspace))


def open_stored(name: str, workspace: str | Path | None) -> "stored.Sweep":
    from trustlab.store.sweep import Sweep

    return Sweep.open(workspace_or_default(workspace), name)


def view(name: str, workspace: str | Path | None = None) -> "View":
    """Opens a stored sweep for a plugin's command.

    Args:
        name: The `name` in its spec.
        workspace: As for `run`.

    Returns:
        The sweep as a plugin's figure sees it.

    Example:
        >>> sweep = view("quick")
        >>> sweep.finished(sweep.arm("fast"))
        [0, 1, 2]
    """
    from trustlab.report.view import SweepView

    return SweepView(open_stored(name, workspace))
