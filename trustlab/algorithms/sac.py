"""Soft actor-critic with a learned temperature (Haarnoja and others, "Soft Actor-Critic Algorithms and
Applications")."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from trustlab.algorithms import ActorCritic, Batch, Learned, SACSettings, weighted_mean

LOG_STD_RANGE = -20, 2
_CONSTANT = 0.5 * math.log(2 * math.pi) + math.log(4)


class SAC(ActorCritic):
    """The preset `sac`. Override `make_actor` or `make_critics` for other networks.

    Example:
        >>> from torch import zeros
        >>> from trustlab.plugin import Spaces
        >>> SAC(SAC.Settings(), Spaces.plain(3, low=[-2.0], high=[2.0])).greedy(zeros(5, 3)).shape
        torch.Size([5, 1])
    """

    Settings = SACSettings
    reads_weights = True

    def make_actor(self) -> nn.Module:
        """Makes the module from observations to the means, then the log deviations, before the tanh."""
        return self.head(2 * len(self.spaces.low))

    def build(self) -> None:
        self.actor = self.network("actor", self.make_actor)
        self.critics = self.network("critics", self.make_critics)
        self.targets = self.target(self.critics)
        # The temperature is initial_alpha times the exponential of this.
        self.log_alpha = self.network("log_alpha", lambda: Learned(torch.zeros(())))
        self.critic_adam = self.adam((self.critics, self.settings.critic_lr))
        self.actor_adam = self.adam((self.actor, self.settings.lr), (self.log_alpha, self.settings.alpha_lr))

    def gaussian(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Gives the means and the log standard deviations, each `[n, dimensions]`.

        Args:
            observations: `[n, features]`.
        """
        mean, log_std = self.actor(self.encoded(observations)).chunk(2, -1)
        return mean, log_std.clamp(*LOG_STD_RANGE)

    def distribution(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        return self.gaussian(observations)

    def sample(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Draws actions `[n, dimensions]`, and gives them with their log probabilities `[n]`.

        Args:
            observations: `[n, features]`.
        """
        mean, log_std = self.gaussian(observations)
        noise = torch.randn_like(mean)
        raw = mean + log_std.exp() * noise
        # The Gaussian's log density less log(1 - tanh² raw), in a form that is finite where tanh is ±1.
        log_prob = 2 * (raw + softplus(-2 * raw)) - log_std - (0.5 * noise * noise + _CONSTANT)
        return raw.tanh(), log_prob.sum(-1)

    def greedy(self, observations: Tensor) -> Tensor:
        return self.gaussian(observations)[0].tanh()

    def act(self, observations: Tensor) -> Tensor:
        mean, log_std = self.gaussian(observations)
        return (mean + log_std.exp() * torch.randn_like(mean)).tanh()

    def update(self, batch: Batch) -> dict[str, Tensor]:
        settings = self.settings
        with torch.no_grad():
            alpha = settings.initial_alpha * self.log_alpha().exp()
            actions, log_prob = self.sample(batch.successors)
            soft_value = self.targets(batch.successors, actions).amin(0) - alpha * log_prob
            wanted = batch.rewards + batch.discounts * soft_value
        errors = self.critics(batch.observations, batch.actions) - wanted
        critic_loss = weighted_mean(errors.square(), batch.value_weights)
        self.critic_adam.minimize(critic_loss)
        self.set_priorities(batch.indices, errors.abs().mean(0))

        actions, log_prob = self.sample(batch.observations)
        costs = alpha * log_prob - self.critics(batch.observations, actions).min(0).values
        actor_loss = weighted_mean(costs, batch.policy_weights)
        entropy = -log_prob.detach().mean()
        aim = -len(self.spaces.low) if settings.target_entropy is None else settings.target_entropy
        self.actor_adam.minimize(actor_loss + self.log_alpha() * (entropy - aim))

        self.targets.track(self.critics, settings.tau)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss, "alpha": alpha, "entropy": entropy}
