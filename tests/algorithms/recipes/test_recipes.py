"""Other optimisers, prioritised replay, normalised replay, and what a loss sees of the distribution."""

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Normal

from tests.algorithms.offpolicy.packs import CARTPOLE, PENDULUM, advance, make_run, policy_of, start, train
from tests.algorithms.ppo import packs as rollouts
from tests.algorithms.ppo.packs import assert_identical
from trustlab import InputError
from trustlab.algorithms import DQN
from trustlab.engine.replay import SMALLEST, Priorities
from trustlab.plugin import trainer_of
from trustlab.spec.load import load
from trustlab.store.run import checkpoint

PPO = {"num_envs": 2, "rollout": 16, "minibatch": 16, "epochs": 2, "hidden": [8]}


class Signs(torch.optim.Optimizer):
    def __init__(self, params, lr, size=1.0):
        super().__init__(params, {"lr": lr, "size": size})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for each in group["params"]:
                each.sub_(each.grad.sign() * group["lr"] * group["size"])


class Favouring(DQN):
    """Counts how often it is shown each transition, and gives the fourth nine times the others' priority."""

    def build(self):
        super().build()
        self.shown, self.weights = torch.zeros(2, self.settings.buffer)

    def update(self, batch):
        self.shown.index_add_(0, batch.indices, torch.ones(len(batch.indices)))
        self.weights[batch.indices] = batch.value_weights
        self.set_priorities(batch.indices, torch.where(batch.indices == 3, -9.0, 1.0))

    reads_weights = True


class Indifferent(DQN):
    reads_weights = True

    def build(self):
        self.q = self.body(2)

    def update(self, batch):
        pass


def weights_of(snapshot, name):
    return np.concatenate([x.ravel() for x in snapshot.state["policy"]["networks"][name].values()])


def test_an_optimizer_of_the_users_takes_the_steps_with_its_arguments():
    optimizer = {"name": f"{__name__}:Signs", "size": 3.0}
    run = make_run("dqn", CARTPOLE, 40, update_every=10, lr=0.01, lr_decay=False, optimizer=optimizer)
    first, last = (weights_of(train([run], until=until)[0], "q") for until in (30, 40))
    assert {*abs(last - first).round(5).astype(float).round(5)} == {0, 0.03}
    assert run.settings.agent.imports() == [optimizer["name"]]


@pytest.mark.parametrize(
    "optimizer", [{"name": "AdamW", "weight_decay": 0.5}, "RMSprop", {"name": "SGD", "momentum": 0.9}]
)
def test_torchs_optimizers_are_captured_and_resume(optimizer):
    run, plain = (
        rollouts.make_run(PENDULUM, 96, **PPO, lr=0.01, optimizer=each) for each in (optimizer, "Adam")
    )
    trainer_of(run.settings).check(run.settings)
    (end,), (half,) = train([run]), train([run], until=64)
    assert_identical(train([run], snapshots=[checkpoint.decode(checkpoint.encode(half), "half")])[0], end)
    assert (
        not end.notes and abs(weights_of(end, "critic") - weights_of(*train([plain]), "critic")).max() > 1e-3
    )


def test_a_grid_over_an_optimizers_argument_shares_a_pack():
    agent = PPO | {"optimizer": {"name": "AdamW"}}
    grid = {"agent.optimizer.weight_decay": [0.0, 9.0]}
    spec = load(
        {"name": "decay", "env": CARTPOLE, "agent": agent, "grid": grid, "train": {"steps": 64}, "seeds": 1}
    )
    runs = [arm.runs[0] for arm in spec.arms]
    packed = train(runs)
    assert_identical(packed[1], train(runs[1:])[0])
    assert np.linalg.norm(weights_of(packed[1], "actor")) < np.linalg.norm(weights_of(packed[0], "actor"))


@pytest.mark.parametrize("size", [5, 33, 2000])
def test_places_are_drawn_in_proportion_to_their_priorities_to_a_power(size):
    rng, priorities = np.random.default_rng(size), Priorities(size, np.array([1.0, 0.5]))
    used, given = np.tile(np.arange(size - 1), (2, 1)), rng.exponential(size=(2, size - 1))
    priorities.set(used, given)
    priorities.set(used, np.full(used.shape, np.nan))
    masses = (given + SMALLEST) ** [[1.0], [0.5]]
    for drawn, own in zip(priorities.draw(rng.random((2, 20_000))), masses, strict=True):
        np.testing.assert_allclose(np.bincount(drawn, minlength=size - 1), 20_000 * own / own.sum(), atol=2)
    assert priorities.draw(np.array([[0.0], [np.nextafter(1, 0)]])).ravel().tolist() == [0, size - 2]


def test_an_algorithms_priorities_decide_what_it_is_shown_and_the_weights_undo_that():
    agent = {"prioritized": True, "priority_exponent": 1.0, "importance_exponent": 1.0, "buffer": 20}
    run = make_run(Favouring, CARTPOLE, 20, warmup=0, update_every=20, updates=400, **agent)
    trainer_of(run.settings).check(run.settings)
    training = start([run])
    advance(training, 20)
    algorithm = training.algorithm.agents.algorithms[0]
    assert algorithm.shown[3] / algorithm.shown.sum() == pytest.approx(9 / 28, abs=0.02)
    assert algorithm.weights.tolist() == pytest.approx([1, 1, 1, 1 / 9, *[1] * 16], abs=1e-4)


def test_an_index_names_one_transition_while_the_buffer_wraps():
    training = start([make_run("dqn", CARTPOLE, 70, buffer=24, num_envs=2, prioritized=True)])
    advance(training, 70)
    replay = training.algorithm.runner.replay
    drawn = replay.sample(500, np.ones(1))
    held = replay.piece(0, replay.oldest, replay.steps)["observations"].reshape(24, 4)
    np.testing.assert_equal(drawn.observations[0], np.roll(held, 2 * replay.oldest, 0)[drawn.indices[0]])


@pytest.mark.parametrize(("kind", "env"), [("dqn", CARTPOLE), ("sac", PENDULUM), ("td3", PENDULUM)])
def test_a_prioritised_and_normalised_run_is_the_same_alone_in_a_pack_and_resumed(kind, env):
    agent = {
        "prioritized": True,
        "normalize_observations": True,
        "buffer": 30,
        "num_envs": 2,
        "update_every": 1,
    }
    runs = [make_run(kind, env, 80, seed, **agent, priority_exponent=0.5 + seed / 4) for seed in range(2)]
    packed, (half,) = train(runs), train(runs[1:], until=46)
    assert len({*half.state["priorities"]["masses"]}) > 10
    assert_identical(
        train(runs[1:], snapshots=[checkpoint.decode(checkpoint.encode(half), "half")])[0], packed[1]
    )


def test_normalised_replay_learns_and_acts_alike_in_any_units():
    observations, found = np.random.default_rng(0).normal(size=(20, 3)), []
    for scale in (1, 1000):
        run = make_run(
            "sac", {"id": f"{__name__}:scaled", "scale": scale}, 40, normalize_observations=True, lr=0.01
        )
        found.append(policy_of(run, *train([run]))(scale * observations))
    np.testing.assert_allclose(*found, atol=0.05)
    assert np.ptp(found[0]) > 0.3


def scaled(scale):
    import gymnasium as gym

    env = gym.make("Pendulum-v1", max_episode_steps=5)
    return gym.wrappers.TransformObservation(env, lambda x: scale * x, gym.spaces.Box(-np.inf, np.inf, (3,)))


def distributed(batch, now, params):
    """How far torch's distributions are from the log probabilities that it is given."""
    gaps = []
    for each in (batch, now):
        if now.logits is None:
            log_prob = Normal(each.mean, each.std).log_prob(batch.actions).sum(1)
        else:
            log_prob = Categorical(logits=each.logits).log_prob(batch.actions)
        gaps.append((log_prob - each.log_prob).abs().max())
    return -(log_prob * batch.advantages).mean(), {"gap": gaps[0] + gaps[1]}


@pytest.mark.parametrize("env", [CARTPOLE, PENDULUM])
def test_a_loss_sees_the_distribution_now_and_when_the_sample_was_drawn(env):
    (end,) = train([rollouts.make_run(env, 64, **PPO, lr=0.03, loss=f"{__name__}:distributed")])
    assert end.curves["gap"][-1][1] < 1e-5 < end.curves["approx_kl"][-1][1]


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ({"optimizer": "adamw"}, 'did you mean "AdamW"'),
        ({"optimizer": {"name": "SGD", "momentun": 0.9}}, "agent.optimizer fails.*momentun"),
        ({"optimizer": {"name": "SGD", "lr": 0.1}}, '"agent.lr"'),
        ({"optimizer": "LBFGS"}, "agent.optimizer fails"),
        ({"optimizer": "SGD", "adam_eps": 0.1}, "agent.adam_eps is replaced by agent.optimizer"),
        ({"preset": "dqn", "priority_exponent": 1.0}, "is for agent.prioritized"),
        ({"algorithm": f"{__name__}:Indifferent", "optimizer": "SGD"}, "makes its own optimiser"),
        ({"algorithm": f"{__name__}:Indifferent", "prioritized": True}, "call self.set_priorities"),
    ],
)
def test_what_cannot_work_is_refused_before_training(agent, message):
    with pytest.raises(InputError, match=message):
        settings = (
            load({"name": "no", "env": CARTPOLE, "agent": agent, "train": {"steps": 5000}}).arms[0].settings
        )
        trainer_of(settings).check(settings)
