"""CrossQ (Bhatt and others, "CrossQ: Batch Normalization in Deep Reinforcement Learning for Greater Sample
Efficiency and Simplicity"): SAC with no target networks, whose critics normalise a minibatch together with
its successors. This has plain batch normalisation, and narrower critics than the paper's."""

import torch
from torch import nn

from trustlab.algorithms import SAC, Critics, Learned


class CrossQ(SAC):
    def make_critics(self):
        def critic():
            layers = self.mlp(self.spaces.features + len(self.spaces.low), 1)
            normed = (
                [nn.BatchNorm1d(x.in_features, momentum=0.01), x] if isinstance(x, nn.Linear) else [x]
                for x in layers
            )
            return nn.Sequential(*(layer for each in normed for layer in each))

        return Critics([critic(), critic()])

    def build(self):
        self.actor = self.network("actor", self.make_actor)
        self.critics = self.network("critics", self.make_critics)
        self.log_alpha = self.network("log_alpha", lambda: Learned(torch.zeros(())))
        self.critic_adam = self.adam((self.critics, self.settings.critic_lr), betas=(0.5, 0.999))
        self.actor_adam = self.adam(
            (self.actor, None), (self.log_alpha, self.settings.alpha_lr), betas=(0.5, 0.999)
        )

    def update(self, batch):
        with torch.no_grad():
            alpha = self.settings.initial_alpha * self.log_alpha().exp()
            actions, log_prob = self.sample(batch.successors)
        both = torch.cat([batch.observations, batch.successors]), torch.cat([batch.actions, actions])
        values, later = self.critics(*both).chunk(2, 1)
        wanted = batch.rewards + batch.discounts * (later.detach().amin(0) - alpha * log_prob)
        critic_loss = (values - wanted).square().mean()
        self.critic_adam.minimize(critic_loss)
        if self.updates % 3 == 0:
            actions, log_prob = self.sample(batch.observations)
            self.critics.eval()
            costs = alpha * log_prob - self.critics(batch.observations, actions).amin(0)
            self.critics.train()
            shortfall = log_prob.detach().mean() - len(self.spaces.low)
            self.actor_adam.minimize(costs.mean() - self.log_alpha() * shortfall)
        return {"critic_loss": critic_loss, "alpha": alpha}
