"""What every algorithm can be given, and the settings of those that learn from replay."""

from collections.abc import Hashable
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, ConfigDict, Field, JsonValue, field_validator

from trustlab.algorithms.hooks import HookSettings
from trustlab.errors import InputError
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
    Whole,
)

Hidden = Annotated[tuple[Annotated[Count, Field(le=4096)], ...], Field(min_length=1, max_length=8)]
Minibatch = Annotated[Count, Field(le=65_536)]
Buffer = Annotated[Count, Field(le=2**30)]
Interval = Annotated[Count, Field(le=100_000)]
Share = Annotated[Positive, Field(le=1)]
Side = Annotated[Count, Field(le=64)]
Convolution = tuple[Annotated[Count, Field(le=1024)], Side, Side]
Convolutions = Annotated[tuple[Convolution, ...], Field(max_length=8)]

FOR_SMALL_IMAGES, FOR_LARGE_IMAGES = ((16, 3, 1),), ((32, 8, 4), (64, 4, 2), (64, 3, 1))
"""MinAtar's convolutions (Young and Tian), and DQN's, which need 36 pixels a side."""
LONGEST_SEQUENCE, SHORTEST_SEQUENCE = 32, 8
"""Unless a spec gives its length."""
LARGEST_PACK = 32
"""By then the runs share nearly all the Python around their graphs."""
_MOST_SAMPLES, _MOST_VISITS = 2**21, 2**26


def without_reals(value: Any) -> Any:
    """Real numbers may differ within a pack. Whole ones are sizes and schedules, and may not."""
    if isinstance(value, dict):
        return tuple((key, without_reals(each)) for key, each in sorted(value.items()))
    return float if isinstance(value, float) else repr(value)


def _optimizer(given: Any) -> Any:
    given = {"name": given} if isinstance(given, str) else given
    if isinstance(given, dict) and "lr" in given:
        raise ValueError('its learning rate is "agent.lr"; give it there')
    if isinstance(given, dict) and not isinstance(given.get("name", ""), str):
        raise ValueError('its "name" is that of a class of torch.optim, such as AdamW, or module:Class')
    return given


def optimizer_code(optimizer: Any) -> list[str]:
    """The user's class, if it is one."""
    name = str(optimizer.get("name") if isinstance(optimizer, dict) else optimizer)
    return [name] * (":" in name)


class AlgorithmSettings(HookSettings):
    """What every algorithm has."""

    kind: str = "algorithm"

    hidden: Hidden = (256, 256)
    """The widths of each network's hidden layers."""
    activation: Literal["relu", "tanh", "elu"] = "relu"
    """The hidden layers' activation."""
    convolutions: Annotated[Convolutions | None, Formerly(())] = None
    """For images, the layers before the hidden ones, each `[channels, side, stride]`. Left out, they are
    `[[16, 3, 1]]`, or from 36 pixels a side `[[32, 8, 4], [64, 4, 2], [64, 3, 1]]`."""
    optimizer: Annotated[dict[str, JsonValue], BeforeValidator(_optimizer)] = Field(default={})
    """The `name` of a class of `torch.optim`, or `module:Class`, and its arguments. Left out, it is Adam."""
    lr: Positive = 3e-4
    """The learning rate."""
    lr_decay: bool = False
    """Whether all learning rates fall linearly to zero over training."""
    max_grad_norm: Positive | None = None
    """The longest gradient in a step of an optimiser. Left out, none is clipped."""
    gamma: Probability = 0.99
    """The discount."""
    num_envs: Annotated[Count, Field(le=4096)] = 1
    """Copies of the environment that a run steps together."""
    normalize_observations: bool = False
    """Whether observations are standardised by running statistics, and clipped at ±10."""
    scale_actions: bool = True
    """Whether continuous actions from -1 to 1 are stretched over the environment's bounds."""
    scale_pixels: Annotated[bool, Formerly(False)] = True
    """Whether observations that are bytes, from 0 to 255, reach the networks as 0 to 1."""
    eval_every: Annotated[Count | None, Formerly(10_000)] = None
    """Steps between the clean, deterministic evaluations of the curve `return`. Left out, the gap starts at
    200 and doubles as the steps do. One more ends training."""
    eval_episodes: Count = 1
    """Episodes in each of those evaluations. Their steps cost about as much as training steps."""
    params: dict[str, JsonValue] = Field(default={})
    """Settings for an algorithm of your own, which reads them as `self.settings.params`."""

    actions: ClassVar[Literal["continuous", "discrete", "any"]] = "continuous"
    """Which it can take: numbers in a box, one choice, or any number of both."""
    reads_masks: ClassVar[bool] = False
    """Whether it can be given observations that end in an action mask."""

    def shape(self) -> Hashable:
        return without_reals(self.model_dump())

    def imports(self) -> list[str]:
        return optimizer_code(self.optimizer)

    def normalizes(self, spaces: Spaces) -> bool:
        """Says whether observations are standardised.

        Args:
            spaces: The task's spaces.
        """
        return not spaces.image if self.normalize_observations is None else self.normalize_observations

    def convolutions_for(self, spaces: Spaces) -> tuple[tuple[int, int, int], ...]:
        """Gives the convolutions that the networks begin with. Raises InputError if those set don't fit.

        Args:
            spaces: The task's spaces.
        """
        if not spaces.image:
            if self.convolutions:
                raise InputError(f"agent.convolutions is for images, and an observation is {[*spaces.shape]}")
            return ()
        side = min(spaces.image[1:3])
        if self.convolutions is None:
            return FOR_SMALL_IMAGES if side < 36 else FOR_LARGE_IMAGES
        for _, kernel, stride in self.convolutions:
            if (side := (side - kernel) // stride + 1) < 1:
                raise InputError(f"agent.convolutions leave nothing of an image {[*spaces.shape]}; use fewer")
        return self.convolutions


class OnPolicySettings(AlgorithmSettings):
    """The keys of every algorithm that learns from rollouts. A subclass adds its own.

    Example:
        >>> class Settings(OnPolicySettings):
        ...     trace: float = 0.65  # agent.trace
        ...     actions = "discrete"
        >>> Settings(num_envs=4, rollout=128).batch
        512
    """

    rollout: Annotated[Count, Field(le=1_000_000)] = 2048
    """Steps of each copy between updates. An update learns from `num_envs` x `rollout` samples."""
    epochs: Annotated[Count, Field(le=1000)] = 10
    """Passes over those samples in an update."""
    minibatch: Count = 64
    """Samples in a gradient step. The last minibatch of a pass may be shorter."""
    sequence: Annotated[Count, Field(le=1024)] | None = None
    """With a memory, the consecutive steps that gradients flow back through. It divides `rollout`, and a
    minibatch is rounded down to whole sequences. Left out, it is the longest that fits, up to 32."""
    normalize_rewards: bool = False
    """Whether rewards are divided by the running deviation of the discounted return, and clipped at ±10."""

    @property
    def largest_pack(self) -> int:  # type: ignore[override]
        """Past 64 runs the time a run takes stops falling. Long rollouts get fewer, to bound memory."""
        return max(1, min(64, 65_536 // self.batch))

    @property
    def batch(self) -> int:
        """Environment steps in an update."""
        return self.num_envs * self.rollout

    def steps_a_sequence(self) -> int:
        """Gives the length of the sequences that a memory learns from. Raises InputError if none fits."""
        lengths = range(min(LONGEST_SEQUENCE, self.minibatch), 0, -1)
        steps = self.sequence or next(each for each in lengths if self.rollout % each == 0)
        short = not self.sequence and steps < min(SHORTEST_SEQUENCE, self.rollout)
        if short or self.rollout % steps or steps > self.minibatch:
            raise InputError(
                f"a memory learns from sequences of steps: set agent.sequence to a length that divides "
                f"agent.rollout ({self.rollout}) and is at most agent.minibatch ({self.minibatch})"
            )
        return steps

    def numbers(self) -> dict[str, float]:
        """Gives the numbers that can be scheduled, at the start. A limit that is left out is infinite."""
        return {"gamma": self.gamma}

    def schedules(self) -> dict[str, Any]:
        """Gives the schedules that are set, by the keys of `numbers`."""
        return {}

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


class OffPolicySettings(AlgorithmSettings):
    """The keys of every algorithm that learns from replay. A subclass adds its own.

    Example:
        >>> class Settings(OffPolicySettings):
        ...     temperature: float = 0.1  # agent.temperature
        ...     actions = "discrete"
        >>> Settings(num_envs=2, update_every=4).batch
        8
    """

    n_step: Annotated[Count, Field(le=100)] = 1
    """The rewards that a target sums before it takes a value."""
    minibatch: Minibatch = 256
    """Transitions in an update."""
    buffer: Buffer = 1_000_000
    """The latest transitions that are kept."""
    warmup: Annotated[Whole, Field(ge=0)] = 1000
    """Steps of uniformly random actions before the first update."""
    update_every: Interval = 1
    """Steps of each copy between updates."""
    updates: Annotated[Count, Field(le=100_000)] = 1
    """How many updates are made each time."""
    prioritized: bool = False
    """Whether transitions are drawn by the size of their latest error, rather than evenly."""
    priority_exponent: Probability = 0.6
    """If so, the power of that error that a transition's chance is in proportion to."""
    importance_exponent: Probability = 0.4
    """And how much of the bias that this brings is weighted away at first. It rises to 1 over training."""
    keep_buffer: bool = False
    """Whether a finished run's replay stays in its folder."""

    largest_pack = LARGEST_PACK

    @property
    def batch(self) -> int:
        """Environment steps between updates."""
        return self.num_envs * self.update_every

    def check(self, env: EnvSettings) -> None:
        env.check_has_actions()
        if self.buffer < self.num_envs * self.n_step:
            raise ValueError("agent.buffer is too small: it must hold agent.n_step steps of every copy")
        for name in () if self.prioritized else ("priority_exponent", "importance_exponent"):
            if getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"agent.{name} is for agent.prioritized; set that too, or leave it out")
        if self.params and self.kind != "algorithm":
            raise ValueError("only an algorithm of your own reads agent.params: name one in agent.algorithm")


class ActorCriticSettings(OffPolicySettings):
    """What SAC and TD3 have."""

    critic_lr: Positive | None = None
    """The critics' learning rate. Left out, it is `lr`."""
    shared_trunk: bool = False
    """For images, whether the critics train one set of convolutions, which the actor only reads."""

    def convolutions_for(self, spaces: Spaces) -> tuple[tuple[int, int, int], ...]:
        if not (layers := super().convolutions_for(spaces)) and self.shared_trunk:
            raise InputError(
                "agent.shared_trunk shares convolutions here, since critics take actions from their first "
                "hidden layer on, and this agent has none; leave it out"
            )
        return layers


class SACSettings(ActorCriticSettings):
    """Soft actor-critic.

    Example:
        >>> SACSettings(target_entropy="auto").target_entropy is None
        True
    """

    kind: Literal["sac"] = "sac"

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


class TD3Settings(ActorCriticSettings):
    """Twin delayed deep deterministic policy gradient.

    Example:
        >>> TD3Settings(action_noise=0.3).policy_delay
        2
    """

    kind: Literal["td3"] = "td3"

    tau: Annotated[Share, Formerly(0.005)] = 0.02
    """The share of the way that targets move, at each update of the actor. The paper has 0.005."""
    action_noise: NonNegative = 0.1
    """The standard deviation of exploration, on actions from -1 to 1."""
    target_noise: NonNegative = 0.2
    """The standard deviation of the noise that smooths the target's action."""
    target_noise_clip: NonNegative = 0.5
    """The limit of that noise."""
    policy_delay: Count = 2
    """Updates of the critics for each of the actor."""


class DQNSettings(OffPolicySettings):
    """A deep Q-network. The defaults suit classic control.

    Example:
        >>> DQNSettings(hidden=[128]).hidden
        (128,)
    """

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


class OwnSettings(HookSettings):
    """An algorithm of your own. Further keys are those of its `Settings`."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue] = Field(init=False)

    kind: Literal["algorithm"] = "algorithm"

    algorithm: CodePath
    """A subclass of `OnPolicy` or `OffPolicy` from `trustlab.algorithms`, as `module:Class`."""

    largest_pack = LARGEST_PACK

    @property
    def keywords(self) -> dict[str, Any]:
        return dict(self.__pydantic_extra__)

    def shape(self) -> Hashable:
        return without_reals(self.model_dump())

    def imports(self) -> list[str]:
        return [self.algorithm, *optimizer_code(self.keywords.get("optimizer"))]

    def check(self, env: EnvSettings) -> None:
        env.check_has_actions()
