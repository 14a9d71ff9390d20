"""Settings of the Monitor–Trust–Regulator loop (Zhang, Yao, Li and Yang), and its presets."""

from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import Field, JsonValue, ValidationInfo, field_validator, model_validator

from trustlab.plugin import Count, Positive, Settings, Whole
from trustlab.usercode import is_import_path

Descriptor = Literal["drift", "entropy_variance", "consensus"]

FEWEST_SNAPSHOTS = 4
"""Weights are 1 until the window holds this many actors."""

TRUST_LABEL = "mean experience trust"

BUILT_IN = {
    "monitor": {
        "dynamics": "dynamics:Dynamics",
        "recurrence": "recurrence:Recurrence",
        "regression": "baselines:Regression",
        "bins": "baselines:Bins",
        "critic": "baselines:Critic",
        "none": "baselines:Blind",
    },
    "estimator": {
        "mixture": "mixture:StableComponent",
        "unsuspected": "recurrence:Unsuspected",
        "oracle": "baselines:Oracle",
        "always": "baselines:Always",
        "never": "baselines:Never",
    },
    "regulator": {
        "weight": "regulators:Weight",
        "shuffle": "regulators:Shuffle",
        "constant": "regulators:Constant",
        "replace": "regulators:Replace",
        "repair": "regulators:Repair",
        "none": "regulators:Leave",
    },
}
"""For each role, where its parts are in this package."""
REMOVED = {"monitor": "residual", "estimator": "inlier"}
"""The parts of an earlier repair. Sweeps that name them open, but don't train."""
_PREDICTING = ("recurrence", "regression", "bins", "critic")

NAMED = {
    "repair": {"monitor": "recurrence", "estimator": "unsuspected", "regulator": "replace"},
    "audit": {"monitor": "recurrence", "estimator": "unsuspected", "regulator": "none"},
}
"""What `trust: NAME` stands for."""

Bins = Annotated[Whole, Field(ge=2, le=256)]


class CriticSettings(Settings):
    """The `agent.trust.critic` section: the distributional reward critic."""

    bins: Bins | Annotated[tuple[Bins, ...], Field(min_length=3, max_length=32)] = tuple(range(2, 17, 2))
    """How many divide the range of rewards. Given a list, a critic trains for each, and they vote."""
    lr: Positive = 1e-3
    """Adam's learning rate."""
    steps: Annotated[Count, Field(le=10_000)] = 40
    """Gradient steps for each rollout, each on the whole `history`."""


class TrustSettings(Settings):
    """The `agent.trust` section. The defaults are the paper's self-diagnosis.

    In place of the three parts, `trust: repair` and `trust: audit` name a set of them.
    """

    monitor: str = "dynamics"
    """What describes each sample: dynamics, recurrence, regression, bins, critic, none, or your
    `module:Class`."""
    estimator: str = "mixture"
    """What turns descriptors into trust: mixture, unsuspected, oracle, always, never, or your
    `module:Class`."""
    regulator: str = "weight"
    """What trust changes: weight, shuffle, constant, replace, repair, none, or your `module:Class`."""
    descriptors: tuple[Descriptor, ...] = ("drift", "entropy_variance", "consensus")
    """What the dynamics monitor reports. Drift (the KL between consecutive actors) is required."""
    window: Annotated[Whole, Field(ge=FEWEST_SNAPSHOTS, le=1000)] = 50
    """N: how many of the latest actors the dynamics monitor keeps."""
    thin: Annotated[Whole, Field(ge=FEWEST_SNAPSHOTS)] | None = None
    """Evaluate at most this many of the window's actors, which is cheaper. All of them if null."""
    snapshots: Literal["update", "minibatch"] = "update"
    """Whether the actor is kept once for each review (in PPO, each iteration) or after each minibatch."""
    interval: Count = 1000
    """K: the samples reviewed between fits of the mixture. In PPO, those are environment steps."""
    history: Annotated[Whole, Field(ge=16, le=1_000_000)] = 2048
    """How many of the latest samples the mixture, or a model of rewards, is fitted to."""
    losses: Literal["policy", "both"] = "policy"
    """Whether weights multiply the policy loss alone or the value loss too."""
    critic: CriticSettings = CriticSettings()
    """Settings of the monitor `critic`."""
    options: dict[str, JsonValue] = Field(default={})
    """Settings for your own parts, which read them as `context.settings.options`."""

    replayed: ClassVar[bool] = False
    """Whether reviews are of replay, and so see a sample more than once."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        given = {"name": given} if isinstance(given, str) else given
        if not isinstance(given, dict) or "name" not in given:
            return given
        keys = dict(given)
        if (parts := NAMED.get(name := str(keys.pop("name")))) is None:
            raise ValueError(f'unknown trust "{name}"; use {" or ".join(NAMED)}, or give its parts')
        for role in (role for role in parts if keys.get(role, parts[role]) != parts[role]):
            raise ValueError(f'"{name}" has the {role} "{parts[role]}", not "{keys[role]}"; give only one')
        return keys | parts

    @field_validator("monitor", "estimator", "regulator")
    @classmethod
    def _is_known(cls, name: str, info: ValidationInfo) -> str:
        known = BUILT_IN[str(info.field_name)]
        if name not in (*known, REMOVED.get(str(info.field_name))) and not is_import_path(name):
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
            ("estimator", "unsuspected", ("recurrence",)),
            ("regulator", "repair", _PREDICTING),
            ("regulator", "replace", _PREDICTING),
        ):
            built_in = self.monitor in BUILT_IN["monitor"]
            if getattr(self, role) == name and built_in and self.monitor not in monitors:
                raise ValueError(
                    f'the {role} "{name}" can\'t read the monitor "{self.monitor}"; '
                    f"set monitor to {' or '.join(monitors)}, or choose another {role}"
                )
        if self.critic != CriticSettings() and self.monitor != "critic":
            raise ValueError(f'"critic" has no effect on the monitor "{self.monitor}"; remove it')
        return self

    @property
    def weighs(self) -> bool:
        """Whether the regulator may give weights."""
        return self.regulator not in ("replace", "repair", "none")

    def imports(self) -> list[str]:
        """The user's own parts, each as `module:Class`."""
        return [name for name in (self.monitor, self.estimator, self.regulator) if ":" in name]


class ReplayTrustSettings(TrustSettings):
    """The `agent.trust` section of an algorithm with replay."""

    every: Count = 250
    """Environment steps between reviews."""
    history: Annotated[Whole, Field(ge=16, le=1_000_000)] = 2048
    """The samples in a review: the new ones, and stored ones in turn, which are so judged again."""
    losses: Literal["policy", "both"] = "both"
    """Whether weights multiply the actor's loss alone or the critics' too."""

    replayed = True

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        if self.every > self.history:
            raise ValueError(f'"every" is {self.every:,}, so "history" must be at least that')
        return self


def _ppo_with(**trust: Any) -> dict[str, Any]:
    return {"kind": "ppo", "trust": trust}


def _sac_with(**trust: Any) -> dict[str, Any]:
    return {"kind": "sac", "trust": trust}


PRESETS: dict[str, dict[str, Any]] = {
    "sd-ppo": _ppo_with(monitor="dynamics", estimator="mixture", regulator="weight"),
    "sd-shuffled": _ppo_with(monitor="dynamics", estimator="mixture", regulator="shuffle"),
    "sd-constant": _ppo_with(monitor="dynamics", estimator="mixture", regulator="constant"),
    "oracle-ppo": _ppo_with(monitor="none", estimator="oracle", regulator="weight"),
    "repair-ppo": _ppo_with(**NAMED["repair"]),
    "regressed-ppo": _ppo_with(monitor="regression", estimator="never", regulator="repair"),
    "distributional-ppo": _ppo_with(monitor="bins", estimator="never", regulator="repair"),
    "critic-ppo": _ppo_with(monitor="critic", estimator="never", regulator="repair"),
    "sd-sac": _sac_with(monitor="dynamics", estimator="mixture", regulator="weight"),
    "repair-sac": _sac_with(**NAMED["repair"]),
}
FORMER_PRESETS = {
    "repair-ppo": _ppo_with(**REMOVED, regulator="repair"),
    "repair2-ppo": PRESETS["repair-ppo"],
}
