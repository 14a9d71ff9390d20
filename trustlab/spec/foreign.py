"""Settings of trainers that are not trustlab's own: a stock RLlib algorithm, or the user's function."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, JsonValue, model_validator

from trustlab.spec.base import AgentSettings, Count, EnvSettings
from trustlab.spec.ppo import check_has_actions
from trustlab.spec.sources import import_path


class _Foreign(AgentSettings):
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


class RLlibSettings(_Foreign):
    """A stock RLlib algorithm. Further keys are its own training settings, and `model_config`."""

    kind: Literal["rllib"] = "rllib"

    rllib: str
    """The algorithm's name in RLlib, such as SAC, DQN or PPO."""
    eval_every: Count = 10_000
    """As for PPO: steps between clean, deterministic evaluations."""
    eval_episodes: Count = 1
    """As for PPO: episodes in each of those."""

    def check(self, env: EnvSettings) -> None:
        check_has_actions(env)


class FunctionSettings(_Foreign):
    """A Python function `f(settings, seed)` that returns or yields metrics. Further keys are its settings."""

    kind: Literal["function"] = "function"

    function: Annotated[str, AfterValidator(import_path)]
    """The function, as `module:name`. The module lies beside the spec, or is installed."""

    @model_validator(mode="after")
    def _leaves_room(self) -> Self:
        for key, place in (("env", "env"), ("steps", "train.steps"), ("seed", "seeds")):
            if key in self.keywords:
                raise ValueError(f'the function is given "{key}" from "{place}"; set it there')
        return self

    def imports(self) -> list[str]:
        return [self.function]
