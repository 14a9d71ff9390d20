"""The settings of PPO. Other plugins add to them through subclasses, which may override the methods."""

import math
from collections.abc import Hashable
from itertools import pairwise
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, JsonValue

from trustlab.algorithms.schedules import Schedules, factors, is_number
from trustlab.algorithms.settings import Hidden, OnPolicySettings, without_reals
from trustlab.plugin import (
    CodePath,
    Count,
    EnvSettings,
    Formerly,
    NonNegative,
    Number,
    Positive,
    Probability,
    Spaces,
)
from trustlab.streams import stream

Decay = Annotated[Number, Field(ge=0, lt=1)]

_SHAPE = (
    "num_envs",
    "rollout",
    "epochs",
    "minibatch",
    "hidden",
    "activation",
    "convolutions",
    "shared_trunk",
    "recurrent",
    "recurrent_size",
    "sequence",
    "state_dependent_std",
    "normalize_observations",
    "normalize_rewards",
    "eval_every",
    "eval_episodes",
    "watches_minibatches",
    "scale_actions",
    "scale_pixels",
    "loss",
    "network",
)


class PPOSettings(OnPolicySettings):
    """Proximal policy optimisation. The defaults are the standard ones for MuJoCo.

    Example:
        >>> PPOSettings(lr=1e-3).numbers()["critic_lr"]
        0.001
    """

    kind: Literal["ppo"] = "ppo"

    lr: Positive = 3e-4
    """The learning rate for the actor, and for a shared trunk."""
    critic_lr: Positive | None = None
    """The learning rate for the critic. Left out, it is `lr`."""
    lr_decay: bool = True
    """Whether both learning rates fall linearly to zero over training, unless `schedule` has them."""
    gae_lambda: Probability = 0.95
    """The λ of generalised advantage estimation."""
    clip: Positive = 0.2
    """How far the probability ratio may move from 1 before the objective stops rewarding it."""
    value_weight: NonNegative = 0.5
    """The weight of the critic's mean squared error in the loss."""
    entropy_weight: NonNegative = 0.0
    """The weight of the entropy bonus."""
    max_grad_norm: Positive = 0.5
    """The longest gradient, over actor and critic together."""
    value_clip: Positive | None = None
    """How far a value may move in an update before the loss stops rewarding it. Left out, it has no limit."""
    target_kl: Positive | None = None
    """An update ends before the first minibatch whose approximate KL divergence is over 1.5 times this."""
    adam_betas: tuple[Decay, Decay] = (0.9, 0.999)
    """The decay of Adam's two moments."""
    adam_eps: Positive = 1e-5
    """Adam's ε."""
    schedule: Schedules = Schedules()
    """How numbers change in the course of training."""

    loss: CodePath | None = None
    """Your own loss, as `module:name`: a function of `batch`, `now` and `params`, for one run."""
    network: CodePath | None = None
    """Your own network, as `module:name`: it makes a torch module from `shape`, `outputs` and `params`."""
    params: dict[str, JsonValue] = Field(default={})
    """Settings for those two."""

    hidden: Hidden = (64, 64)
    """The widths of the hidden layers."""
    shared_trunk: bool = False
    """Whether actor and critic are one network, and so share all but their last layer."""
    recurrent: Literal["gru", "lstm"] | None = None
    """A memory of the episode so far, before the hidden layers. Actor and critic have one each."""
    recurrent_size: Annotated[Count, Field(le=1024)] = 64
    """Its width."""
    activation: Literal["tanh", "relu", "elu"] = "tanh"
    """The hidden layers' activation."""
    critic_gain: Annotated[Positive, Formerly(1.0)] = 0.01
    """The first size of the built-in critic's last layer. At 1 its first values drown small rewards."""
    state_dependent_std: bool = False
    """For continuous actions, whether the actor also puts out the log standard deviation."""
    initial_log_std: Annotated[Number, Field(ge=-10, le=2)] = 0.0
    """For continuous actions, the log standard deviation that training starts from."""
    scale_actions: Annotated[bool, Formerly(False)] = True
    """For continuous actions, whether the policy's -1 to 1 is stretched over the environment's bounds.

    The noise then starts half as wide, so that two deviations reach the bounds.
    """
    normalize_observations: Annotated[bool | None, Formerly(True)] = None  # type: ignore[assignment]
    """Whether observations are standardised by running statistics, and clipped at ±10. Left out, all but
    images are."""
    normalize_rewards: bool = True
    """Whether rewards are divided by the running deviation of the discounted return, and clipped at ±10."""

    actions = "any"
    reads_masks = True

    @property
    def first_log_std(self) -> float:
        return self.initial_log_std + math.log(0.5) if self.scale_actions else self.initial_log_std

    def fuses(self, spaces: Spaces) -> bool:
        """Says whether the fused kernel can do the update.

        Args:
            spaces: The task's spaces.
        """
        own = self.loss or self.network or self.optimizer or self.activation == "elu"
        return self.kind == "ppo" and not (
            own or self.shared_trunk or self.recurrent or self.convolutions_for(spaces)
        )

    def convolutions_for(self, spaces: Spaces) -> tuple[tuple[int, int, int], ...]:
        return () if self.network else super().convolutions_for(spaces)

    @property
    def watches_minibatches(self) -> bool:
        """Whether the trust loop is shown the actor after each minibatch step, not after each update."""
        needs = self.hook_requirements()
        return needs is not None and needs.minibatches

    def widths(self, name: str, spaces: Spaces) -> tuple[int, ...]:
        """Gives the widths of a built-in network's hidden layers and outputs.

        Args:
            name: `actor` or `critic`.
            spaces: The task's spaces.
        """
        outputs = sum(spaces.choices) + len(spaces.low) * (1 + self.state_dependent_std)
        return *self.hidden, outputs if name == "actor" else 1

    def first_layers(
        self, name: str, spaces: Spaces, seed: int, inputs: int
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Gives a built-in network's orthogonal first weights `[in, out]` and biases, layer by layer.

        Args:
            name: `actor` or `critic`. The actor ends small, so that no action starts favoured.
            spaces: The task's spaces.
            seed: The run's seed.
            inputs: The width of the first layer's input.
        """
        layers = []
        for depth, (rows, columns) in enumerate(pairwise((inputs, *self.widths(name, spaces)))):
            noise = stream(seed, f"{name} weights", depth).standard_normal(
                (max(rows, columns), min(rows, columns))
            )
            q, r = np.linalg.qr(noise)
            q *= np.sign(np.diag(r))
            gain = np.sqrt(2) if depth < len(self.hidden) else 0.01 if name == "actor" else self.critic_gain
            layers.append(((gain * (q if rows >= columns else q.T)).astype("f"), np.zeros(columns, "f")))
        if name == "actor":
            layers[-1][1][sum(spaces.choices) + len(spaces.low) :] = self.first_log_std
        return layers

    def numbers(self) -> dict[str, float]:
        own = {name: getattr(self, name) for name in Schedules.model_fields if name != "params"}
        own |= {f"params.{key}": value for key, value in self.params.items() if is_number(value)}
        own["critic_lr"] = self.critic_lr or self.lr
        return {name: math.inf if value is None else value for name, value in own.items()}

    def schedules(self) -> dict[str, Any]:
        given = self.schedule.given()
        return {"critic_lr": given["lr"]} | given if "lr" in given else given

    def shape(self) -> Hashable:
        params = [(key, is_number(value) or repr(value)) for key, value in sorted(self.params.items())]
        return *(getattr(self, name) for name in _SHAPE), *params, without_reals(self.optimizer)

    def imports(self) -> list[str]:
        return [path for path in (self.loss, self.network) if path] + super().imports()

    def check(self, env: EnvSettings) -> None:
        super().check(env)
        if self.params and self.kind == "ppo" and not (self.loss or self.network):
            raise ValueError(
                "agent.params is for your own agent.loss or agent.network; name one, or leave it out"
            )
        self._check_unused()
        self._check_schedules()

    def _check_unused(self) -> None:
        own = "is for the built-in network; give yours agent.params instead"
        unused = ["hidden", "activation", "recurrent"]
        unused += ["initial_log_std"] * self.state_dependent_std
        unused += ["critic_gain"] * (self.critic_gain != 1)  # Presets and stored sweeps may have a 1.
        unused += ["convolutions"] * bool(self.convolutions)
        reasons = dict.fromkeys(unused, own) if self.network else {}
        if not self.recurrent:
            reasons["recurrent_size"] = "is for agent.recurrent; set that too, or leave it out"
        if (
            self.shared_trunk
            and self.network
            and (self.critic_lr not in (None, self.lr) or self.schedule.critic_lr)
        ):
            raise ValueError(
                "your network is then actor and critic, and learns at agent.lr: set agent.critic_lr to null"
            )
        for key in ("betas", "eps"):
            if key in self.optimizer or self.optimizer.get("name", "Adam") not in ("Adam", "AdamW"):
                reasons[f"adam_{key}"] = "is replaced by agent.optimizer; give its arguments there"
        if "adam_eps" in reasons and self.schedule.adam_eps:
            raise ValueError(f"agent.schedule.adam_eps {reasons['adam_eps']}")
        for name, reason in reasons.items():
            if getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"agent.{name} {reason}")

    def _check_schedules(self) -> None:
        numbers = self.numbers()
        for name, schedule in self.schedule.given().items():
            if not math.isfinite(numbers.get(name, math.inf)):
                raise ValueError(f"agent.schedule.{name} multiplies agent.{name}; set that to a number")
            if name in ("gamma", "gae_lambda") and numbers[name] * max(factors(schedule)) > 1:
                raise ValueError(f"agent.schedule.{name} would take agent.{name} past 1; lower its factors")
            if name == "adam_eps" and min(factors(schedule)) == 0:
                raise ValueError("agent.schedule.adam_eps would take agent.adam_eps to 0; raise its factors")
        if self.schedule.params and self.kind == "ppo" and not self.loss:
            raise ValueError(
                "agent.schedule.params reaches only your own agent.loss: a network is built once"
            )
