"""Small real sweeps for tests: trained in this process, or by the command in another."""

import os
import subprocess
import sys

from trustlab.store.files import Folder
from trustlab.store.userfiles import sources
from trustlab.sweep.planning.outdated import Review
from trustlab.sweep.planning.prepare import find_spec, prepare
from trustlab.sweep.worker.pack import train_here

ADVISOR = {
    "name": "small",
    "env": {"id": "trustlab/Advisor-v0"},
    "agent": {"preset": "adaptive"},
    "train": {"steps": 1600},
    "eval": {"episodes": 20},
    "seeds": 3,
}


def stored(spec, workspace, assignments=(), keep_runs=False):
    """The spec's sweep in the workspace, with nothing more trained."""
    checked = find_spec(spec, assignments, Folder(workspace))
    sweep = prepare(checked, Folder(workspace), keep_runs=keep_runs)
    sweep.forget()
    Review(sweep, keep_runs).apply()
    sources.keep(sweep.folder, checked.files)
    sweep.update()
    return sweep


def trained(spec, workspace, assignments=(), keep_runs=False):
    """The sweep as `trustlab run` would leave it, but without Ray, MLflow or a report."""
    sweep = stored(spec, workspace, assignments, keep_runs)
    train_here(sweep)
    sweep.write_results()
    return sweep


def start(*arguments, cwd=None, env=None):
    return subprocess.Popen(
        [sys.executable, "-m", "trustlab", *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process):
    try:
        output, errors = process.communicate(timeout=600)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def command(*arguments, cwd=None, env=None):
    return finish(start(*arguments, cwd=cwd, env=env))
