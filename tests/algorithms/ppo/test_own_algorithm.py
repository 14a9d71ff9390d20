"""Algorithms that users write for rollouts."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from ray.rllib.core.rl_module import RLModule
from torch import nn

from tests.algorithms.ppo.packs import assert_identical, make_run, train
from tests.sweeps import trained
from trustlab import InputError
from trustlab.algorithms import PPO, OffPolicySettings, OnPolicy, OnPolicySettings
from trustlab.plugin import Engine, Run, trainer_of
from trustlab.rllib import PPOConfig
from trustlab.spec.resolve import restore

SMALL = {"num_envs": 2, "rollout": 15, "epochs": 2, "minibatch": 16, "hidden": [8]}
PENDULUM, CARTPOLE = (
    {"id": "Pendulum-v1", "max_episode_steps": 20},
    {"id": "CartPole-v1", "max_episode_steps": 12},
)


def own_run(algorithm, env, steps, seed=0, **agent):
    agent = {"kind": "algorithm", "algorithm": f"{__name__}:{algorithm.__name__}"} | SMALL | agent
    return Run(restore({"env": env, "agent": agent, "train": {"steps": steps}, "sources": {}}), seed)


def train_own(runs, until=None, snapshots=None):
    training = trainer_of(runs[0].settings).start(runs, snapshots, Engine())
    training.algorithm.advance(until or runs[0].settings.train.steps, pause=False)
    return [training.snapshot(at) for at in range(len(runs))]


class Unchanged(PPO):
    pass


class Listening(OnPolicy):
    """Keeps its last rollout, and counts how often it is shown each sample."""

    class Settings(OnPolicySettings):
        actions = "discrete"

    def build(self):
        self.q, self.shown, self.rollout = nn.Linear(4, 2), torch.zeros(30), None

    def greedy(self, observations):
        return self.q(observations).argmax(-1)

    def act(self, observations):
        return torch.randint(2, [len(observations)])

    def prepare(self, rollout):
        self.rollout = rollout._asdict()
        return {"place": torch.arange(30).view(15, 2)}

    def update(self, batch):
        self.shown[batch.place] += 1
        return {"size": len(batch.place), "steps": self.steps}


class Flat(Listening):
    def prepare(self, rollout):
        return {"rewards": rollout.rewards.flatten()}


class Replaying(Listening):
    Settings = OffPolicySettings


def test_it_is_given_each_sample_once_an_epoch_and_the_true_successors():
    (end,) = train_own([own_run(Listening, CARTPOLE, 90)])
    kept = {path[0]: value for path, value in end.state["policy"]["attributes"]}
    rollout = dict(each["items"] for each in kept["rollout"]["items"])
    assert (kept["shown"] == 6).all() and not end.notes
    assert end.curves["size"][-1] == (90, 15) and end.curves["steps"] == [(30, 30), (60, 60), (90, 90)]
    ended = (rollout["terminated"] | rollout["truncated"])[:-1]
    follows = (rollout["successors"][:-1] == rollout["observations"][1:]).all(-1)
    assert ended.any() and (follows == ~ended).all()


@pytest.mark.parametrize("trust", [None, {"window": 4, "interval": 30, "history": 256, "losses": "both"}])
def test_a_subclass_of_ppo_that_changes_nothing_is_ppo_with_or_without_trust(trust):
    preset = train([make_run(PENDULUM, 420, **SMALL, trust=trust)], "graph")[0]
    (own,) = train_own([own_run(Unchanged, PENDULUM, 420, trust=trust)])
    assert_identical(own, preset)
    assert trust is None or min(value for _, value in own.curves["trust"]) < 1


@pytest.mark.slow
def test_it_is_an_rllib_algorithm_and_exports_with_its_normalizer(tmp_path):
    config = PPOConfig().environment("Pendulum-v1").training(algorithm=Unchanged, steps=60, **SMALL)
    algorithm, observations = (
        config.build_algo(),
        3 * torch.randn(5, 3, generator=torch.Generator().manual_seed(0)),
    )
    algorithm.train()
    run, snapshot = algorithm.pack.given_runs[0], algorithm.snapshot(0)
    exported = RLModule.from_checkpoint(trainer_of(run.settings).export(run, snapshot, tmp_path))
    expected = trainer_of(run.settings).policy(run, snapshot)(observations.numpy())
    for module in (algorithm.get_module(), exported):
        np.testing.assert_allclose(
            module.forward_inference({"obs": observations})["actions"], expected, atol=1e-6
        )
    assert algorithm.get_weights()["default_policy"]["mean"].any()


@pytest.mark.parametrize(
    ("algorithm", "agent", "message"),
    [
        (Flat, {}, r'first axes are steps and copies, \[15, 2\], and "rewards" is none'),
        (Replaying, {}, "must be a subclass of OnPolicySettings"),
        (Listening, {"preset": "dqn"}, "give ppo, or none"),
        (Listening, {"trust": {"interval": 30}}, "can't honour the weights"),
        (Unchanged, {"trust": {"interval": 30, "every": 9}}, '"agent.trust.every" is for replay'),
    ],
)
def test_a_mistake_is_named_before_training(algorithm, agent, message):
    settings = own_run(algorithm, CARTPOLE, 90, **agent).settings
    with pytest.raises(InputError, match=message):
        trainer_of(settings).check(settings)


@pytest.mark.slow
def test_the_pqn_example_learns(tmp_path):
    example = Path(shutil.copytree(Path(__file__).parents[3] / "examples/pqn", tmp_path / "example"))
    sweep = trained(example / "sweep.yaml", tmp_path / "runs", ["train.steps=100000", "seeds=1"])
    cart_pole, acrobot = (sweep.trained(arm, 0)[1] for arm in sweep.arms)
    assert not cart_pole.notes
    assert cart_pole.curves["train_return"][-1][1] > 150 and acrobot.curves["train_return"][-1][1] > -200
