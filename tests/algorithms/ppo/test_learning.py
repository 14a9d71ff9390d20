"""PPO on environments whose true values and best actions are known."""

import numpy as np
import pytest
import torch

from tests.algorithms.ppo.packs import PATHS, make_run, train
from trustlab.engine.policy import Policy
from trustlab.plugin.settings import Evaluation
from trustlab.rllib.module import module_of
from trustlab.trainers.packed import PPOTrainer

QUICK = {"num_envs": 8, "rollout": 8, "epochs": 4, "lr": 1e-2, "gamma": 0.5, "hidden": [16]}
RAW = {"normalize_observations": False, "normalize_rewards": False}
SIGNS = np.array([[-1, 0], [1, 0]], np.float32)


def learn(path, env, **agent):
    run = make_run({"id": "Probe-v0", **env}, 2560, **QUICK | agent)
    (snapshot,) = train([run], path)
    return run, snapshot, Policy(run.settings, snapshot)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"pays": "sign"}, [-1, 1]),
        ({"pays": "one at the end", "length": 2}, [0.5, 0.5]),
    ],
)
def test_the_critic_learns_the_true_values(path, env, expected):
    _, _, policy = learn(path, env, **RAW)
    values = module_of(policy).compute_values({"obs": torch.tensor(SIGNS)}).detach().numpy()
    assert values.ravel() == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("path", PATHS)
def test_a_time_limit_is_not_taken_for_an_end(path):
    _, _, policy = learn(path, {"pays": "one", "ends": False, "features": 1}, **RAW)
    values = module_of(policy).compute_values({"obs": torch.tensor(SIGNS[:, :1])}).detach().numpy()
    assert values.ravel() == pytest.approx([2, 2], abs=0.05)


@pytest.mark.parametrize("path", PATHS)
def test_a_discrete_policy_learns_to_match_the_sign(path):
    run, snapshot, policy = learn(path, {"pays": "matching"}, eval_every=200)
    assert list(policy(SIGNS)) == [0, 1]
    assert np.diag(policy.probabilities(SIGNS)).min() > 0.95
    assert [step for step, _ in snapshot.curves["return"]][:3] == [256, 448, 640]
    assert snapshot.curves["return"][-1][0] == 2560
    assert snapshot.curves["train_return"][0][1] < 0.7 < 0.95 < snapshot.curves["train_return"][-1][1]
    assert PPOTrainer().evaluate(run, snapshot, Evaluation()) == {"clean": {"return": 1, "worst_return": 1}}


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("state_dependent_std", [False, True])
@pytest.mark.slow
def test_a_continuous_policy_learns_the_best_action(path, state_dependent_std):
    env = {"pays": "nearness", "continuous": True}
    _, _, policy = learn(path, env, state_dependent_std=state_dependent_std)
    assert policy(SIGNS).ravel() == pytest.approx([-0.5, 0.5], abs=0.15)
