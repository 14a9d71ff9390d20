"""TD3 (Fujimoto, van Hoof and Meger, "Addressing Function Approximation Error in Actor-Critic Methods")."""

from typing import Any, cast

import torch
from torch import Tensor, nn

from trustlab.algorithms import Batch, Critics, OffPolicy, TD3Settings, weighted_mean


class TD3(OffPolicy):
    Settings = TD3Settings
    reads_weights = True

    def make_actor(self) -> nn.Module:
        """From observations to actions from -1 to 1."""
        return self.mlp(self.spaces.features, len(self.spaces.low)).append(nn.Tanh())

    def make_critics(self) -> nn.Module:
        return Critics([self.mlp(self.spaces.features + len(self.spaces.low), 1) for _ in range(2)])

    def build(self) -> None:
        self.actor = self.network("actor", self.make_actor)
        self.critics = self.network("critics", self.make_critics)
        self.target_actor, self.targets = self.target(self.actor), self.target(self.critics)
        self.critic_adam = self.adam((self.critics, self.settings.critic_lr))
        self.actor_adam = self.adam((self.actor, self.settings.lr))

    def greedy(self, observations: Tensor) -> Tensor:
        return self.actor(observations)

    def act(self, observations: Tensor) -> Tensor:
        actions = self.actor(observations)
        return (actions + self.settings.action_noise * torch.randn_like(actions)).clamp(-1, 1)

    def update(self, batch: Batch) -> dict[str, Tensor]:
        settings = self.settings
        with torch.no_grad():
            limit, noise = settings.target_noise_clip, settings.target_noise * torch.randn_like(batch.actions)
            actions = (self.target_actor(batch.successors) + noise.minimum(limit).maximum(-limit)).clamp(
                -1, 1
            )
            wanted = batch.rewards + batch.discounts * self.targets(batch.successors, actions).amin(0)
        errors = self.critics(batch.observations, batch.actions) - wanted
        critic_loss = weighted_mean(errors.square(), batch.value_weights)
        self.critic_adam.minimize(critic_loss)
        if self.updates % settings.policy_delay:
            return {"critic_loss": critic_loss}

        inputs = torch.cat([batch.observations, self.actor(batch.observations)], -1)
        actor_loss = -weighted_mean(
            cast(Any, self.critics.module).members[0](inputs)[:, 0], batch.policy_weights
        )
        self.actor_adam.minimize(actor_loss)
        self.target_actor.track(self.actor, settings.tau)
        self.targets.track(self.critics, settings.tau)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss}
