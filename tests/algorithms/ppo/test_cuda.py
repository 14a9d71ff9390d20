"""`device: cuda`. All but the first test need a GPU."""

import numpy as np
import pytest
import torch

from tests.algorithms.ppo.packs import assert_identical, start, train, vector
from tests.algorithms.ppo.test_reproducibility import PACKS
from tests.sweeps import command, stored, trained
from trustlab.api import open_stored

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SMALL = ["--set", "seeds=2", "--set", "train.steps=3200", "--set", "device=cuda"]


def allocations():
    return torch.cuda.memory_stats().get("allocation.all.allocated", 0)


@pytest.mark.slow
def test_without_a_gpu_it_is_refused_and_the_sweep_may_still_use_the_cpu(tmp_path):
    done = command("run", "table2", *SMALL, cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 2 and "no GPU" in done.stderr
    assert stored("table2", tmp_path / "runs").manifest.device == "cpu"


@needs_gpu
@pytest.mark.parametrize("name", PACKS)
def test_two_updates_equal_the_cpus_but_for_rounding(name):
    """A GPU draws other noise, so both learn from the CPU's rollouts."""
    runs, before = PACKS[name][:2], allocations()
    cpu, gpu = start(runs, "torch"), start(runs, "cuda")
    learn = cpu.algorithm.agents.learn

    def on_both(rollout, numbers, progress, watch):
        yield from gpu.algorithm.agents.learn(rollout, numbers, progress, {})
        yield from learn(rollout, numbers, progress, watch)

    cpu.algorithm.agents.learn = on_both
    cpu.algorithm.advance(2 * runs[0].settings.agent.batch, pause=False)
    np.testing.assert_allclose(vector(gpu.snapshot(1)), vector(cpu.snapshot(1)), atol=2e-5)
    assert allocations() > before


@needs_gpu
@pytest.mark.parametrize("name", PACKS)
def test_a_resumed_pack_equals_an_uninterrupted_one(name):
    runs = PACKS[name]
    half = train(runs, "cuda", runs[0].settings.train.steps // 2)
    for resumed, whole in zip(train(runs, "cuda", snapshots=half), train(runs, "cuda"), strict=True):
        assert_identical(resumed, whole)


@needs_gpu
def test_a_stock_algorithm_learns_on_the_gpu(tmp_path):
    agent = {"rllib": "DQN", "num_steps_sampled_before_learning_starts": 100}
    spec = {"name": "dqn", "env": "CartPole-v1", "agent": agent, "train": {"steps": 300}, "seeds": 1}
    before = allocations()
    sweep = trained(spec | {"device": "cuda"}, tmp_path)
    assert sweep.counts["done"] == 1, sweep.record(sweep.arms[0].runs[0]).error
    assert allocations() > before


@needs_gpu
def test_a_whole_sweep_runs_through_ray(tmp_path):
    done = command("run", "table2", *SMALL, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    sweep = open_stored("table2", tmp_path / "runs")
    assert sweep.counts["done"] == 10 and sweep.record(sweep.arms[0].runs[0]).update == "torch"
