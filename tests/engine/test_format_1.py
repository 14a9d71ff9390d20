"""Checkpoints that a release wrote go on in today's engine.

The files under `format-1` are never written again.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
import tree
from ray.rllib.algorithms import Algorithm
from ray.rllib.core.rl_module import RLModule

from tests.algorithms.offpolicy import packs as replay
from tests.algorithms.ppo import packs as ppo
from trustlab import algorithms
from trustlab.plugin import trainer_of
from trustlab.store.run import checkpoint

RELEASED = Path(__file__).with_name("format-1")
SMALL = {"rollout": 16, "epochs": 2, "minibatch": 16, "lr": 0.01}
RUNS = {
    "sac": replay.make_run("sac", replay.PENDULUM, 60, hidden=[5, 4]),
    "dqn": replay.make_run("dqn", replay.CARTPOLE, 60, hidden=[5, 4]),
    "ppo": ppo.make_run("Pendulum-v1", 64, **SMALL, hidden=[5, 4]),
    "own": ppo.make_run("CartPole-v1", 64, **SMALL, network="tests.algorithms.ppo.mine:Noisy"),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_acts_as_it_did_and_resumes_with_its_weights_and_moments(name):
    run, stored = RUNS[name], checkpoint.decode((RELEASED / f"{name}.npz").read_bytes(), name)
    expected, training = (
        dict(np.load(RELEASED / f"{name}-expected.npz")),
        replay.start([run], "fused", [stored]),
    )
    (algorithm,), resumed = training.algorithm.agents.algorithms, training.snapshot(0)
    if (actions := expected.pop("actions", None)) is not None:
        observations = np.linspace(-2, 2, 24).reshape(len(actions), -1)
        for snapshot in (stored, resumed):
            np.testing.assert_allclose(replay.policy_of(run, snapshot)(observations), actions, atol=1e-6)
    if name == "own":
        np.testing.assert_equal(resumed.state["policy"]["networks"]["actor"], stored.state["policy"]["actor"])
    moments = {
        weights: state["exp_avg"] for adam in algorithm._adams for weights, state in adam.state.items()
    }
    networks = algorithm.networks().items()
    found = {
        f"{n}.{key}": moments[p].numpy()
        for n, each in networks
        for key, p in each.named_parameters()
        if p in moments
    }
    if name == "ppo":
        flat = np.concatenate([each.T.ravel() for each in found.values()])
        np.testing.assert_array_equal(flat, stored.state["learner"]["first_moment"])
    else:
        np.testing.assert_equal(found, expected)
    (end,) = replay.advance(training, 60)
    assert training.exact and not (end.notes or end.diverged)
    assert end.curves["train_reward"][: len(stored.curves["train_reward"])] == stored.curves["train_reward"]


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_is_evaluated_and_exported(name, tmp_path):
    run, stored = RUNS[name], checkpoint.decode((RELEASED / f"{name}.npz").read_bytes(), name)
    trainer, width = trainer_of(run.settings), 3 if "Pendulum" in run.settings.env.id else 4
    assert np.isfinite(trainer.evaluate(run, stored, run.settings.env.evaluation())["clean"]["return"])
    module, observations = (
        RLModule.from_checkpoint(trainer.export(run, stored, tmp_path)),
        np.ones((2, width)),
    )
    actions = module.forward_inference({"obs": torch.tensor(observations)})["actions"]
    np.testing.assert_allclose(actions, trainer.policy(run, stored)(observations), atol=1e-5)


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_rllibs_own_checkpoints_load_though_their_classes_have_moved(name):
    folder = RELEASED / f"rllib-{name}"
    algorithm, weights = (
        Algorithm.from_checkpoint(folder),
        pickle.loads((folder / "weights.pkl").read_bytes()),
    )
    module = RLModule.from_checkpoint(folder / "learner_group/learner/rl_module/default_policy")
    np.testing.assert_equal(algorithm.get_weights(), weights)
    torch.testing.assert_close(
        dict(module.state_dict()),
        tree.map_structure(torch.tensor, weights["default_policy"]),
        rtol=1e-7,
        atol=0,
        check_dtype=False,
    )
    batch = {"obs": torch.linspace(-2, 2, 24).view(6, 4)}
    assert torch.equal(
        *(each.forward_inference(batch)["actions"] for each in (module, algorithm.get_module()))
    )
    assert algorithm.train()["done"]


def test_a_copy_of_a_released_algorithm_still_finds_what_it_imports():
    from trustlab.packed.network import Learned
    from trustlab.trainers.offpolicy.interface import OffPolicy
    from trustlab.trainers.offpolicy.settings import SACSettings

    assert (Learned, OffPolicy, SACSettings) == (
        algorithms.Learned,
        algorithms.OffPolicy,
        algorithms.SACSettings,
    )
