"""The settings of PPO. Other plugins add to them through subclasses, which may override the methods."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from trustlab.packed.review import Actors, Reviewer
from trustlab.plugin import (
    AgentSettings,
    Count,
    EnvSettings,
    NonNegative,
    Number,
    Positive,
    Probability,
    Run,
    State,
)

if TYPE_CHECKING:
    from gymnasium import Space

Width = Annotated[Count, Field(le=4096)]

_MOST_SAMPLES, _MOST_VISITS = 2**21, 2**26
_SHAPE = (
    "num_envs",
    "rollout",
    "epochs",
    "minibatch",
    "hidden",
    "activation",
    "state_dependent_std",
    "normalize_observations",
    "normalize_rewards",
    "eval_every",
    "eval_episodes",
    "watches_minibatches",
)


class PPOSettings(AgentSettings):
    """Proximal policy optimisation. The defaults are the standard ones for MuJoCo."""

    kind: Literal["ppo"] = "ppo"

    lr: Positive = 3e-4
    """Adam's learning rate for the actor."""
    critic_lr: Positive | None = None
    """Adam's learning rate for the critic. Left out, it is `lr`."""
    lr_decay: bool = True
    """Whether both learning rates fall linearly to zero over training."""
    num_envs: Annotated[Count, Field(le=4096)] = 1
    """Copies of the environment that a run steps together."""
    rollout: Annotated[Count, Field(le=1_000_000)] = 2048
    """Steps of each copy between updates. An update learns from `num_envs` x `rollout` samples."""
    epochs: Annotated[Count, Field(le=1000)] = 10
    """Passes over those samples in an update."""
    minibatch: Count = 64
    """Samples in a gradient step. The last minibatch of a pass may be shorter."""
    gamma: Probability = 0.99
    """The discount."""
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

    hidden: Annotated[tuple[Width, ...], Field(min_length=1, max_length=8)] = (64, 64)
    """The widths of the hidden layers. Actor and critic share none."""
    activation: Literal["tanh", "relu", "elu"] = "tanh"
    """The hidden layers' activation. The fused update serves `tanh`, and torch the others."""
    state_dependent_std: bool = False
    """For continuous actions, whether the actor also puts out the log standard deviation."""
    initial_log_std: Annotated[Number, Field(ge=-10, le=2)] = 0.0
    """For continuous actions, the log standard deviation that training starts from."""
    normalize_observations: bool = True
    """Whether observations are standardised by running statistics, and clipped at ±10."""
    normalize_rewards: bool = True
    """Whether rewards are divided by the running deviation of the discounted return, and clipped at ±10."""

    eval_every: Count = 10_000
    """On Gymnasium tasks, steps between clean, deterministic evaluations. One more ends training."""
    eval_episodes: Count = 1
    """Episodes in each of those evaluations. Their steps cost about as much as training steps."""

    @property
    def largest_pack(self) -> int:  # type: ignore[override]
        """Past 64 runs the time a run takes stops falling. Long rollouts get fewer, to bound memory."""
        return max(1, min(64, 65_536 // self.batch))

    @property
    def batch(self) -> int:
        """Environment steps in an update."""
        return self.num_envs * self.rollout

    @property
    def watches_minibatches(self) -> bool:
        """Whether the reviewer is shown the actor after each minibatch step, not after each update."""
        return False

    def reviewer(self, run: Run, observations: "Space", actions: "Space", actors: Actors) -> Reviewer | None:
        """What judges each rollout of `run`, in these spaces, before PPO learns from it."""
        return None

    def reviewer_metrics(self, state: State) -> dict[str, float]:
        """What the reviewer with this `state` has measured."""
        return {}

    def reviewer_curves(self) -> dict[str, str]:
        """Those of its curves that a report draws, with their axis labels."""
        return {}

    def shape(self) -> Hashable:
        return tuple(getattr(self, name) for name in _SHAPE)

    def check(self, env: EnvSettings) -> None:
        env.check_has_actions()
        if self.batch > _MOST_SAMPLES or self.batch * self.epochs > _MOST_VISITS:
            raise ValueError(
                f"an update may have {_MOST_SAMPLES:,} samples, and {_MOST_VISITS:,} over all its epochs; "
                "lower agent.num_envs, agent.rollout or agent.epochs"
            )
        if self.minibatch > self.batch:
            raise ValueError(
                f"agent.minibatch is {self.minibatch}, but an update has only {self.batch} samples; "
                "lower it, or raise agent.rollout or agent.num_envs"
            )
