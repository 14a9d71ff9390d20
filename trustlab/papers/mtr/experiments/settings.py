"""Settings of the two experiments without reinforcement learning: the belief estimate and lock-in."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, field_validator

from trustlab.plugin import (
    AgentSettings,
    Count,
    EnvSettings,
    NonNegative,
    Number,
    Positive,
    Probability,
    Whole,
)
from trustlab.tasks.gym.settings import Window

Gain = Annotated[Number, Field(gt=0, le=1)]


class BeliefSettings(EnvSettings):
    """Noisy observations of one number, with stretches in which they are biased."""

    id: Literal["trustlab/Belief-v0"] = "trustlab/Belief-v0"
    truth: Number = 1.0
    """The number to estimate. The belief starts at 0."""
    noise: NonNegative = 1.0
    """The standard deviation of an observation."""
    bias: Number = 2.0
    """What is added to the observations of a biased stretch."""
    stretch: Count = 100
    """The length of a stretch, in observations."""
    rate: Probability = 0.3
    """The chance that a stretch is biased."""

    headline: ClassVar[str] = "belief_error"
    higher_is_better: ClassVar[bool] = False
    has_actions: ClassVar[bool] = False


class BelieverSettings(AgentSettings):
    """A running estimate: belief += lr × weight × (observation − belief)."""

    kind: Literal["belief"] = "belief"
    lr: Gain = 0.02
    """The step size."""
    weights: Literal["none", "trust", "oracle"] = "none"
    """1 for every observation, its experience trust, or 0 for exactly the biased ones."""
    window: Annotated[Count, Field(le=10_000)] = 20
    """The observations over which the monitor averages their squared pull on the belief."""
    interval: Annotated[Whole, Field(ge=4)] = 100
    """The observations between two fits of the trust estimator."""
    memory: Annotated[Whole, Field(ge=4, le=100_000)] = 2000
    """The latest observations that the trust estimator is fitted to."""

    largest_pack: ClassVar[int] = 64

    def check(self, env: EnvSettings) -> None:
        if not isinstance(env, BeliefSettings):
            raise ValueError(f'a belief agent needs the env "trustlab/Belief-v0", not "{env.id}"')


class LabelsSettings(EnvSettings):
    """Labelled examples, some of whose labels are wrong for part of training."""

    id: Literal["trustlab/Labels-v0"] = "trustlab/Labels-v0"
    data: str | None = None
    """An .npz file with the examples as `x` and their labels as `y`. Without it, 5,000 MNIST digits.
    Features are scaled to the training split's range. Labels are whole numbers or text, in 2 to 1,000
    classes, and the file may unpack to 2 GiB."""
    test_share: Annotated[Number, Field(gt=0, lt=1)] = 0.2
    """The share of each class that is set aside to measure accuracy."""
    flips: tuple[tuple[Whole | str, Whole | str], ...] = ((3, 8), (5, 6))
    """Pairs of a true label and the label given in its place. `[]` is the clean control."""
    window: Window = (0.0, 0.3)
    """When the flips start and stop, as fractions of training."""

    headline: ClassVar[str] = "accuracy"
    has_actions: ClassVar[bool] = False

    @field_validator("flips")
    @classmethod
    def _each_label_once(cls, flips: tuple[tuple[int | str, int | str], ...]) -> tuple:
        if len({str(true) for true, _ in flips}) < len(flips):
            raise ValueError("a label can be flipped to only one other; remove the repeated one")
        if any(str(true) == str(given) for true, given in flips):
            raise ValueError("a label flipped to itself changes nothing; for clean labels write flips: []")
        return tuple(sorted(flips, key=lambda flip: str(flip[0])))

    def files(self) -> dict[str, str]:
        return {} if self.data is None else {"data": self.data}


class ClassifierSettings(AgentSettings):
    """A network with one hidden layer, trained by Adam on the cross-entropy. A step is one minibatch."""

    kind: Literal["classifier"] = "classifier"
    hidden: Annotated[Count, Field(le=16_384)] = 256
    """The width of the hidden layer."""
    lr: Positive = 1e-3
    """Adam's learning rate."""
    minibatch: Annotated[Count, Field(le=65_536)] = 128
    """The examples in a step."""
    smoothing: Gain = 0.01
    """How far the risk score moves toward each step's entropy."""
    weights: Literal["none", "phase", "example", "oracle"] = "none"
    """What weights an example's loss: 1, 1 − risk, 1 − its own smoothed entropy, or 0 if it is flipped."""
    example_smoothing: Gain = 0.3
    """How far an example's smoothed entropy moves each time that it is drawn."""

    largest_pack: ClassVar[int] = 4

    def check(self, env: EnvSettings) -> None:
        if not isinstance(env, LabelsSettings):
            raise ValueError(f'a classifier needs the env "trustlab/Labels-v0", not "{env.id}"')


PRESETS: dict[str, dict] = {
    "belief": {"kind": "belief"},
    "sd-belief": {"kind": "belief", "weights": "trust"},
    "classifier": {"kind": "classifier"},
    "sd-classifier": {"kind": "classifier", "weights": "example"},
}
