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
    """Trains the runs that `spec` asks for and the workspace lacks.

    `spec` is a file, the name of a bundled or a stored sweep, or a mapping with a spec's keys, in which a
    function or a class may stand for its `module:name`. `workspace` is a folder or `s3://...`: by default
    $TRUSTLAB_WORKSPACE, or ./runs. With `keep_runs`, edits to files that runs have read train nothing again.
    A run that fails doesn't raise: see the sweep's `counts`. Raises InputError for a bad spec, and SweepError
    if it can't go on.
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
    """The stored sweep of that `name`, finished or not. `workspace` is as for `run`."""
    from trustlab.notebook.sweep import Sweep

    return Sweep(open_stored(name, workspace))


def open_stored(name: str, workspace: str | Path | None) -> "stored.Sweep":
    from trustlab.store.sweep import Sweep

    return Sweep.open(workspace_or_default(workspace), name)


def view(name: str, workspace: str | Path | None = None) -> "View":
    """That sweep as a plugin's figure sees it, for a plugin's commands."""
    from trustlab.report.view import SweepView

    return SweepView(open_stored(name, workspace))
