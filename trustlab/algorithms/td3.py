"""TD3 (Fujimoto, van Hoof and Meger, "Addressing Function Approximation Error in Actor-Critic Methods")."""

import torch
from torch import Tensor, nn

from trustlab.algorithms import ActorCritic, Batch, TD3Settings, weighted_mean


class TD3(ActorCritic):
    """The preset `td3`. Override `make_actor` or `make_critics` for other networks.

    Example:
        >>> from torch import zeros
        >>> from trustlab.plugin import Spaces
        >>> TD3(TD3.Settings(), Spaces.plain(3, low=[-2.0], high=[2.0])).greedy(zeros(5, 3)).shape
        torch.Size([5, 1])
    """

    Settings = TD3Settings
    reads_weights = True

    def make_actor(self) -> nn.Module:
        """Makes the module from observations to actions from -1 to 1."""
        return self.head(len(self.spaces.low)).append(nn.Tanh())

    def build(self) -> None:
        self.actor = self.network("actor", self.make_actor)
        self.critics = self.network("critics", self.make_critics)
        self.target_actor, self.targets = self.target(self.actor), self.target(self.critics)
        self.critic_adam = self.adam((self.critics, self.settings.critic_lr))
        self.actor_adam = self.adam((self.actor, self.settings.lr))

    def greedy(self, observations: Tensor) -> Tensor:
        return self.actor(self.encoded(observations))

    def act(self, observations: Tensor) -> Tensor:
        actions = self.actor(self.encoded(observations))
        return (actions + self.settings.action_noise * torch.randn_like(actions)).clamp(-1, 1)

    def update(self, batch: Batch) -> dict[str, Tensor]:
        settings = self.settings
        with torch.no_grad():
            limit, noise = settings.target_noise_clip, settings.target_noise * torch.randn_like(batch.actions)
            actions = self.target_actor(self.encoded(batch.successors))
            actions = (actions + noise.minimum(limit).maximum(-limit)).clamp(-1, 1)
            wanted = batch.rewards + batch.discounts * self.targets(batch.successors, actions).amin(0)
        errors = self.critics(batch.observations, batch.actions) - wanted
        critic_loss = weighted_mean(errors.square(), batch.value_weights)
        self.critic_adam.minimize(critic_loss)
        self.set_priorities(batch.indices, errors.abs().mean(0))
        if self.updates % settings.policy_delay:
            return {"critic_loss": critic_loss}

        features = self.encoded(batch.observations)
        values = self.critics.module.members[0](torch.cat([features, self.actor(features)], -1))
        actor_loss = -weighted_mean(values[:, 0], batch.policy_weights)
        self.actor_adam.minimize(actor_loss)
        self.target_actor.track(self.actor, settings.tau)
        self.targets.track(self.critics, settings.tau)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss}
