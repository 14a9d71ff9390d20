"""Our packed PPO beside one written the ordinary way, for one run, with torch's own layers and Adam."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Categorical, Independent, Normal

from tests.algorithms.ppo.packs import ADVISOR, PATHS, make_run, start, vector
from trustlab.engine.fused import layout_of
from trustlab.streams import stream


class PlainPPO(nn.Module):
    def __init__(self, layout, vector, agent, seed):
        super().__init__()
        self.layout, self.agent, self.shuffling = layout, agent, stream(seed, "shuffling")
        self.actor, self.critic = self.network(layout.actor, vector), self.network(layout.critic, vector)
        self.log_std = nn.Parameter(torch.tensor(vector[layout.log_std]))
        self.stops = 0
        groups = [{"params": [*self.actor.parameters(), self.log_std]}, {"params": self.critic.parameters()}]
        self.adam = torch.optim.Adam(groups, betas=agent.adam_betas, eps=agent.adam_eps)

    def network(self, mlp, vector):
        layers = []
        for (inputs, outputs), (weights, bias) in zip(pairwise(mlp.widths), mlp.layers(vector), strict=True):
            linear = nn.Linear(inputs, outputs)
            linear.load_state_dict({"weight": torch.tensor(weights.T), "bias": torch.tensor(bias)})
            layers += [linear, {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU}[self.agent.activation]()]
        return nn.Sequential(*layers[:-1])

    def vector(self):
        parts = [*self.actor.parameters(), *self.critic.parameters(), self.log_std]
        return np.concatenate([part.detach().numpy().T.ravel() for part in parts])

    def policy(self, observations):
        outputs = self.actor(observations)
        if self.layout.head == "categorical":
            return Categorical(logits=outputs)
        mean, log_std = (outputs, self.log_std) if self.layout.head == "gaussian" else outputs.chunk(2, -1)
        return Independent(Normal(mean, log_std.exp()), 1)

    @torch.no_grad()
    def prepare(self, observations, successors, actions, rewards, terminated, truncated):
        agent, values = self.agent, self.critic(observations)[..., 0]
        errors = rewards + agent.gamma * self.critic(successors)[..., 0] * ~terminated - values
        advantages, later = torch.zeros_like(values), 0
        for step in reversed(range(len(values))):
            goes_on = ~(terminated[step] | truncated[step])
            advantages[step] = later = errors[step] + agent.gamma * agent.gae_lambda * goes_on * later
        columns = observations, actions, self.policy(observations).log_prob(actions), advantages
        return [column.flatten(0, 1) for column in (*columns, advantages + values, values)]

    def update(self, columns, decay):
        agent = self.agent
        for group, lr in zip(self.adam.param_groups, (agent.lr, agent.critic_lr or agent.lr), strict=True):
            group["lr"] = lr * decay
        for order in [self.shuffling.permutation(agent.batch) for _ in range(agent.epochs)]:
            for rows in torch.tensor(order).split(agent.minibatch):
                observations, actions, old_log_probs, advantages, returns, old = (
                    each[rows] for each in columns
                )
                policy = self.policy(observations)
                ratio = (policy.log_prob(actions) - old_log_probs).exp()
                if (ratio - 1 - ratio.log()).mean() > 1.5 * (agent.target_kl or np.inf):
                    self.stops += 1
                    return
                values, limit = self.critic(observations)[:, 0], agent.value_clip or np.inf
                errors = torch.stack([values, old + (values - old).clamp(-limit, limit)]) - returns
                advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
                clipped = ratio.clamp(1 - agent.clip, 1 + agent.clip)
                loss = (
                    -torch.min(ratio * advantages, clipped * advantages).mean()
                    + agent.value_weight * 0.5 * errors.square().amax(0).mean()
                    - agent.entropy_weight * policy.entropy().mean()
                )
                self.adam.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(self.parameters(), agent.max_grad_norm)
                self.adam.step()


SMALL = {
    "num_envs": 2,
    "rollout": 50,
    "epochs": 3,
    "minibatch": 32,
    "lr": 2e-3,
    "critic_lr": 1e-3,
    "clip": 0.05,
    "entropy_weight": 0.02,
    "normalize_observations": False,
    "normalize_rewards": False,
}
TIME_LIMITED = {"id": "Pendulum-v1", "max_episode_steps": 30}
ADAM = {"adam_betas": [0.7, 0.95], "adam_eps": 1e-3}
OWN = {"loss": "tests.algorithms.ppo.mine:clipped"}
CASES = {
    "forced actions": make_run(ADVISOR, 320, 3, "adaptive"),
    "true ends": make_run("CartPole-v1", 200, 3, **SMALL),
    "time limits": make_run(TIME_LIMITED, 200, 3, **SMALL),
    "state-dependent std": make_run(
        TIME_LIMITED, 200, 3, **SMALL, state_dependent_std=True, hidden=[9, 5, 7]
    ),
    "relu": make_run("CartPole-v1", 200, 3, **SMALL, activation="relu"),
    "elu": make_run(TIME_LIMITED, 200, 3, **SMALL, activation="elu"),
    "adam and value clip": make_run(TIME_LIMITED, 200, 3, **SMALL, **ADAM, value_clip=0.02),
    "target kl": make_run(TIME_LIMITED, 200, 3, **SMALL, target_kl=3e-4),
    "as a user's loss": make_run("CartPole-v1", 200, 3, **SMALL, **OWN),
    "a user's loss, with more": make_run(TIME_LIMITED, 200, 3, **SMALL, **OWN, **ADAM, target_kl=5e-5),
    "a user's loss on elu": make_run(
        TIME_LIMITED, 200, 3, **SMALL, **OWN, activation="elu", state_dependent_std=True
    ),
}


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("case", CASES)
def test_two_updates_equal_those_of_a_plain_ppo(case, path):
    run = CASES[case]
    agent, trainer = run.settings.agent, start([run], path)
    fused = type(trainer.algorithm.agents).__name__ == "FusedPPO"
    assert fused == (path == "fused" and agent.activation != "elu" and not agent.loss)
    env, seen = trainer.algorithm.runner.env, []

    def recorded(actions, step=env.step):
        before, result = env.observe().copy(), step(actions)
        wanted = result.successors, result.actions, result.rewards, result.terminated, result.truncated
        seen.append([np.array(array[0], "f" if array.dtype == "d" else None) for array in (before, *wanted)])
        return result

    env.step = recorded
    first = vector(trainer.snapshot(0))
    plain = PlainPPO(layout_of(trainer.algorithm.runner.spaces, agent), first, agent, run.seed)
    for update in (1, 2):
        seen.clear()
        while trainer.steps < update * agent.batch:
            trainer.advance(update * agent.batch)
        columns = plain.prepare(*(torch.tensor(np.array(column)) for column in zip(*seen, strict=True)))
        plain.update(columns, decay=1 / update if agent.lr_decay else 1)
        ours = vector(trainer.snapshot(0))
        assert abs(ours - first).max() > 1e-3
        np.testing.assert_allclose(ours, plain.vector(), atol=1e-5, rtol=0)
    assert not trainer.snapshot(0).notes
    assert bool(plain.stops) == bool(agent.target_kl)
