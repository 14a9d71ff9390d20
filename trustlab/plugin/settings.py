"""What all settings have in common."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, model_validator

from trustlab.plugin.defaults import APPLIED, Defaults
from trustlab.usercode import import_path

if TYPE_CHECKING:
    from trustlab.plugin.run import RunSettings


def _refuse_truth_value(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false")
    return value


Whole = Annotated[int, BeforeValidator(_refuse_truth_value)]
Number = Annotated[float, BeforeValidator(_refuse_truth_value)]
Count = Annotated[Whole, Field(ge=1)]
Seed = Annotated[Whole, Field(ge=0, lt=2**63)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
CodePath = Annotated[str, AfterValidator(import_path)]
"""A class or function of the user's, as `module:name`."""
Probability = Annotated[Number, Field(ge=0, le=1)]

UpdatePath = Literal["fused", "torch"]
Device = Literal["cpu", "cuda"]


class Settings(BaseModel):
    """Frozen, typed settings. The docstring under a field is its line in the spec reference.

    A default may change, since a sweep keeps those that it was started with. A new setting whose default
    isn't the behaviour from before it existed says so with `Formerly`.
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
    """The `eval` section: how a trained run is tested. Changing it retrains nothing."""

    def study_keys(self, tuning: bool) -> dict[str, Any]:
        """The keys that a study sets while `tuning`, or else in its final test, to keep test data unseen."""
        return {}


class EnvSettings(Part):
    """The `env` section."""

    id: str
    """A Gymnasium id, a class as `module:Class`, or a plugin's task."""

    evaluation: ClassVar[type[Evaluation]] = Evaluation
    headline: ClassVar[str] = "return"
    """The metric that arms are compared by unless the spec names another."""
    higher_is_better: ClassVar[bool] = True
    has_actions: ClassVar[bool] = True
    """False for a task that only trainers made for it can learn, such as a data set."""

    def check_has_actions(self) -> None:
        if not self.has_actions:
            raise ValueError(f"{self.id} has no actions to learn; choose a preset made for it")


class AgentSettings(Part):
    """The `agent` section, after its preset has been filled in."""

    kind: str
    """Which trainer these settings are for. A preset sets it."""

    largest_pack: ClassVar[int] = 1
    """The most runs that are worth training side by side."""

    def check(self, env: EnvSettings) -> None:
        """Raises ValueError, saying why, if this agent can't be trained on `env`."""

    def check_length(self, settings: "RunSettings") -> None:
        """Raises InputError if a setting would have no effect in a run of this length."""


class OpenSettings(AgentSettings):
    """The settings of someone else's code, which is handed all keys that aren't declared."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue] = Field(init=False)

    @model_validator(mode="after")
    def _has_no_preset(self) -> Self:
        if "preset" in self.keywords:
            raise ValueError(f'a preset is for trustlab\'s own agents; keep either "preset" or "{self.kind}"')
        return self

    @property
    def keywords(self) -> dict[str, Any]:
        return dict(self.__pydantic_extra__)
