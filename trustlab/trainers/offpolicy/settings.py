"""The settings of the algorithms that learn from replay."""

from collections.abc import Hashable
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal

from pydantic import ConfigDict, Field, JsonValue, field_validator

from trustlab.packed.review import ReviewedSettings
from trustlab.plugin import (
    CodePath,
    Count,
    EnvSettings,
    Formerly,
    NonNegative,
    Number,
    Positive,
    Probability,
    Whole,
)

Hidden = Annotated[tuple[Annotated[Count, Field(le=4096)], ...], Field(min_length=1, max_length=8)]
Minibatch = Annotated[Count, Field(le=65_536)]
Buffer = Annotated[Count, Field(le=2**30)]
Interval = Annotated[Count, Field(le=100_000)]
Share = Annotated[Positive, Field(le=1)]


def _without_reals(value: Any) -> Any:
    """Real numbers may differ within a pack. Whole ones are sizes and schedules, and may not."""
    if isinstance(value, dict):
        return tuple((key, _without_reals(each)) for key, each in sorted(value.items()))
    return float if isinstance(value, float) else repr(value)


def _largest_pack(hidden: Any) -> int:
    """Python costs a pack the same at any size, which matters the less the wider its networks are."""
    return max(8, min(128, 2**21 // max(1, sum(a * b for a, b in pairwise(hidden)))))


class OffPolicySettings(ReviewedSettings):
    """What every algorithm that learns from replay has."""

    kind: str = "algorithm"

    hidden: Hidden = (256, 256)
    """The widths of each network's hidden layers."""
    activation: Literal["relu", "tanh", "elu"] = "relu"
    """The hidden layers' activation."""
    lr: Positive = 3e-4
    """Adam's learning rate."""
    lr_decay: bool = False
    """Whether all learning rates fall linearly to zero over training."""
    max_grad_norm: Positive | None = None
    """The longest gradient in a step of an optimiser. Left out, none is clipped."""
    gamma: Probability = 0.99
    """The discount."""
    n_step: Annotated[Count, Field(le=100)] = 1
    """The rewards that a target sums before it takes a value."""
    minibatch: Minibatch = 256
    """Transitions in an update."""
    buffer: Buffer = 1_000_000
    """The latest transitions that are kept."""
    warmup: Annotated[Whole, Field(ge=0)] = 1000
    """Steps of uniformly random actions before the first update."""
    num_envs: Annotated[Count, Field(le=4096)] = 1
    """Copies of the environment that a run steps together."""
    update_every: Interval = 1
    """Steps of each copy between updates."""
    updates: Annotated[Count, Field(le=100_000)] = 1
    """How many updates are made each time."""
    scale_actions: bool = True
    """Whether continuous actions from -1 to 1 are stretched over the environment's bounds."""
    scale_pixels: Annotated[bool, Formerly(False)] = True
    """Whether observations that are bytes, from 0 to 255, reach the networks as 0 to 1."""
    keep_buffer: bool = False
    """Whether a finished run's replay stays in its folder."""
    eval_every: Annotated[Count | None, Formerly(10_000)] = None
    """Steps between the clean, deterministic evaluations of the curve `return`. Left out, the gap starts at
    200 and doubles as the steps do. One more ends training."""
    eval_episodes: Count = 1
    """Episodes in each of those evaluations."""
    params: dict[str, JsonValue] = Field(default={})
    """Settings for an algorithm of your own, which reads them as `self.settings.params`."""

    actions: ClassVar[Literal["continuous", "discrete"]] = "continuous"
    """Which it can take: numbers in a box, or one choice."""
    reads_masks: ClassVar[bool] = False
    """Whether it can be given observations that end in an action mask."""
    normalize_observations: ClassVar[bool] = False

    @property
    def largest_pack(self) -> int:  # type: ignore[override]
        return _largest_pack(self.hidden)

    @property
    def batch(self) -> int:
        """Environment steps between updates."""
        return self.num_envs * self.update_every

    def shape(self) -> Hashable:
        return _without_reals(self.model_dump())

    def check(self, env: EnvSettings) -> None:
        env.check_has_actions()
        if self.buffer < self.num_envs * self.n_step:
            raise ValueError("agent.buffer is too small: it must hold agent.n_step steps of every copy")
        if self.params and self.kind != "algorithm":
            raise ValueError("only an algorithm of your own reads agent.params: name one in agent.algorithm")


class SACSettings(OffPolicySettings):
    """Soft actor-critic."""

    kind: Literal["sac"] = "sac"

    critic_lr: Positive | None = None
    """The critics' learning rate. Left out, it is `lr`."""
    alpha_lr: NonNegative | None = None
    """The temperature's learning rate. Left out, it is `lr`; 0 holds the temperature fixed."""
    initial_alpha: NonNegative = 1.0
    """The temperature, which weighs entropy against reward, at the start."""
    target_entropy: Number | None = None
    """What the temperature steers the entropy to. Left out, it is minus the dimensions of an action."""
    tau: Share = 0.005
    """The share of the way that targets move to the critics, an update."""

    @field_validator("target_entropy", mode="before")
    @classmethod
    def _automatic(cls, given: Any) -> Any:
        return None if given == "auto" else given


class TD3Settings(OffPolicySettings):
    """Twin delayed deep deterministic policy gradient."""

    kind: Literal["td3"] = "td3"

    critic_lr: Positive | None = None
    """The critics' learning rate. Left out, it is `lr`."""
    tau: Share = 0.005
    """The share of the way that targets move, at each update of the actor."""
    action_noise: NonNegative = 0.1
    """The standard deviation of exploration, on actions from -1 to 1."""
    target_noise: NonNegative = 0.2
    """The standard deviation of the noise that smooths the target's action."""
    target_noise_clip: NonNegative = 0.5
    """The limit of that noise."""
    policy_delay: Count = 2
    """Updates of the critics for each of the actor."""


class DQNSettings(OffPolicySettings):
    """A deep Q-network. The defaults suit classic control."""

    kind: Literal["dqn"] = "dqn"

    hidden: Hidden = (120, 84)
    """The widths of the hidden layers."""
    lr: Annotated[Positive, Formerly(2.5e-4)] = 4e-3
    """Adam's learning rate."""
    lr_decay: Annotated[bool, Formerly(False)] = True
    """Whether it falls linearly to zero over training."""
    n_step: Annotated[Count, Field(le=100), Formerly(1)] = 3
    """The rewards that a target sums before it takes a value."""
    max_grad_norm: Positive | None = 10.0
    """The longest gradient, or null for any."""
    minibatch: Annotated[Minibatch, Formerly(128)] = 64
    """Transitions in an update."""
    buffer: Buffer = 100_000
    """The latest transitions that are kept."""
    update_every: Annotated[Interval, Formerly(10)] = 2
    """Steps of each copy between updates."""
    target_every: Annotated[Count, Formerly(500)] = 128
    """Steps between moves of the target network."""
    tau: Share = 1.0
    """The share of the way that it then moves."""
    initial_epsilon: Probability = 1.0
    """The chance of a random action at the start."""
    final_epsilon: Probability = 0.05
    """What that chance falls to, linearly."""
    exploration_fraction: Annotated[Share, Formerly(0.5)] = 0.2
    """The fraction of training that the fall takes."""
    td_loss: Annotated[Literal["squared", "huber"], Formerly("huber")] = "squared"
    """The loss of an error. Huber's follows the median of the targets, so it overlooks rare ends."""
    double_q: Annotated[bool, Formerly(False)] = True
    """Whether the trained network chooses the action that the target network values."""

    actions = "discrete"
    reads_masks = True


class OwnSettings(ReviewedSettings):
    """An algorithm of your own that learns from replay. Further keys are those of its `Settings`."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue] = Field(init=False)

    kind: Literal["algorithm"] = "algorithm"

    algorithm: CodePath
    """A subclass of `trustlab.algorithms.OffPolicy`, as `module:Class`."""

    @property
    def keywords(self) -> dict[str, Any]:
        return dict(self.__pydantic_extra__)

    @property
    def largest_pack(self) -> int:  # type: ignore[override]
        hidden = self.keywords.get("hidden")
        return _largest_pack(hidden) if isinstance(hidden, list) and {*map(type, hidden)} == {int} else 32

    def shape(self) -> Hashable:
        return _without_reals(self.model_dump())

    def imports(self) -> list[str]:
        return [self.algorithm]

    def check(self, env: EnvSettings) -> None:
        env.check_has_actions()
