"""PPO (Schulman, Wolski, Dhariwal, Radford and Klimov, "Proximal Policy Optimization Algorithms"), with
generalised advantage estimation (Schulman, Moritz, Levine, Jordan and Abbeel)."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from trustlab.algorithms import ppo_custom
from trustlab.algorithms.base import OnPolicy, Rollout
from trustlab.algorithms.components import Learned, discounted_sums
from trustlab.algorithms.layers import Heads, Recurrent, through
from trustlab.algorithms.ppo_settings import PPOSettings

RULED_OUT = -1e30
"""The logit of an option that a mask forbids."""
SAMPLES_AT_ONCE = 256
_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class PPO(OnPolicy):
    """The preset `ppo`. An action is some choices and then some numbers, all independent.

    Example:
        >>> from torch import zeros
        >>> from trustlab.plugin import Spaces
        >>> PPO(PPO.Settings(), Spaces.plain(4, choices=[2])).greedy(zeros(5, 4)).shape
        torch.Size([5])
    """

    Settings = PPOSettings
    reads_weights = True

    def make_network(self, name: str) -> nn.Module:
        """Makes the actor, which gives each option's logit, then the means, then perhaps the log deviations.

        Args:
            name: `actor`, or `critic` for the network that gives the value. With a shared trunk there is no
                critic, and the actor's last output is the value.
        """
        settings, spaces = self.settings, self.spaces
        if settings.network:
            return ppo_custom.network(settings, spaces.shape, self._outputs(name))
        first = self.convolutions()
        features = first.outputs if first else spaces.features
        inputs = settings.recurrent_size if settings.recurrent else features
        module = self.mlp(inputs, settings.widths(name, spaces)[-1])
        linear, layers = [*module][::2], settings.first_layers(name, spaces, self._seed, inputs)
        if settings.shared_trunk:
            module[-1] = Heads([module[-1], value := nn.Linear(settings.hidden[-1], 1)])
            linear.append(value)
            layers.append(settings.first_layers("critic", spaces, self._seed, inputs)[-1])
        for layer, (weights, bias) in zip(linear, layers, strict=True):
            layer.load_state_dict({"weight": torch.tensor(weights.T), "bias": torch.tensor(bias)})
        if settings.recurrent:
            return Recurrent(settings.recurrent, features, inputs, before=first, after=module)
        return nn.Sequential(first, *module) if first else module

    def _outputs(self, name: str) -> int:
        return self.settings.widths(name, self.spaces)[-1] + self.settings.shared_trunk

    def build(self) -> None:
        settings = self.settings
        names = ["actor"] if settings.shared_trunk else ["actor", "critic"]
        self.bodies = [self.network(name, partial(self.make_network, name)) for name in names]
        self.memory_size = sum(getattr(each.module, "memory_size", 0) for each in self.bodies)
        count = 0 if settings.state_dependent_std else len(self.spaces.low)
        self.log_std = self.network("log_std", lambda: Learned(torch.full([count], settings.first_log_std)))
        heads = [each[1] for each in self.bodies[0].modules() if isinstance(each, Heads)]
        # A shared network of the user's has no part that is the critic's alone.
        critic = [*self.bodies[1:], *heads, nn.Identity()][0]
        rates = (self.bodies[0], None), (critic, None), (self.log_std, None)
        steady = "adam_eps" not in settings.schedules()  # The fused step takes ε as a constant.
        self.optimizer = self.adam(*rates, betas=settings.adam_betas, eps=settings.adam_eps, fused=steady)
        self.stopped = torch.tensor(False)
        """Whether `target_kl` has ended the updates on the present rollout."""

    def watched(self) -> list[nn.Module]:
        return [self.bodies[0].module, self.log_std.module]

    def forward(
        self, observations: Tensor, memory: Any = None, ended: Any = None
    ) -> tuple[Tensor, Tensor, Any]:
        """Evaluates the actor and the critic.

        Args:
            observations: `[n, features]`, or with `ended` sequences as in `unroll`.
            memory: `[n, memory_size]`, if there is one.
            ended: `[steps, n]`. The results then have all steps in their first axis.

        Returns:
            The policy `[n, logits, then means, then log deviations]`, the values `[n]` and the next memory.
        """
        features, legal = self.spaces.split(observations)
        inputs = features.unflatten(-1, self.spaces.shape) if self.settings.network else features
        (outputs, *critic), memory = through([each.module for each in self.bodies], inputs, memory, ended)
        if self.settings.network:
            outputs, *critic = ppo_custom.check_outputs(
                self, [outputs, *critic], features.flatten(0, -2).shape[0]
            )
        outputs, values = (outputs, critic[0][:, 0]) if critic else (outputs[:, :-1], outputs[:, -1])
        if legal is not None:
            illegal = nn.functional.pad(~legal.flatten(0, -2), (0, outputs.shape[1] - legal.shape[-1]))
            outputs = outputs.masked_fill(illegal, RULED_OUT)
        if len(log_std := self.log_std()):
            outputs = torch.cat([outputs, log_std.expand(outputs.shape[0], -1)], 1)
        return outputs, values, memory

    def _parts(self, policy: Tensor) -> list[Tensor]:
        """Each choice's logits, then the means and the log deviations if there are any."""
        sizes = [*self.spaces.choices, *[len(self.spaces.low)] * 2 * bool(len(self.spaces.low))]
        return list(policy.split(sizes, 1)) if sizes[1:] else [policy]

    def distribution(self, observations: Tensor, memory: Any = None) -> tuple[Tensor, Tensor | None]:
        parts = self._parts(self.forward(observations, memory)[0])
        return (parts[0], None) if self.spaces.choices else (parts[0], parts[1])

    def greedy(self, observations: Tensor, memory: Tensor | None = None) -> Any:
        return self._choose(observations, memory, noisy=False)

    def act(self, observations: Tensor, memory: Tensor | None = None) -> Any:
        return self._choose(observations, memory, noisy=True)

    def _choose(self, observations: Tensor, memory: Tensor | None, noisy: bool) -> Any:
        policy, _, memory = self.forward(observations, memory)
        parts, columns = self._parts(policy), []
        for logits in parts[: len(self.spaces.choices)]:
            if noisy:  # With Gumbel noise, the largest is a draw from the softmax.
                logits = logits - torch.rand_like(logits).clamp(min=1e-20).log().neg().log()
            columns.append(logits.argmax(1, keepdim=True))
        if len(self.spaces.low):
            mean, log_std = parts[-2:]
            columns.append(mean + log_std.exp() * torch.randn_like(mean) if noisy else mean)
        actions = columns[0][:, 0] if self.spaces.discrete else torch.cat(columns, 1)
        return actions if memory is None else (actions, memory)

    def log_prob_and_entropy(self, policy: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Gives the actions' log probabilities and the policy's entropies, each `[n]`.

        Args:
            policy: As `forward` gives it.
            actions: `[n]` choices, or `[n, choices and then numbers]`.
        """
        parts, choices, columns = (
            self._parts(policy),
            len(self.spaces.choices),
            actions.view(len(actions), -1),
        )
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
        def judged(observations: Tensor, memories: Tensor | None, steps: slice) -> list[Tensor]:
            given = (
                x[steps].flatten(0, 1).split(SAMPLES_AT_ONCE)
                for x in (observations, memories)
                if x is not None
            )
            policies, values, _ = zip(*map(self.forward, *given), strict=True)
            return [torch.cat(each).unflatten(0, (-1, shape[1])) for each in (policies, values)]

        settings, shape = self.settings, rollout.rewards.shape
        policy, values = judged(rollout.observations, rollout.memories, slice(None))
        if rollout.truncated.any():  # The next observation then belongs to a new episode.
            later = judged(rollout.successors, rollout.successor_memories, slice(None))[1]
        else:
            last = judged(rollout.successors, rollout.successor_memories, slice(-1, None))[1]
            later = torch.cat([values[1:], last])
        errors = rollout.rewards + settings.gamma * later.masked_fill(rollout.terminated, 0) - values
        ended = rollout.terminated | rollout.truncated
        advantages = discounted_sums(errors, settings.gamma * settings.gae_lambda * ~ended)
        log_prob = self.log_prob_and_entropy(policy.flatten(0, 1), rollout.actions.flatten(0, 1))[0]
        self.stopped.fill_(False)
        more = ppo_custom.distribution(self, policy) if settings.loss else {}
        more |= {} if rollout.memories is None else {"memories": rollout.memories, "ended": ended}
        return more | {
            "observations": rollout.observations,
            "actions": rollout.actions,
            "log_prob": log_prob.view(shape),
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
        if self.memory_size:
            policy, values, _ = self.forward(batch.observations, batch.memories[0], batch.ended)
            batch = batch._make(x.flatten(0, 1) for x in batch)
        else:
            policy, values, _ = self.forward(batch.observations)
        loss, logged = self.loss(batch, policy, values)
        if settings.target_kl is not None and logged["approx_kl"] > 1.5 * settings.target_kl:
            self.stopped.fill_(True)
            return logged
        rates = settings.lr, settings.critic_lr, settings.lr
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate.item()
            if "adam_eps" in settings.schedules():
                group["eps"] = settings.adam_eps.item()
        self.descend(loss)
        return logged

    def loss(self, batch: Any, policy: Tensor, values: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Gives the loss of a minibatch, and the numbers to log.

        Args:
            batch: Samples of what `prepare` gave.
            policy: What `forward` now gives for them.
            values: `[n]`, also from `forward`.
        """
        settings, advantages = self.settings, batch.advantages
        if len(advantages) > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        log_prob, entropy = self.log_prob_and_entropy(policy, batch.actions)
        log_ratio, error = log_prob - batch.log_prob, values - batch.returns
        ratio = log_ratio.exp()
        logged = {"entropy": entropy.mean(), "approx_kl": (ratio - 1 - log_ratio).mean()}
        if settings.loss:
            now = ppo_custom.CurrentOutputs(
                log_prob, entropy, values, **ppo_custom.distribution(self, policy)
            )
            named = ppo_custom.loss(self, batch._replace(advantages=advantages), now)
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
        bonus = settings.entropy_weight * logged["entropy"]
        return policy_loss + settings.value_weight * value_loss - bonus, logged

    def descend(self, loss: Tensor) -> None:
        """Takes one step of the optimiser.

        Args:
            loss: What to minimise.
        """
        self.optimizer.minimize(loss)
