"""Settings of the Monitor–Trust–Regulator loop (Zhang, Yao, Li and Yang), and its presets."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

from pydantic import Field, JsonValue, ValidationInfo, field_validator, model_validator

from trustlab.packed.review import Actors, Reviewer
from trustlab.plugin import Count, Run, Settings, State, Whole
from trustlab.trainers.ppo.settings import PPOSettings
from trustlab.usercode import is_import_path

if TYPE_CHECKING:
    from gymnasium import Space

Descriptor = Literal["drift", "entropy_variance", "consensus"]

FEWEST_SNAPSHOTS = 4
"""Weights are 1 until the window holds this many actors."""

TRUST_LABEL = "mean experience trust"

BUILT_IN = {
    "monitor": ("dynamics", "residual", "regression", "bins", "none"),
    "estimator": ("mixture", "inlier", "oracle", "always", "never"),
    "regulator": ("weight", "shuffle", "constant", "repair"),
}
_PREDICTING = ("residual", "regression", "bins")


class TrustSettings(Settings):
    """The `agent.trust` section. The defaults are the paper's self-diagnosis."""

    monitor: str = "dynamics"
    """What describes each sample: dynamics, residual, regression, bins, none, or your `module:Class`."""
    estimator: str = "mixture"
    """What turns descriptors into trust: mixture, inlier, oracle, always, never, or your `module:Class`."""
    regulator: str = "weight"
    """What trust changes: weight, shuffle, constant, repair, or your `module:Class`."""
    descriptors: tuple[Descriptor, ...] = ("drift", "entropy_variance", "consensus")
    """What the dynamics monitor reports. Drift (the KL between consecutive actors) is required."""
    window: Annotated[Whole, Field(ge=FEWEST_SNAPSHOTS, le=1000)] = 50
    """N: how many of the latest actors the dynamics monitor keeps."""
    thin: Annotated[Whole, Field(ge=FEWEST_SNAPSHOTS)] | None = None
    """Evaluate at most this many of the window's actors, which is cheaper. All of them if null."""
    snapshots: Literal["update", "minibatch"] = "update"
    """Whether the actor is kept after each PPO iteration or after each minibatch step."""
    interval: Count = 1000
    """K: environment steps between fits of the mixture."""
    history: Annotated[Whole, Field(ge=16, le=1_000_000)] = 2048
    """How many of the latest samples the mixture is fitted to."""
    losses: Literal["policy", "both"] = "policy"
    """Whether weights multiply the policy loss alone or the value loss too."""
    options: dict[str, JsonValue] = Field(default={})
    """Settings for your own parts, which read them as `context.settings.options`."""

    @field_validator("monitor", "estimator", "regulator")
    @classmethod
    def _is_known(cls, name: str, info: ValidationInfo) -> str:
        known = BUILT_IN[str(info.field_name)]
        if name not in known and not is_import_path(name):
            raise ValueError(
                f'unknown {info.field_name} "{name}"; use {", ".join(known)}, or your own as module:Class'
            )
        return name

    @field_validator("descriptors")
    @classmethod
    def _in_order(cls, chosen: tuple[Descriptor, ...]) -> tuple[Descriptor, ...]:
        if "drift" not in chosen:
            raise ValueError("add drift to the descriptors: it decides which component is the stable one")
        return tuple(name for name in get_args(Descriptor) if name in chosen)

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        for role, name, monitors in (
            ("estimator", "mixture", ("dynamics",)),
            ("estimator", "inlier", _PREDICTING),
            ("regulator", "repair", _PREDICTING),
        ):
            built_in = self.monitor in BUILT_IN["monitor"]
            if getattr(self, role) == name and built_in and self.monitor not in monitors:
                raise ValueError(
                    f'the {role} "{name}" can\'t read the monitor "{self.monitor}"; '
                    f"set monitor to {' or '.join(monitors)}, or choose another {role}"
                )
        return self

    def imports(self) -> list[str]:
        """The user's own parts, each as `module:Class`."""
        return [name for name in (self.monitor, self.estimator, self.regulator) if ":" in name]


class TrustingPPOSettings(PPOSettings):
    """PPO with the loop as its reviewer."""

    trust: TrustSettings | None = None
    """The Monitor–Trust–Regulator loop. Left out, all experience is trusted."""

    @property
    def watches_minibatches(self) -> bool:
        return self.trust is not None and self.trust.snapshots == "minibatch"

    def imports(self) -> list[str]:
        return super().imports() + (self.trust.imports() if self.trust else [])

    def reviewer(self, run: Run, observations: "Space", actions: "Space", actors: Actors) -> Reviewer | None:
        if self.trust is None:
            return None
        from trustlab.papers.mtr.trust.loop import TrustLoop
        from trustlab.papers.mtr.trust.parts import Context

        corruption = getattr(run.settings.env, "corruption", None)
        window = corruption.span(run.settings.train.span) if corruption else (0, 0)
        return TrustLoop(Context(self.trust, run.seed, observations, actions, actors), window)

    def reviewer_metrics(self, state: State) -> dict[str, float]:
        from trustlab.papers.mtr.trust.loop import metrics

        return metrics(state)

    def reviewer_curves(self) -> dict[str, str]:
        return {"trust": TRUST_LABEL} if self.trust else {}


def _ppo_with(**trust: Any) -> dict[str, Any]:
    return {"kind": "ppo", "trust": trust}


PRESETS: dict[str, dict[str, Any]] = {
    "sd-ppo": _ppo_with(monitor="dynamics", estimator="mixture", regulator="weight"),
    "sd-shuffled": _ppo_with(monitor="dynamics", estimator="mixture", regulator="shuffle"),
    "sd-constant": _ppo_with(monitor="dynamics", estimator="mixture", regulator="constant"),
    "oracle-ppo": _ppo_with(monitor="none", estimator="oracle", regulator="weight"),
    "repair-ppo": _ppo_with(monitor="residual", estimator="inlier", regulator="repair"),
    "regressed-ppo": _ppo_with(monitor="regression", estimator="never", regulator="repair"),
    "distributional-ppo": _ppo_with(monitor="bins", estimator="never", regulator="repair"),
}
