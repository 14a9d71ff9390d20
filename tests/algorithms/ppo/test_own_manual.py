"""The manual's page on losses and networks, and its examples, as a user would use them."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.sweeps import trained
from trustlab.store import mirror
from trustlab.trainers.packed import PPOTrainer

ROOT = Path(__file__).parents[3]
SERVE = """
import sys, mlflow, numpy
numpy.save("served.npy", mlflow.pyfunc.load_model(sys.argv[1]).predict(numpy.load("observations.npy")))
"""
ACT = """
import sys
sys.modules["trustlab"] = None
import numpy, torch
from ray.rllib.core.rl_module import RLModule
batch = {"obs": torch.tensor(numpy.load("observations.npy"))}
numpy.save("exported.npy", RLModule.from_checkpoint(sys.argv[1]).forward_inference(batch)["actions"])
"""


@pytest.mark.slow
def test_the_pages_sweep_learns(tmp_path):
    page = (ROOT / "docs/guides/own-algorithms.md").read_text()
    for name, text in re.findall(r"as\s`(\w+\.\w+)`.*?```\w+\n(.*?)```", page, flags=re.DOTALL):
        (tmp_path / name).write_text(text)
    sweep = trained(tmp_path / "mine.yaml", tmp_path / "runs", ["train.steps=10000", "seeds=2"])
    assert sweep.counts["done"] == 4
    curves = sweep.trained(sweep.arms[0], 0)[1].curves
    assert curves["kl"] and curves["train_return"][-1][1] > 1.5 * curves["train_return"][0][1]


@pytest.mark.slow
def test_the_loss_example_trains_both_arms_on_every_task(tmp_path):
    sweep = trained(ROOT / "examples/own_loss/sweep.yaml", tmp_path, ["train.steps=512", "seeds=1"])
    assert sweep.counts["done"] == 6
    for arm in sweep.arms:
        curves = sweep.trained(arm, 0)[1].curves
        assert ("clip_fraction" in curves) != ("loss" in curves) == bool(arm.settings.agent.loss)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "steps", "least"),
    [
        ("recipes/crossq", 4500, -700),
        ("recipes/resets", 5900, -700),
        ("recipes/distillation", 60_000, -195),
        ("memory/sweep", 20_000, 0),
    ],
)
def test_a_recipes_example_learns(tmp_path, spec, steps, least):
    sweep = trained(ROOT / f"examples/{spec}.yaml", tmp_path, [f"train.steps={steps}", "seeds=1"])
    end = sweep.trained(sweep.arms[-1], 0)[1]
    assert not end.notes and max(value for _, value in end.curves["return"]) > least


@pytest.mark.slow
def test_the_network_example_gives_a_policy_that_loads_without_its_code(tmp_path):
    example = Path(shutil.copytree(ROOT / "examples/own_network", tmp_path / "example"))
    sweep = trained(example / "sweep.yaml", tmp_path / "runs", ["train.steps=1024", "seeds=1"])
    run, snapshot = sweep.trained(sweep.arms[0], 0)
    observations = 9 * np.random.default_rng(0).standard_normal((50, 10, 10, 4))
    np.save(tmp_path / "observations.npy", observations)
    expected = PPOTrainer().policy(run, snapshot)(observations)
    exported = PPOTrainer().export(run, snapshot, tmp_path / "exported")
    with mirror.mirroring(sweep.workspace, sweep.name, print) as mirroring:
        mirroring.changed([run.id])
    model = sweep.path / "runs" / run.id
    shutil.rmtree(example)
    for program, folder in ((ACT, exported), (SERVE, model)):
        subprocess.run([sys.executable, "-c", program, folder], check=True, cwd=tmp_path)
    assert len(set(expected)) > 1
    for name in ("exported.npy", "served.npy"):
        np.testing.assert_array_equal(np.load(tmp_path / name), expected)
