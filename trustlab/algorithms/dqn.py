"""DQN (Mnih and others, "Human-level control through deep reinforcement learning"), with the option of
double Q-learning (van Hasselt, Guez and Silver)."""

import math

import torch
from torch import Tensor, nn

from trustlab.algorithms import Batch, DQNSettings, OffPolicy, weighted_mean


class DQN(OffPolicy):
    """The preset `dqn`. Override `make_q` for another network, or `update` for another loss.

    Example:
        >>> from torch import zeros
        >>> from trustlab.plugin import Spaces
        >>> DQN(DQN.Settings(), Spaces.plain(4, choices=[2])).greedy(zeros(5, 4)).shape
        torch.Size([5])
    """

    Settings = DQNSettings
    reads_weights = True

    def make_q(self) -> nn.Module:
        """Makes the module from observations to the value of each action."""
        return self.body(self.spaces.choices[0])

    def build(self) -> None:
        self.q = self.network("q", self.make_q)
        self.target_q = self.target(self.q)
        self.q_adam = self.adam((self.q, self.settings.lr))

    def greedy(self, observations: Tensor) -> Tensor:
        features, legal = self.spaces.split(observations)
        return only_legal(self.q(features), legal).argmax(-1)

    def distribution(self, observations: Tensor) -> tuple[Tensor, None]:
        return self.q(self.spaces.split(observations)[0]), None

    def act(self, observations: Tensor) -> Tensor:
        settings, (features, legal) = self.settings, self.spaces.split(observations)
        fallen = (self.progress / settings.exploration_fraction).clamp(max=1)
        epsilon = settings.initial_epsilon + fallen * (settings.final_epsilon - settings.initial_epsilon)
        values = self.q(features)
        # One draw decides whether to explore, and the others which action is then taken.
        noise = torch.rand(len(values), 1 + values.shape[1], device=values.device)
        return only_legal(torch.where(noise[:, :1] < epsilon, noise[:, 1:], values), legal).argmax(-1)

    def update(self, batch: Batch) -> dict[str, Tensor]:
        if self.passed(self.settings.target_every):
            self.target_q.track(self.q, self.settings.tau)
        with torch.no_grad():
            features, legal = self.spaces.split(batch.successors)
            later = self.target_q(features)
            best = only_legal(self.q(features) if self.settings.double_q else later, legal).argmax(-1)
            wanted = batch.rewards + batch.discounts * taken(later, best)
        values = taken(self.q(self.spaces.split(batch.observations)[0]), batch.actions)
        error = (values - wanted).abs()
        near = error.clamp(max=1) if self.settings.td_loss == "huber" else error
        loss = weighted_mean(near * (error - near / 2), batch.value_weights)
        self.q_adam.minimize(loss)
        self.set_priorities(batch.indices, error)
        return {"critic_loss": loss, "q": values.mean()}


def only_legal(scores: Tensor, legal: Tensor | None) -> Tensor:
    return scores if legal is None else scores.masked_fill(~legal, -math.inf)


def taken(values: Tensor, actions: Tensor) -> Tensor:
    """`[n]`, from `[n, choices]` and `[n]`."""
    return values.gather(-1, actions[:, None])[:, 0]
