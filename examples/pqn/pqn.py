"""PQN (Gallici and others, "Simplifying Deep Temporal Difference Learning"): Q-learning from rollouts of many
copies, with layer normalisation and λ-returns in place of a replay buffer and a target network."""

import torch
from torch import nn

from trustlab.algorithms import OnPolicy, OnPolicySettings, discounted_sums


class PQN(OnPolicy):
    class Settings(OnPolicySettings):
        hidden: tuple[int, ...] = (64, 64)
        num_envs: int = 16
        rollout: int = 32
        epochs: int = 4
        minibatch: int = 128
        lr: float = 2e-3
        lr_decay: bool = True
        max_grad_norm: float = 10.0
        q_lambda: float = 0.9
        final_epsilon: float = 0.1
        exploration_fraction: float = 0.2
        reward_scale: float = 0.1
        actions = "discrete"

    def build(self):
        layers, inputs = [], self.spaces.features
        for width in self.settings.hidden:
            layers += [nn.Linear(inputs, width), nn.LayerNorm(width), nn.ReLU()]
            inputs = width
        self.q = nn.Sequential(*layers, nn.Linear(inputs, self.spaces.choices[0]))
        self.optimizer = torch.optim.RAdam(self.q.parameters(), self.settings.lr)

    def greedy(self, observations):
        return self.q(observations).argmax(-1)

    def act(self, observations):
        settings, values = self.settings, self.q(observations)
        fallen = (self.progress / settings.exploration_fraction).clamp(max=1)
        explores = torch.rand(len(values), 1) < 1 + fallen * (settings.final_epsilon - 1)
        return torch.where(explores, torch.rand_like(values), values).argmax(-1)

    def prepare(self, rollout):
        settings = self.settings
        later = self.q(rollout.successors).amax(-1) * ~rollout.terminated
        # A return takes the share `carried` from the next step's return, and the rest from the next value.
        carried = settings.q_lambda * ~(rollout.terminated | rollout.truncated)
        carried[-1] = 0
        terms = settings.reward_scale * rollout.rewards + settings.gamma * (1 - carried) * later
        returns = discounted_sums(terms, settings.gamma * carried)
        return {"observations": rollout.observations, "actions": rollout.actions, "returns": returns}

    def update(self, batch):
        values = self.q(batch.observations).gather(1, batch.actions[:, None])[:, 0]
        loss = 0.5 * (values - batch.returns).square().mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return {"critic_loss": loss, "q": values.mean()}
