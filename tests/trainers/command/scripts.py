"""Sweeping a script that a test writes."""

import json
import sys
import textwrap

from tests.sweeps import trained
from trustlab.spec.load import load
from trustlab.store.files import Folder
from trustlab.sweep.planning.prepare import prepare
from trustlab.trainers.command.command_line import CommandLine


def write(folder, source="", agent=None, **keys):
    """The spec's path. Its command runs `source` in this Python."""
    (folder / "train.py").write_text(textwrap.dedent(source))
    agent = {"command": [sys.executable, "train.py"]} | (agent or {})
    (folder / "script.yaml").write_text(json.dumps({"agent": agent, "seeds": 1} | keys))
    return folder / "script.yaml"


def swept(folder, source="", agent=None, **keys):
    return trained(write(folder, source, agent, **keys), folder / "runs")


def words(spec, assignments=()):
    """What follows the script on the first run's command line."""
    sweep = prepare(load(spec, assignments), Folder(spec.parent / "runs"))
    with sweep.trying(sweep.arms[0].runs[0]) as run:
        return CommandLine(run).words[2:]


def first(sweep, index=0):
    """A run's metrics, which it must have."""
    arm = sweep.arms[0]
    assert sweep.outcome(arm, arm.runs[index]) == "done", sweep.record(arm.runs[index]).error
    return sweep.metrics(arm, arm.runs[index])["clean"]


def curves(sweep, index=0):
    return sweep.runs.curves(sweep.arms[0].runs[index].id)


def folder_of(sweep, index=0):
    return sweep.runs.own_folder(sweep.arms[0].runs[index].id).local


def received(sweep):
    """What a script left in `got.json`."""
    first(sweep)
    return json.loads((folder_of(sweep) / "got.json").read_text())
