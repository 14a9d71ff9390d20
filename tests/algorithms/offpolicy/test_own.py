"""Algorithms that users write, and the mistakes that they make."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from tests.algorithms.offpolicy.packs import (
    CARTPOLE,
    PATHS,
    PENDULUM,
    SMALL,
    make_run,
    policy_of,
    start,
    train,
)
from tests.algorithms.ppo.packs import assert_identical
from tests.sweeps import stored, trained
from trustlab import InputError
from trustlab.algorithms import DQN, SAC, TD3, OffPolicy, OffPolicySettings
from trustlab.errors import Notice
from trustlab.plugin import trainer_of
from trustlab.rllib import TD3Config
from trustlab.store.run import checkpoint
from trustlab.sweep.planning.jobs import cut, missing

ROOT = Path(__file__).parents[3]


class Unchanged(TD3):
    pass


class Soft(OffPolicy):
    """From nothing, with a setting of its own."""

    class Settings(OffPolicySettings):
        temperature: float = 1.0
        actions = "discrete"

    def build(self):
        self.q = self.network("q", lambda: self.mlp(self.spaces.features, self.spaces.choices[0]))
        self.optimizer = self.adam((self.q, self.settings.lr))

    def greedy(self, observations):
        return self.q(observations).argmax(-1)

    def act(self, observations):
        return torch.distributions.Categorical(
            logits=self.q(observations) / self.settings.temperature
        ).sample()

    def update(self, batch):
        later = self.q(batch.successors).detach().logsumexp(-1) * self.settings.params["weight"]
        values = self.q(batch.observations).gather(1, batch.actions[:, None])[:, 0]
        self.optimizer.minimize((values - batch.rewards - batch.discounts * later).square().mean())
        return {"temperature": self.settings.temperature}


class Branching(DQN):
    def update(self, batch):
        return super().update(batch) if batch.observations.mean() > 0 else {"critic_loss": 0.0, "q": 0.0}


class Descending(DQN):
    def build(self):
        self.q = self.make_q()
        self.optimizer = torch.optim.SGD(self.q.parameters(), self.settings.lr)

    def update(self, batch):
        self.optimizer.zero_grad()
        self.q(batch.observations).sum().backward()
        self.optimizer.step()


class Ordinary(OffPolicy):
    """DDPG with none of our helpers."""

    def build(self):
        self.actor = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 1), nn.Tanh())
        self.critic = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.1), nn.GELU(), nn.Linear(8, 1))
        self.slow = copy.deepcopy(self.critic)
        self.optimizers = [torch.optim.AdamW(each.parameters(), 1e-2) for each in (self.critic, self.actor)]

    def greedy(self, observations):
        return self.actor(observations)

    def act(self, observations):
        return torch.normal(self.actor(observations), 0.1).clamp(-1, 1)

    def update(self, batch):
        with torch.no_grad():
            later = self.slow(torch.cat([batch.successors, self.actor(batch.successors)], 1))[:, 0]
        values = self.critic(torch.cat([batch.observations, batch.actions], 1))[:, 0]
        self.descend(0, nn.functional.mse_loss(values, batch.rewards + batch.discounts * later))
        self.descend(
            1, -self.critic(torch.cat([batch.observations, self.actor(batch.observations)], 1)).mean()
        )
        if self.passed(7):
            self.slow.load_state_dict(self.critic.state_dict())
        return {"value": values.mean().item()}

    def descend(self, which, loss):
        self.optimizers[which].zero_grad()
        loss.backward()
        self.optimizers[which].step()


class Resetting(SAC):
    def update(self, batch):
        if self.updates % 15 == 0:
            self.build()
        return super().update(batch)


class Counting(DQN):
    def build(self):
        super().build()
        self.count, self.level = 0, torch.zeros(())

    def update(self, batch):
        self.count += 1
        self.level = self.level + (batch.observations.mean() - self.level) / self.count
        return super().update(batch._replace(rewards=batch.rewards - self.level))


class Printing(SAC):
    def update(self, batch):
        print(batch.rewards.mean().item())
        return super().update(batch)


DROPPING = """
from torch import nn
from trustlab.algorithms import DQN

class Dropping(DQN):
    def make_q(self):
        return nn.Sequential(nn.Dropout(self.settings.params["rate"]), super().make_q())
"""


def test_a_subclass_that_changes_nothing_is_the_preset_in_a_spec_and_in_rllib():
    preset, own = (train([make_run(kind, PENDULUM, 50, 3, tau=0.1)])[0] for kind in ("td3", Unchanged))
    assert_identical(own, preset)

    class Local(TD3):
        pass

    config = TD3Config().environment("Pendulum-v1", env_config={"max_episode_steps": 11}).debugging(seed=3)
    algo = config.training(algorithm=Local, steps=50, tau=0.1, **SMALL).build_algo()
    assert algo.train()["done"] and algo.pack.algorithm_class is Local and algo.evaluate()["return"] < 0
    np.testing.assert_equal(algo.snapshot(0).state["learner"], preset.state["learner"])


def test_an_algorithms_own_numbers_differ_within_a_pack():
    runs = [
        make_run(Soft, CARTPOLE, 60, 0, temperature=temperature, params={"weight": weight})
        for temperature, weight in [(0.001, 1.0), (2.0, 1.0), (2.0, 0.1)]
    ]
    assert len({run.settings.shape() for run in runs}) == 1
    packed = train(runs)
    assert [each.curves["temperature"][-1][1] for each in packed] == pytest.approx([0.001, 2, 2])
    assert len({each.state["policy"]["networks"]["q"]["0.weight"].tobytes() for each in packed}) == 3
    assert not packed[2].notes
    assert_identical(train(runs[2:])[0], packed[2])
    assert policy_of(runs[0], packed[0])(np.zeros((5, 4))).shape == (5,)


def test_a_preset_lends_its_values_to_an_algorithm_that_is_not_built_on_it():
    agent = start([make_run(Soft, CARTPOLE, 60, preset="dqn", lr=0.1)]).algorithm.pack.shared
    assert (agent.update_every, agent.lr, agent.temperature) == (10, 0.1, 1)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("algorithm", [Branching, Ordinary, Resetting, Counting])
def test_ordinary_torch_is_captured_and_a_run_is_the_same_alone_in_a_pack_and_resumed(algorithm, path):
    env, agent = (CARTPOLE, {"update_every": 2}) if issubclass(algorithm, DQN) else (PENDULUM, {})
    runs = [make_run(algorithm, env, 60, seed, **agent) for seed in range(2)]
    trainer_of(runs[0].settings).check(runs[0].settings)
    packed, (half,) = train(runs, path), train(runs[1:], path, until=44)
    assert not (packed[1].notes or packed[1].diverged)
    assert_identical(
        train(runs[1:], path, snapshots=[checkpoint.decode(checkpoint.encode(half), "half")])[0], packed[1]
    )
    assert np.isfinite(policy_of(runs[1], packed[1])(np.ones((1, 4 if env is CARTPOLE else 3)))).all()


def test_a_run_that_makes_torch_raise_by_diverging_leaves_its_pack_as_it_was():
    runs = [
        make_run(Soft, CARTPOLE, 60, lr=lr, update_every=5, params={"weight": 1.0}) for lr in (1e38, 0.01)
    ]
    broken, sound = train(runs)
    assert broken.diverged and not sound.notes
    assert_identical(sound, train(runs[1:])[0])


def test_a_print_changes_nothing_beyond_rounding_and_is_said_once(capsys):
    quiet, printing = (train([make_run(kind, PENDULUM, 30)])[0] for kind in (SAC, Printing))
    assert len(capsys.readouterr().out.split()) == 10
    (note,) = printing.notes
    assert "eager torch" in note and "test_own.py line" in note
    torch.testing.assert_close(
        *(each.state["policy"]["networks"] for each in (quiet, printing)), atol=1e-5, rtol=0
    )


def test_lr_decay_and_max_grad_norm_reach_an_optimizer_of_torchs():
    def moved(**agent):
        run = make_run(Descending, CARTPOLE, 40, update_every=10, lr=1.0, max_grad_norm=1e-3, **agent)
        first, last = (train([run], until=until)[0].state["policy"]["networks"]["q"] for until in (30, 40))
        return sum(((last[key] - first[key]) ** 2).sum() for key in first) ** 0.5

    assert (moved(lr_decay=False), moved(lr_decay=True)) == pytest.approx((1e-3, 0.25e-3), rel=1e-2)


def test_runs_whose_networks_are_made_from_different_numbers_all_train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("dropping.py").write_text(DROPPING)
    agent = SMALL | {"algorithm": "dropping:Dropping"}
    spec = {"name": "own", "env": CARTPOLE, "agent": agent, "train": {"steps": 40}, "seeds": 2}
    assert trained(spec | {"grid": {"agent.params.rate": [0.1, 0.5]}}, tmp_path).counts["done"] == 4


@pytest.mark.slow
def test_the_example_trains_in_packs_with_five_normalised_critics(tmp_path):
    example, short = (
        ROOT / "examples/own_algorithm/sweep.yaml",
        ["train.steps=30", "agent.warmup=20", "seeds=2"],
    )
    assert [len(pack) for pack in cut(missing(stored(example, tmp_path, short), {}), workers=1)] == [2, 2]
    sweep = trained(example, tmp_path, short)
    snapshot = sweep.runs.snapshot(sweep.arms[1].runs[0].id)
    assert not snapshot.notes
    assert snapshot.state["policy"]["networks"]["critics"]["members.4.1.weight"].std() > 0


class Unfinished(OffPolicy):
    def build(self):
        pass


class Flat(SAC):
    def act(self, observations):
        return super().act(observations)[:, 0]


class Verbose(SAC):
    def update(self, batch):
        return {"rewards": batch.rewards}


class Delayed(TD3):
    def update(self, batch):
        return super().update(batch) if self.updates == 1 else batch.reward


class Narrow(DQN):
    def make_q(self):
        return nn.Linear(self.spaces.features, self.spaces.choices[0])


@pytest.mark.parametrize(
    ("algorithm", "agent", "message"),
    [
        (nn.Linear, {}, "is no subclass of trustlab.algorithms.OffPolicy"),
        (Unfinished, {}, "needs the method act and the method greedy and the method update"),
        (Unchanged, {"policy_dely": 3}, 'did you mean "policy_delay"'),
        (Unchanged, {"policy_delay": 3.0}, '"agent.policy_delay" is a whole number: write 3'),
        (Unchanged, {"preset": "ppo"}, 'take the preset "ppo"'),
        (Flat, {}, r"Flat.act must give a tensor of real numbers \[1, 1\], not torch.float32 \[1\]"),
        (Verbose, {}, 'logs "rewards", which is not one number'),
        (Delayed, {}, r"test_own.py line \d+: agent.algorithm .* fails: AttributeError: .*'reward'"),
    ],
)
def test_a_mistake_is_named_before_training(algorithm, agent, message):
    run = make_run(algorithm, PENDULUM, 30, **agent)
    with pytest.raises(InputError, match=message):
        trainer_of(run.settings).check(run.settings)


@pytest.mark.parametrize(
    ("algorithm", "env", "agent", "unread"),
    [
        (Soft, CARTPOLE, {"params": {"weight": 1.0, "wieght": 2.0}, "gamma": 0.9}, ["params.wieght"]),
        (Narrow, CARTPOLE, {"tau": 0.5, "lr": 0.1}, ["hidden"]),
        (Unchanged, PENDULUM, {"policy_delay": 20, "tau": 0.5, "critic_lr": 0.1}, []),
    ],
)
def test_a_key_that_the_algorithm_never_reads_is_pointed_out(recwarn, algorithm, env, agent, unread):
    run = make_run(algorithm, env, 3000, **agent)
    trainer_of(run.settings).check(run.settings)
    said = [str(each.message) for each in recwarn if each.category is Notice]
    assert said == [f'nothing seems to read "agent.{key}"' for key in unread]
