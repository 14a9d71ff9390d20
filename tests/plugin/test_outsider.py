"""The example package, really installed, gets all that the service gives its own plugins."""

import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import pandas as pd
import pytest

from tests.sweeps import command
from trustlab.errors import InputError
from trustlab.places import PACKAGE
from trustlab.plugin import Plugin
from trustlab.plugin.registry import Registry

EXAMPLE = Path(__file__).parents[2] / "examples/plugin"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment of a process that has it."""
    target = tmp_path_factory.mktemp("site")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--target", target, EXAMPLE], check=True)
    return {"PYTHONPATH": str(target)}


def python(source, cwd, env):
    done = subprocess.run(
        [sys.executable, "-c", source], cwd=cwd, env=os.environ | env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


PACKS = f"""
import gymnasium, corridor
from dataclasses import replace
from tests.sweeps import stored
from trustlab.sweep.worker.pack import train_here
from trustlab.sweep.planning.jobs import cut, missing

def results(workspace, each):
    sweep = stored({str(EXAMPLE / "sweep.yaml")!r}, workspace, ["seeds=3"])
    for jobs in each(missing(sweep)):
        assert not train_here(sweep, jobs)
    train_here(sweep)
    return sweep.results, sweep.runs.curves(sweep.arms[0].runs[0].id), cut(jobs, 1)

packed, curves, packs = results("packed", lambda jobs: [jobs])
assert [len(pack) for pack in packs] == [9] and packed.value.notna().all()
assert curves["reward"][-1][1] > curves["reward"][0][1]
assert results("alone", lambda jobs: [[job] for job in jobs])[0].equals(packed)
resumed = results("resumed", lambda jobs: [[replace(job, steps=800, tests={{}}) for job in jobs]])
assert resumed[0].equals(packed) and resumed[1] == curves
"""


@pytest.mark.slow
def test_its_runs_share_a_pack_and_end_the_same_alone_and_resumed(installed, tmp_path):
    python(PACKS, tmp_path, {"PYTHONPATH": f"{installed['PYTHONPATH']}{os.pathsep}{PACKAGE.parent}"})


@pytest.mark.slow
def test_it_gets_a_pruned_study_a_report_with_its_figure_and_mlflow_models(installed, tmp_path):
    search = {
        "agent.lr": {"low": 1e-3, "high": 1, "log": True},
        "env.wind": {"low": 0.01, "high": 0.05},  # Every rate finds the same policy, and ties aren't pruned.
        "budget": 4,
        "pruning": "steps",
        "test_seeds": 3,
    }
    spec = {"env": "corridor/Balance-v0", "agent": "evolution", "train": {"steps": 3200}, "seeds": 2}
    (tmp_path / "tune.yaml").write_text(json.dumps(spec | {"search": search, "figures": ["wind"]}))
    done = command("run", "tune.yaml", cwd=tmp_path, env=installed)
    assert done.returncode == 0 and "The winner is" in done.stdout, done.stderr
    assert len(pd.read_csv(tmp_path / "runs/tune/figures/wind.csv")) >= 2
    assert "pruned" in (tmp_path / "runs/tune/study.json").read_text()
    assert list(tmp_path.glob("runs/tune/runs/*/MLmodel"))
    lacking = command("compare", "tune", cwd=tmp_path)
    assert lacking.returncode == 2 and 'no installed plugin has the trainer "evolution"' in lacking.stderr


@pytest.mark.slow
def test_without_the_papers_a_working_service_is_left(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "trustlab", ignore=shutil.ignore_patterns("papers"))
    shutil.copytree(PACKAGE.parent / "dashboards", tmp_path / "dashboards")
    points = distribution("trustlab").entry_points.select(group="trustlab.plugins")
    kept = "".join(f"{point.name} = {point.value}\n" for point in points if ".papers." not in point.value)
    (tmp_path / "trustlab-0.dist-info").mkdir()
    (tmp_path / "trustlab-0.dist-info/METADATA").write_text("Name: trustlab\nVersion: 0\n")
    (tmp_path / "trustlab-0.dist-info/entry_points.txt").write_text(f"[trustlab.plugins]\n{kept}")
    (tmp_path / "poles.yaml").write_text("env: CartPole-v1\ntrain: {steps: 2048}\nseeds: 2\n")
    done = command("run", "poles.yaml", cwd=tmp_path, env={"PYTHONPATH": str(tmp_path)})
    assert done.returncode == 0 and (tmp_path / "runs/poles/report.html").exists(), done.stderr
    refused = command("run", "poles.yaml", "--set", "agent.preset=sd-ppo", cwd=tmp_path)
    assert refused.returncode == 2 and "unknown preset" in refused.stderr


def test_two_plugins_cannot_take_one_name():
    plugin = Plugin(presets={"fast": {"kind": "ppo"}})
    with pytest.raises(InputError, match='"mine" and "yours" both have the preset "fast"'):
        Registry({"mine": plugin, "yours": plugin})
