"""PPO (Schulman, Wolski, Dhariwal, Radford and Klimov, "Proximal Policy Optimization Algorithms"), with
generalised advantage estimation (Schulman, Moritz, Levine, Jordan and Abbeel)."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from trustlab.algorithms import own
from trustlab.algorithms.base import OnPolicy, Rollout
from trustlab.algorithms.parts import Learned, discounted_sums
from trustlab.algorithms.ppo_settings import PPOSettings

RULED_OUT = -1e30
"""The logit of an option that a mask forbids."""
SAMPLES_AT_ONCE = 256
_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class PPO(OnPolicy):
    """An action is some choices and then some numbers, all independent."""

    Settings = PPOSettings
    reads_weights = True

    def make_network(self, name: str) -> nn.Module:
        """The actor gives each option's logit, then the means, then perhaps the log deviations."""
        widths = self.settings.widths(name, self.spaces)
        if self.settings.network:
            return own.network(self.settings, self.spaces.shape, widths[-1])
        module = self.mlp(widths[0], widths[-1])
        first = self.settings.first_layers(name, self.spaces, self._seed)
        for layer, (weights, bias) in zip(list(module)[::2], first, strict=True):
            layer.load_state_dict({"weight": torch.tensor(weights.T), "bias": torch.tensor(bias)})
        return module

    def build(self) -> None:
        settings = self.settings
        self.actor = self.network("actor", lambda: self.make_network("actor"))
        self.critic = self.network("critic", lambda: self.make_network("critic"))
        count = 0 if settings.state_dependent_std else len(self.spaces.low)
        self.log_std = self.network("log_std", lambda: Learned(torch.full([count], settings.first_log_std)))
        rates = (self.actor, None), (self.critic, None), (self.log_std, None)
        steady = "adam_eps" not in settings.schedules()  # The fused step takes ε as a constant.
        self.optimizer = self.adam(*rates, betas=settings.adam_betas, eps=settings.adam_eps, fused=steady)
        self.stopped = torch.tensor(False)
        """Whether `target_kl` has ended the updates on the present rollout."""

    def watched(self) -> list[nn.Module]:
        return [self.actor.module, self.log_std.module]

    def policy(self, observations: Tensor) -> Tensor:
        """`[n, logits, then means, then log deviations]`."""
        features, legal = self.spaces.split(observations)
        outputs = own.outputs(self, "actor", features)
        if legal is not None:
            illegal = nn.functional.pad(~legal, (0, outputs.shape[1] - legal.shape[1]))
            outputs = outputs.masked_fill(illegal, RULED_OUT)
        log_std = self.log_std()
        return torch.cat([outputs, log_std.expand(outputs.shape[0], -1)], 1) if len(log_std) else outputs

    def values(self, observations: Tensor) -> Tensor:
        return own.outputs(self, "critic", self.spaces.split(observations)[0]).squeeze(1)

    def parts(self, policy: Tensor) -> list[Tensor]:
        """Each choice's logits, then the means and the log deviations if there are any."""
        sizes = [*self.spaces.choices, *[len(self.spaces.low)] * 2 * bool(len(self.spaces.low))]
        return list(policy.split(sizes, 1)) if sizes[1:] else [policy]

    def distribution(self, observations: Tensor) -> tuple[Tensor, Tensor | None]:
        parts = self.parts(self.policy(observations))
        return (parts[0], None) if self.spaces.choices else (parts[0], parts[1])

    def greedy(self, observations: Tensor) -> Tensor:
        return self.choose(observations, noisy=False)

    def act(self, observations: Tensor) -> Tensor:
        return self.choose(observations, noisy=True)

    def choose(self, observations: Tensor, noisy: bool) -> Tensor:
        parts, columns = self.parts(self.policy(observations)), []
        for logits in parts[: len(self.spaces.choices)]:
            if noisy:  # With Gumbel noise, the largest is a draw from the softmax.
                logits = logits - torch.rand_like(logits).clamp(min=1e-20).log().neg().log()
            columns.append(logits.argmax(1, keepdim=True))
        if len(self.spaces.low):
            mean, log_std = parts[-2:]
            columns.append(mean + log_std.exp() * torch.randn_like(mean) if noisy else mean)
        return columns[0][:, 0] if self.spaces.discrete else torch.cat(columns, 1)

    def log_prob_and_entropy(self, policy: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        parts, choices, columns = self.parts(policy), len(self.spaces.choices), actions.view(len(actions), -1)
        log_probs, entropies = [], []
        for at, logits in enumerate(parts[:choices]):
            each = logits.log_softmax(1)
            log_probs.append(each.gather(1, columns[:, at : at + 1].long()).squeeze(1))
            entropies.append(-(each.exp() * each).sum(1))
        if parts[choices:]:
            mean, log_std = parts[choices:]
            z = (columns[:, choices:] - mean) / log_std.exp()
            log_probs.append((-0.5 * z * z - log_std - _HALF_LOG_TWO_PI).sum(1))
            entropies.append((log_std + (0.5 + _HALF_LOG_TWO_PI)).sum(1))
        return sum(log_probs[1:], log_probs[0]), sum(entropies[1:], entropies[0])

    def prepare(self, rollout: Rollout) -> dict[str, Tensor]:
        def of_each(function: Any, observations: Tensor) -> Tensor:
            return torch.cat([function(part) for part in observations.flatten(0, 1).split(SAMPLES_AT_ONCE)])

        settings, shape = self.settings, rollout.rewards.shape
        values = of_each(self.values, rollout.observations).view(shape)
        if rollout.truncated.any():  # The next observation then belongs to a new episode.
            later = of_each(self.values, rollout.successors).view(shape)
        else:
            later = torch.cat([values[1:], self.values(rollout.successors[-1])[None]])
        errors = rollout.rewards + settings.gamma * later.masked_fill(rollout.terminated, 0) - values
        goes_on = ~(rollout.terminated | rollout.truncated)
        advantages = discounted_sums(errors, settings.gamma * settings.gae_lambda * goes_on)
        policy = of_each(self.policy, rollout.observations)
        self.stopped.fill_(False)
        return {
            "observations": rollout.observations,
            "actions": rollout.actions,
            "log_prob": self.log_prob_and_entropy(policy, rollout.actions.flatten(0, 1))[0].view(shape),
            "values": values,
            "advantages": advantages,
            "returns": advantages + values,
            "weights": rollout.policy_weights,
            "value_weights": rollout.value_weights,
        }

    def update(self, batch: Any) -> dict[str, Tensor] | None:
        settings = self.settings
        if settings.target_kl is not None and self.stopped:
            return None
        loss, logged = self.loss(batch, self.policy(batch.observations), self.values(batch.observations))
        if settings.target_kl is not None and logged["approx_kl"] > 1.5 * settings.target_kl:
            self.stopped.fill_(True)
            return logged
        rates = settings.lr, settings.critic_lr, settings.lr
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate.item()
            group["eps"] = group["eps"] if group["fused"] else settings.adam_eps.item()
        self.descend(loss)
        return logged

    def loss(self, batch: Any, policy: Tensor, values: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """With the numbers to log."""
        settings, advantages = self.settings, batch.advantages
        if len(advantages) > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        log_prob, entropy = self.log_prob_and_entropy(policy, batch.actions)
        log_ratio, error = log_prob - batch.log_prob, values - batch.returns
        ratio = log_ratio.exp()
        logged = {"entropy": entropy.mean(), "approx_kl": (ratio - 1 - log_ratio).mean()}
        if settings.loss:
            named = own.loss(self, batch._replace(advantages=advantages), own.Now(log_prob, entropy, values))
            return named["loss"], logged | {"value_loss": 0.5 * error.square().mean()} | named

        clipped = ratio.clamp(1 - settings.clip, 1 + settings.clip)
        policy_loss = -(batch.weights * torch.minimum(ratio * advantages, clipped * advantages)).mean()
        if (limit := settings.value_clip) is not None:
            move = values.detach() - batch.values
            kept = batch.values + move.clamp(-limit, limit) - batch.returns
            error = torch.where((move.abs() > limit) & (kept.abs() > error.abs()), kept, error)
        value_loss = 0.5 * (batch.value_weights * error.square()).mean()
        logged |= {"policy_loss": policy_loss, "value_loss": value_loss}
        logged["clip_fraction"] = ((ratio - 1).abs() > settings.clip).float().mean()
        return policy_loss + settings.value_weight * value_loss - settings.entropy_weight * logged[
            "entropy"
        ], logged

    def descend(self, loss: Tensor) -> None:
        self.optimizer.minimize(loss)
