"""PPO with a bonus for novelty (Burda and others, "Exploration by Random Network Distillation"): the error of
a network that learns to imitate a fixed random one. The paper has a second critic for the bonus; this adds it
to the reward."""

import torch

from trustlab.algorithms import PPO, PPOSettings


class DistillingPPO(PPO):
    class Settings(PPOSettings):
        bonus: float = 0.1

    def build(self):
        super().build()
        self.fixed = self.network("fixed", lambda: self.body(32).requires_grad_(False))
        self.imitator = self.network("imitator", lambda: self.body(32))
        self.imitating = self.adam((self.imitator, None))
        self.usual_error, self.rollouts = torch.zeros(()), 0

    def errors(self, observations):
        return (self.imitator(observations) - self.fixed(observations)).square().mean(-1)

    def prepare(self, rollout):
        errors = self.errors(rollout.successors.flatten(0, 1)).view_as(rollout.rewards)
        self.rollouts += 1
        self.usual_error += (errors.mean() - self.usual_error) / min(self.rollouts, 10)
        rewards = rollout.rewards + self.settings.bonus * errors / self.usual_error
        return super().prepare(rollout._replace(rewards=rewards))

    def update(self, batch):
        error = self.errors(batch.observations).mean()
        self.imitating.minimize(error)
        return (super().update(batch) or {}) | {"novelty": error}
