"""Settings of a Gymnasium task and of the corruption of its rewards."""

import json
from collections.abc import Hashable
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, ConfigDict, Field, JsonValue, field_validator, model_validator

from trustlab.plugin import (
    Count,
    EnvSettings,
    Evaluation,
    Formerly,
    NonNegative,
    Number,
    Probability,
    ScoredEvaluation,
    Settings,
    Whole,
)
from trustlab.wording import suggestion


def _in_order(window: tuple[float, float]) -> tuple[float, float]:
    if window[0] >= window[1]:
        raise ValueError(f"a window is [start, stop] with the start first, not {list(window)}")
    return window


Window = Annotated[tuple[Probability, Probability], AfterValidator(_in_order)]

CORRUPTIONS: dict[str, dict[str, Any]] = {
    "phased": {"rate": 0.3, "window": (0.3, 0.7), "range": (-1, 1)},
    "uniform": {"rate": 0.3, "window": (0, 1), "range": None},
    "state": {"rate": 0.3, "window": (0.3, 0.7), "range": None, "region": None},
    "gaussian": {"rate": 1, "window": (0, 1), "sigma": 0.5},
    "inverted": {"rate": 1, "window": (0, 0.3)},
    "biased": {"rate": 0.3, "window": (0, 1), "range": (-10, 0), "region": None},
}
"""Each corruption's defaults. None stands for a value that depends on the task."""

_RUNNING = {"feature": 8, "above": 0.5}
TASK_DEFAULTS: dict[str, dict[str, Any]] = {
    "HalfCheetah-v4": {"region": _RUNNING, "range": (-3.92, 5.19)},
    "HalfCheetah-v5": {"region": _RUNNING, "range": (-3.92, 5.19)},
    "Walker2d-v4": {"region": _RUNNING, "range": (-2.37, 7.22)},
    "Walker2d-v5": {"region": _RUNNING, "range": (-2.37, 7.22)},
    "push-v3": {"range": (0, 10)},
    "Hopper-v4": {"region": {"feature": 5, "above": 0.5}},
    "Hopper-v5": {"region": {"feature": 5, "above": 0.5}},
}
"""A region is a forward velocity over 0.5. A range is the lowest and highest reward of one clean run."""


class Region(Settings):
    """The states in which one observed number exceeds a threshold."""

    feature: Annotated[Whole, Field(ge=0)]
    """The number's place in the flat observation, from 0."""
    above: Number
    """The threshold."""


class RareBonus(Region):
    """A true reward for each step that ends in a region. It is part of the task, in evaluation too."""

    reward: Number
    """What is added to the step's reward."""
    alone: bool = False
    """Whether the task pays nothing else, which makes the region a sparse goal."""


class CorruptionSettings(Settings):
    """What is done to training rewards. A setting left out takes the value that goes with `name`."""

    name: str
    """phased, uniform, state, gaussian, inverted or biased; or a function of your own as `module:name`."""
    rate: Probability | None = None
    """The chance that a reward in the window and the region is corrupted."""
    window: Window | None = None
    """When the corruption starts and stops, as fractions of training."""
    range: tuple[Number, Number] | None = None
    """The bounds of the uniform draw that replaces a reward."""
    region: Region | None = None
    """Only steps taken from these states are corrupted."""
    sigma: NonNegative | None = None
    """The standard deviation of the noise that `gaussian` adds."""
    options: dict[str, JsonValue] = Field(default={})
    """Keyword arguments for a function of your own."""

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, given: Any) -> Any:
        given = _named(given)
        if not isinstance(given, dict) or not isinstance(given.get("name"), str):
            return given
        return CORRUPTIONS.get(given["name"], {"rate": 1, "window": (0, 1)}) | _stated(given)

    @field_validator("name")
    @classmethod
    def _known(cls, name: str) -> str:
        if name not in CORRUPTIONS and ":" not in name:
            raise ValueError(f'unknown corruption "{name}"{suggestion(name, CORRUPTIONS)}')
        return name

    @model_validator(mode="after")
    def _complete(self) -> Self:
        takes = CORRUPTIONS.get(self.name, {"options": {}})
        for key in ("range", "sigma", "options"):
            if key not in takes and getattr(self, key) not in (None, {}):
                raise ValueError(f'"{key}" has no effect on the corruption "{self.name}"; remove it')
        if "range" in takes and self.range is None:
            raise ValueError(
                f'the corruption "{self.name}" needs the reward range of a clean run, and this task has no '
                "measured one; give it as range: [low, high]"
            )
        if "region" in takes and self.region is None:
            raise ValueError(
                f'the corruption "{self.name}" needs a region, and this task has no default; '
                "give it as region: {feature: 0, above: 0.5}"
            )
        if self.range and self.range[0] > self.range[1]:
            raise ValueError(f"a range is [low, high]; swap the two numbers of {list(self.range)}")
        return self

    def span(self, steps: int) -> tuple[int, int]:
        """The window in a run of `steps`: its first step (from 0), and the first step after it."""
        start, stop = self.window or (0, 1)
        return round(start * steps), round(stop * steps)


class WrapperSettings(Settings):
    """One wrapper. Further keys are its keyword arguments."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue] = Field(init=False)

    name: str
    """A class of `gymnasium.wrappers`, or your own as `module:Class`."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return _named(given)

    @property
    def keywords(self) -> dict[str, Any]:
        return dict(self.__pydantic_extra__)


class GymEvaluation(ScoredEvaluation):
    """The `eval` section of a Gymnasium task: how the final policy is tested."""

    final_policy: Annotated[bool, Formerly(False)] = True
    """Without `score`, whether a built-in agent is scored on new episodes of its final policy. If not, it is
    scored by its last ten evaluations in training."""
    variants: dict[str, dict[str, JsonValue]] = Field(default={})
    """For each name, keyword arguments to change in the environment. Adds the condition `final,NAME`."""
    episodes: Annotated[Annotated[Count, Field(le=10_000)] | None, Formerly(10)] = None
    """Deterministic episodes of the final policy under each condition. Left out, as many as take a twentieth
    of `train.steps`, from 20 (100 in classic control) to 1,000."""
    info: tuple[str, ...] = ()
    """Keys of the environment's `info`, such as `is_success`. Each one's last value in an episode, averaged
    over episodes, becomes a metric and a curve."""

    def tasks(self, env: "GymSettings") -> dict[str, "GymSettings"]:
        """The environment of each condition."""
        return {f"final,{name}": env.model_copy(update=keywords) for name, keywords in self.variants.items()}

    @field_validator("info", mode="before")
    @classmethod
    def _listed(cls, keys: Any) -> Any:
        return [keys] if isinstance(keys, str) else keys

    @field_validator("info")
    @classmethod
    def _not_ours(cls, keys: tuple[str, ...]) -> tuple[str, ...]:
        for key in {"return", "worst_return", "train_return", "train_reward", "entropy"}.intersection(keys):
            raise ValueError(f'"{key}" is a metric or a curve already; rename it in the environment\'s info')
        return keys

    @field_validator("variants")
    @classmethod
    def _only_keywords(cls, variants: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        for key in {
            key for keywords in variants.values() for key in keywords
        } & GymSettings.model_fields.keys():
            raise ValueError(f'a variant changes only the environment\'s keyword arguments, not "{key}"')
        return variants


class GymSettings(EnvSettings):
    """A Gymnasium task, by id or as `module:Class`. Further keys are its keyword arguments."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue] = Field(init=False)

    wrappers: tuple[WrapperSettings, ...] = ()
    """Wrappers, innermost first. They apply in training and in evaluation."""
    hide_features: tuple[Annotated[Whole, Field(ge=0)], ...] = ()
    """Places in the flat observation, from 0, that are taken out of it after any wrappers."""
    vector_entry_point: Annotated[bool | None, Formerly(False)] = None
    """Whether to make an id through its vector entry point. Left out, whenever that has the spaces of its
    plain one and can be stepped as a batch."""
    true_return: Annotated[bool, Formerly(False)] = True
    """Whether evaluation counts the rewards and the episodes of the task inside `wrappers`, not theirs."""
    action_mask: Annotated[bool | None, Formerly(False)] = None
    """Whether to take only the actions that the environment's mask calls legal. Left out, whenever it offers
    a mask."""
    corruption: CorruptionSettings | None = Field(default=None, examples=list(CORRUPTIONS))
    """What is done to the training rewards. Evaluation is always clean."""
    rare_bonus: RareBonus | None = None
    """A true bonus in a rare state, to test whether a regulator erases it."""

    evaluation: ClassVar[type[Evaluation]] = GymEvaluation

    @model_validator(mode="before")
    @classmethod
    def _fill_task_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        corruption = _named(given.get("corruption"))
        if not isinstance(corruption, dict):
            return given
        name = str(corruption.get("name"))
        if name == "none":
            return given | {"corruption": None}
        # Wrappers and keywords may move the features or scale the rewards, so the defaults hold without them.
        keywords = given.keys() - {*cls.model_fields, "env_name", "max_episode_steps"}
        altered = keywords or given.get("wrappers") or given.get("hide_features")
        known = {} if altered else TASK_DEFAULTS.get(str(given.get("env_name", given.get("id"))), {})
        defaults = {key: known.get(key) for key, value in CORRUPTIONS.get(name, {}).items() if value is None}
        return given | {"corruption": defaults | _stated(corruption)}

    @property
    def keywords(self) -> dict[str, Any]:
        return dict(self.__pydantic_extra__)

    def shape(self) -> Hashable:
        return json.dumps(self.model_dump(mode="json", exclude={"corruption", "rare_bonus"}), sort_keys=True)

    def files(self) -> dict[str, str]:
        """A MuJoCo model of the user's. To Gymnasium, a bare file name is one of its own."""
        path = self.keywords.get("xml_file")
        return {"xml_file": path} if isinstance(path, str) and path.startswith((".", "/", "~")) else {}

    def local_files(self) -> list[str]:
        return list(self.files().values())

    def imports(self) -> list[str]:
        names = [self.id, *(wrapper.name for wrapper in self.wrappers)]
        if self.corruption:
            names.append(self.corruption.name)
        return [name for name in names if ":" in name]


def _named(given: Any) -> Any:
    return {"name": given} if isinstance(given, str) else given


def _stated(given: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in given.items() if value is not None}
