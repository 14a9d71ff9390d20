"""Each update beside one written the ordinary way, and tasks whose true values are known."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Normal, TanhTransform, TransformedDistribution
from torch.nn.functional import mse_loss, smooth_l1_loss

from tests.algorithms.offpolicy.packs import CARTPOLE, PATHS, PENDULUM, Aim, make_run, policy_of, start, train
from trustlab.engine.experience import Transitions

N, STEPS = 16, 100


class Plain:
    """Torch's own layers, losses, distributions and Adam, from a run's first weights and with its noise."""

    def __init__(self, run, snapshot):
        self.agent, self.rng, self.count = run.settings.agent, torch.Generator(), 0
        self.rng.set_state(torch.tensor(snapshot.state["learner"]["capture"]["generator"]))
        self.nets = nn.ModuleDict(copy.deepcopy(dict(policy_of(run, snapshot).module.named_children())))
        self.adams = {}

    def noise(self, like):
        return torch.randn(like.shape, generator=self.rng)

    def descend(self, name, loss, lr):
        parameters = list(self.nets[name].parameters())
        adam = self.adams.setdefault(name, torch.optim.Adam(parameters, lr))
        adam.param_groups[0]["lr"] = lr * (1 - (self.count - 1) / STEPS * self.agent.lr_decay)
        adam.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, self.agent.max_grad_norm or np.inf)
        adam.step()

    def follow(self, name):
        for target, own in zip(*(self.nets[n].parameters() for n in (f"{name}_target", name)), strict=True):
            target.data.lerp_(own.data, self.agent.tau)

    def q(self, name, observations, actions):
        return [each(torch.cat([observations, actions], 1))[:, 0] for each in self.nets[name].members]

    def fit_critics(self, batch, later):
        wanted = (batch.rewards + batch.discounts * later).detach()
        first, second = self.q("critics", batch.observations, batch.actions)
        self.descend(
            "critics", (mse_loss(first, wanted) + mse_loss(second, wanted)) / 2, self.agent.critic_lr
        )

    def squashed(self, observations):
        mean, log_std = self.nets["actor"](observations).chunk(2, 1)
        tanh = TanhTransform(cache_size=1)
        actions = tanh(mean + log_std.exp() * self.noise(mean))
        return actions, TransformedDistribution(Normal(mean, log_std.exp()), tanh).log_prob(actions).sum(1)

    def sac(self, batch):
        log_alpha = self.nets["log_alpha"].value
        alpha = self.agent.initial_alpha * log_alpha.detach().exp()
        actions, log_prob = self.squashed(batch.successors)
        self.fit_critics(
            batch, torch.min(*self.q("critics_target", batch.successors, actions)) - alpha * log_prob
        )
        actions, log_prob = self.squashed(batch.observations)
        value = torch.min(*self.q("critics", batch.observations, actions))
        self.descend("actor", (alpha * log_prob - value).mean(), self.agent.lr)
        self.descend("log_alpha", -(log_alpha * (log_prob.detach() - 1)).mean(), self.agent.alpha_lr)
        self.follow("critics")

    def td3(self, batch):
        limit = self.agent.target_noise_clip
        noise = (self.agent.target_noise * self.noise(batch.actions)).clamp(-limit, limit)
        actions = (self.nets["actor_target"](batch.successors) + noise).clamp(-1, 1)
        self.fit_critics(batch, torch.min(*self.q("critics_target", batch.successors, actions)))
        if self.count % 2 == 0:
            value = self.q("critics", batch.observations, self.nets["actor"](batch.observations))[0]
            self.descend("actor", -value.mean(), self.agent.lr)
            self.follow("actor")
            self.follow("critics")

    def dqn(self, batch):
        if self.count % 3 == 0:
            self.follow("q")
        later, rows = self.nets["q_target"](batch.successors), range(N)
        best = (
            later[rows, self.nets["q"](batch.successors).argmax(1)] if self.agent.double_q else later.amax(1)
        )
        values = self.nets["q"](batch.observations)[rows, batch.actions[:, 0].long()]
        wanted = (batch.rewards + batch.discounts * best).detach()
        huber = self.agent.td_loss == "huber"
        self.descend(
            "q", smooth_l1_loss(values, wanted) if huber else mse_loss(values, wanted) / 2, self.agent.lr
        )


CASES = {
    "sac": ("sac", PENDULUM, {"critic_lr": 2e-3, "alpha_lr": 5e-3, "initial_alpha": 0.4, "tau": 0.2}),
    "td3": ("td3", PENDULUM, {"critic_lr": 2e-3, "tau": 0.2, "target_noise": 0.9, "activation": "tanh"}),
    "dqn": ("dqn", CARTPOLE, {"target_every": 3, "max_grad_norm": 0.2}),
    "double dqn": ("dqn", CARTPOLE, {"target_every": 3, "double_q": True, "tau": 0.5, "lr": 3e-2}),
    "decaying dqn": (
        "dqn",
        CARTPOLE,
        {"target_every": 3, "td_loss": "squared", "lr_decay": True, "update_every": 1},
    ),
}


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("case", CASES)
def test_updates_equal_those_of_a_plain_single_run_version(case, path):
    kind, env, agent = CASES[case]
    runs = [make_run(kind, env, STEPS, seed, **{"lr": lr} | agent) for seed, lr in ((1, 1e-3), (2, 4e-3))]
    training, rng = start(runs, path), np.random.default_rng(0)
    learner, plains = (
        training.algorithm.agents,
        [Plain(run, training.snapshot(i)) for i, run in enumerate(runs)],
    )
    first = copy.deepcopy(plains[1].nets.state_dict())
    for count in range(1, 7):
        observations, successors = rng.normal(size=(2, 2, N, training.algorithm.runner.spaces.width))
        actions = rng.integers(2, size=(2, N, 1)) if kind == "dqn" else rng.uniform(-1, 1, (2, N, 1))
        arrays = (
            observations,
            actions,
            rng.normal(size=(2, N)),
            successors,
            0.9 * rng.integers(2, size=(2, N)),
        )
        drawn = Transitions(*(array.astype("f") for array in arrays))
        learner.set_steps(count)
        learner.update(drawn)
        for index, plain in enumerate(plains):
            plain.count = count
            getattr(plain, kind)(Transitions(*(torch.tensor(array[index]) for array in drawn[:5])))
    for index, (run, plain) in enumerate(zip(runs, plains, strict=True)):
        ours = policy_of(run, training.snapshot(index)).module.state_dict()
        torch.testing.assert_close(ours, plain.nets.state_dict(), atol=1e-5, rtol=0)
    assert all((ours[key] - first[key]).abs().max() > 1e-4 for key in ours if key.endswith("weight"))


def test_sacs_log_probability_is_a_density_over_squashed_actions_even_where_tanh_saturates():
    run = make_run("sac", PENDULUM, 100)
    module = policy_of(run, start([run]).snapshot(0)).module
    module.actor[-1].weight.data.zero_()
    with torch.no_grad(), torch.random.fork_rng():
        torch.manual_seed(0)
        module.actor[-1].bias.copy_(torch.tensor([0.3, 0.0]))
        actions, log_prob = module.algorithm.sample(torch.zeros(100_000, 3))
        # The mean of 1 / density over a stretch is the stretch's length.
        assert (log_prob.neg().exp() * (actions.abs()[:, 0] < 0.9)).mean() == pytest.approx(1.8, abs=0.02)
        module.actor[-1].bias.copy_(torch.tensor([30.0, 0.0]))
        actions, log_prob = module.algorithm.sample(torch.zeros(10_000, 3))
    assert (actions == 1).all()
    assert log_prob.mean() == pytest.approx(60 - np.log(4) - 0.5 * np.log(2 * np.pi * np.e), abs=0.1)


QUICK = {"lr": 3e-3, "gamma": 0.5, "minibatch": 32, "update_every": 1, "eval_every": 10**6}
QUICK_BY_KIND = {
    "sac": {"tau": 0.3, "initial_alpha": 0},
    "td3": {"tau": 0.4},
    "dqn": {"target_every": 10},
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", QUICK_BY_KIND)
@pytest.mark.parametrize(
    ("ends", "n_step", "values"),
    [(True, 1, [1.75, 1.5, 1]), (True, 2, [1.75, 1.5, 1]), (False, 2, [2, 2, 2])],
)
def test_a_time_limit_bootstraps_and_a_true_end_does_not(kind, ends, n_step, values):
    env = {"id": "Steps-v0", "length": 3, "ends": ends, "continuous": kind != "dqn"}
    run = make_run(kind, env, 200, **QUICK, **QUICK_BY_KIND[kind], n_step=n_step, hidden=[32, 32])
    module, states = policy_of(run, train([run])[0]).module, torch.eye(4)[torch.arange(3) * ends]
    learnt = module.q(states).T if kind == "dqn" else module.critics(states, module(states))
    np.testing.assert_allclose(learnt.detach(), [values, values], atol=0.06)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "agent"), [("sac", {"initial_alpha": 0.01}), ("td3", {"action_noise": 0.3})]
)
def test_the_best_action_is_found_in_a_box_that_is_not_symmetric(kind, agent):
    settings = QUICK | agent | {"lr": 2e-3, "critic_lr": 1e-2, "hidden": [32, 32], "warmup": 200}
    run = make_run(kind, {"id": "Aim-v0"}, 600, **settings)
    (action,) = policy_of(run, train([run])[0])(np.zeros((1, 1)))
    assert (abs(action - Aim.BEST) < [0.4, 0.1]).all()


def test_dqn_neither_takes_nor_values_a_masked_action():
    env = {"id": "Forbidden-v0", "action_mask": True, "max_episode_steps": 5}
    run = make_run("dqn", env, 300, **QUICK | {"lr": 1e-2}, target_every=10)
    training = start([run])
    weights = training.algorithm.get_weights()["default_policy"]
    training.algorithm.set_weights({"default_policy": {"q.4.bias": weights["q.4.bias"] + [0, 0, 50]}})
    while training.steps < 300:
        training.advance(300)
    policy = policy_of(run, training.snapshot(0))
    np.testing.assert_allclose(policy.module.q(torch.zeros(1)).detach()[:2], [1, 2], atol=0.05)
    assert policy(np.array([[0, 1, 1, 0]])) == [1]


def test_dqn_explores_as_its_schedule_says():
    run = make_run("dqn", CARTPOLE, 1000, initial_epsilon=0.9, final_epsilon=0.1)
    agents, observations = start([run]).algorithm.agents, np.zeros((1, 20_000, 4))
    for steps, epsilon in ((0, 0.9), (250, 0.5), (500, 0.1), (900, 0.1)):
        agents.set_steps(steps)
        unusual = agents.actions("act", observations) != agents.greedy(observations)
        assert unusual.mean() == pytest.approx(epsilon / 2, abs=0.01)
