"""The manual's own batched task, installed as an outsider's package would be."""

import re
import sys
from pathlib import Path

import pytest

from tests.algorithms.ppo.packs import assert_identical, make_run, train
from tests.sweeps import trained
from trustlab.plugin import installed

MANUAL = Path(__file__).parents[2] / "docs/guides/environments.md"


@pytest.fixture(autouse=True)
def cue_plugin(tmp_path, monkeypatch):
    [example] = re.findall(r"## Your own batched task.*?```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    (tmp_path / "cue_plugin.py").write_text(example)
    (package := tmp_path / "cue_plugin-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: cue-plugin\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[trustlab.plugins]\ncue = cue_plugin:plugin\n")
    monkeypatch.syspath_prepend(tmp_path)
    installed.cache_clear()
    yield
    installed.cache_clear()
    sys.modules.pop("cue_plugin", None)


@pytest.mark.slow
def test_ppo_learns_a_task_that_has_only_a_batch(tmp_path):
    spec = {
        "name": "cue",
        "env": {"id": "lab/Cue", "length": 7},
        "agent": {"preset": "ppo", "num_envs": 4, "rollout": 32, "eval_every": 256},
        "train": {"steps": 4096},
        "seeds": 3,
    }
    results = trained(spec, tmp_path / "runs").results
    assert results[results.metric == "return"].value.tolist() == [7, 7, 7]


@pytest.mark.slow
def test_its_run_resumed_alone_equals_its_run_in_a_pack():
    runs = [make_run("lab/Cue", 256, seed, rollout=64, eval_every=64) for seed in (0, 1)]
    halfway = train(runs, until=128)
    assert_identical(train(runs[1:], snapshots=halfway[1:])[0], train(runs)[1])
