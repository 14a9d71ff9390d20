"""What all settings have in common."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import pytimeparse2
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, model_validator

from trustlab.plugin.defaults import APPLIED, Defaults
from trustlab.usercode import import_path

if TYPE_CHECKING:
    from trustlab.plugin.run import RunSettings


def _seconds(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    if ":" in given or (seconds := pytimeparse2.parse(given)) is None:  # 1:30 could be hours or minutes.
        raise ValueError("write a time such as 90s, 10m, 2h or 1h30m")
    return seconds


def _refuse_truth_value(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false")
    return value


Whole = Annotated[int, BeforeValidator(_refuse_truth_value)]
"""An integer. Unlike Pydantic's `int`, it refuses true and false."""
Number = Annotated[float, BeforeValidator(_refuse_truth_value)]
"""A float. Unlike Pydantic's `float`, it refuses true and false."""
Count = Annotated[Whole, Field(ge=1)]
"""An integer of 1 or more."""
Seed = Annotated[Whole, Field(ge=0, lt=2**63)]
"""An integer from 0 to 2⁶³ − 1."""
Positive = Annotated[Number, Field(gt=0)]
"""A number above 0."""
NonNegative = Annotated[Number, Field(ge=0)]
"""A number of 0 or more."""
Probability = Annotated[Number, Field(ge=0, le=1)]
"""A number from 0 to 1."""
Duration = Annotated[Positive, BeforeValidator(_seconds)]
"""Seconds, which may be written with units, as in `1h30m`."""
CodePath = Annotated[str, AfterValidator(import_path)]
"""A class or function of the user's, as `module:name`."""

UpdatePath = Literal["fused", "torch"]
"""How a pack's updates are computed: by the compiled kernel, or by torch."""
Device = Literal["cpu", "cuda"]
"""Where a pack is trained."""


class Settings(BaseModel):
    """Frozen, typed settings, as a Pydantic model. The docstring under a field is its line in the reference.

    A default may change, since a sweep keeps those that it was started with. A new setting whose default
    isn't the behaviour from before it existed says so with `Formerly`.

    Example:
        >>> from trustlab.plugin import Positive
        >>> class Noise(Settings):
        ...     scale: Positive = 0.1
        >>> Noise(scale="1e-2")
        Noise(scale=0.01)
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _with_the_sweeps_defaults(cls, given: Any) -> Any:
        defaults = APPLIED.get()
        return defaults.changed(cls) | given if defaults and isinstance(given, dict) else given

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """In a pickle, as RLlib's checkpoints are, a setting that is newer has its former value."""
        if newer := type(self).model_fields.keys() - state["__dict__"].keys():
            with Defaults().applied():
                former = self.model_validate(state["__dict__"])
            state["__dict__"] |= {key: getattr(former, key) for key in newer}
        super().__setstate__(state)


class Part(Settings):
    """The `env` or the `agent` of a run."""

    def shape(self) -> Hashable:
        """What must be equal between the runs of a pack. Everything, unless a subclass knows better."""
        return self.model_dump_json()

    def files(self) -> dict[str, str]:
        """The data files that decide training, as {key of the setting: path}.

        Loading makes each path absolute, and the run's id covers the file's content in place of its path.
        """
        return {}

    def imports(self) -> list[str]:
        """The user's code that decides training, each as `module:name`."""
        return []

    def local_files(self) -> list[str]:
        """What may be the path of a program or a model of the user's, which reads further files."""
        return []

    def further_files(self) -> list[str]:
        """The files and folders that count as read by every run, and that a job takes along."""
        return []


class Evaluation(Settings):
    """The `eval` section: how a trained run is tested. Changing it retrains nothing.

    Example:
        >>> from trustlab.plugin import Evaluation
        >>> class Exam(Evaluation):
        ...     split: str = "test"
        ...
        ...     def study_keys(self, tuning):
        ...         return {"split": "validation" if tuning else "test"}
        >>> Exam().study_keys(tuning=True)
        {'split': 'validation'}
    """

    def study_keys(self, tuning: bool) -> dict[str, Any]:
        """Gives the keys of this section that a study sets, to keep test data unseen while it tunes.

        Args:
            tuning: True for the search, and False for the final test.
        """
        return {}


class EnvSettings(Part):
    """The `env` section. A task has a subclass, whose default `id` is the task's name.

    Attributes:
        evaluation: The model of the task's `eval` section.
        headline: The metric that arms are compared by unless the spec names another.
        higher_is_better: Which way that metric is better.
        has_actions: False for a task that only trainers made for it can learn, such as a data set.

    Example:
        >>> class MazeSettings(EnvSettings):
        ...     id: str = "lab/Maze"
        ...     size: int = 5
        >>> MazeSettings(size=9)
        MazeSettings(id='lab/Maze', size=9)
    """

    id: str

    evaluation: ClassVar[type[Evaluation]] = Evaluation
    headline: ClassVar[str] = "return"
    higher_is_better: ClassVar[bool] = True
    has_actions: ClassVar[bool] = True

    def check_has_actions(self) -> None:
        """Raises ValueError for a task without actions. An agent that acts calls this in its `check`."""
        if not self.has_actions:
            raise ValueError(f"{self.id} has no actions to learn; choose a preset made for it")


class AgentSettings(Part):
    """The `agent` section, with its preset filled in. A trainer has a subclass, named by its default `kind`.

    Attributes:
        largest_pack: The most runs that are worth training side by side.

    Example:
        >>> class ClimberSettings(AgentSettings):
        ...     kind: str = "climber"
        ...     lr: float = 0.1
        >>> ClimberSettings(lr=0.5)
        ClimberSettings(kind='climber', lr=0.5)
    """

    kind: str

    largest_pack: ClassVar[int] = 1

    def check(self, env: EnvSettings) -> None:
        """Raises ValueError, saying why, if this agent can't be trained on an environment.

        Args:
            env: The spec's `env` section.
        """

    def check_length(self, settings: "RunSettings") -> None:
        """Raises InputError if a setting would have no effect in a run of this length.

        Args:
            settings: The run's settings, whose `agent` this is.
        """


class OpenSettings(AgentSettings):
    """The `agent` section for someone else's code, which is handed all the keys that aren't declared.

    Example:
        >>> OpenSettings(kind="script", lr=0.01).keywords
        {'lr': 0.01}
    """

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue] = Field(init=False)

    @model_validator(mode="after")
    def _has_no_preset(self) -> Self:
        if "preset" in self.keywords:
            raise ValueError(f'a preset is for trustlab\'s own agents; keep either "preset" or "{self.kind}"')
        return self

    @property
    def keywords(self) -> dict[str, Any]:
        """The keys that aren't declared, with their values."""
        return dict(self.__pydantic_extra__)
