"""Gives each trainer that takes an experience hook the key `agent.trust`."""

import warnings
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, Self

from pydantic import model_validator

from trustlab.algorithms.hooks import Actors, ExperienceHook, HookRequirements, HookSettings
from trustlab.algorithms.ppo_settings import PPOSettings
from trustlab.algorithms.settings import DQNSettings, OwnSettings, SACSettings, TD3Settings
from trustlab.errors import InputError, Notice
from trustlab.papers.mtr.trust.settings import (
    PRESETS,
    REMOVED,
    TRUST_LABEL,
    ReplayTrustSettings,
    TrustSettings,
)
from trustlab.plugin import AgentSettings, Run, RunSettings, State
from trustlab.plugin.trainer import in_format_1

if TYPE_CHECKING:
    from gymnasium import Space

    class Base(HookSettings):
        trust: Any

else:
    Base = object  # As a model, it would bring its own `kind` and configuration in place of the trainer's.


class Trusting(Base):
    """The loop as an agent's experience hook."""

    def imports(self) -> list[str]:
        return super().imports() + (self.trust.imports() if self.trust else [])

    def hook_requirements(self) -> HookRequirements | None:
        if (trust := self.trust) is None:
            return None
        actors = trust.monitor == "dynamics" or ":" in trust.monitor
        pace = (trust.every, trust.history) if trust.replayed else ()
        return HookRequirements(actors, trust.weighs, trust.snapshots == "minibatch", *pace)

    def check_length(self, settings: RunSettings) -> None:
        if self.trust is None:
            return
        trust, steps = self.trust, max(settings.train.steps, settings.train.span)
        samples = steps // trust.every * trust.history if trust.replayed else steps
        if trust.estimator == "mixture" and trust.interval > samples:
            message = (
                f'"agent.trust.interval" is {trust.interval:,}, but a run reviews at most {samples:,} '
                "samples, so it would train as if it had no trust loop; lower the interval, or train longer"
            )
            if not in_format_1(settings):
                raise InputError(message)
            warnings.warn(message, Notice, stacklevel=1)  # A stored sweep must be able to go on.

    def make_hook(
        self, run: Run, observations: "Space", actions: "Space", actors: Actors
    ) -> ExperienceHook | None:
        if self.trust is None:
            return None
        for role in (role for role, name in REMOVED.items() if getattr(self.trust, role) == name):
            raise InputError(
                f'the {role} "{REMOVED[role]}" belongs to the first reward repair, which erased rare rewards '
                "and is gone. Its stored runs open, but can't train: leave their arm out, or use "
                '"repair-ppo" or "trust: repair" in a sweep with a new name'
            )
        from trustlab.papers.mtr.trust.loop import TrustLoop
        from trustlab.papers.mtr.trust.parts import Context

        corruption, bonus = (getattr(run.settings.env, key, None) for key in ("corruption", "rare_bonus"))
        window = corruption.span(run.settings.train.span) if corruption else (0, 0)
        return TrustLoop(Context(self.trust, run.seed, observations, actions, actors), window, bonus)

    def hook_metrics(self, state: State) -> dict[str, float]:
        from trustlab.papers.mtr.trust.loop import metrics

        return metrics(state)

    def hook_curves(self) -> dict[str, str]:
        return {"trust": TRUST_LABEL} if self.trust else {}


class TrustingPPOSettings(Trusting, PPOSettings):
    trust: TrustSettings | None = None
    """The Monitor–Trust–Regulator loop. Left out, all experience is trusted."""


class TrustingReplay(Trusting):
    def shape(self) -> Hashable:
        """Runs share a pack whatever their loops."""
        return super(TrustingReplay, self.model_copy(update={"trust": None})).shape()


class TrustingSACSettings(TrustingReplay, SACSettings):
    trust: ReplayTrustSettings | None = None
    """The Monitor–Trust–Regulator loop, on the replay. Left out, all experience is trusted."""


class TrustingTD3Settings(TrustingReplay, TD3Settings):
    trust: ReplayTrustSettings | None = None
    """The Monitor–Trust–Regulator loop, on the replay. Left out, all experience is trusted."""


class TrustingDQNSettings(TrustingReplay, DQNSettings):
    trust: ReplayTrustSettings | None = None
    """The Monitor–Trust–Regulator loop, on the replay. Left out, all experience is trusted."""

    @model_validator(mode="after")
    def _has_the_loss(self) -> Self:
        if self.trust and self.trust.losses == "policy":
            raise ValueError('DQN has no policy loss, so "agent.trust.losses" must be both')
        return self


class TrustingOwnSettings(TrustingReplay, OwnSettings):
    trust: ReplayTrustSettings | None = None
    """The Monitor–Trust–Regulator loop, on the replay. Left out, all experience is trusted."""

    @model_validator(mode="before")
    @classmethod
    def _from_preset(cls, given: Any) -> Any:
        """An algorithm's preset is read only with its code, which knows nothing of trust."""
        parts = isinstance(given, dict) and PRESETS.get(str(given.get("preset")), {}).get("trust")
        if not parts:
            return given
        own = given.get("trust", {})
        return given | {"trust": parts | own if isinstance(own, dict) and "name" not in own else own}

    def for_rollouts(self) -> Self:
        if self.trust and self.trust.every != ReplayTrustSettings().every:
            raise InputError(
                f'"agent.trust.every" is for replay, and "{self.algorithm}" reviews each rollout'
            )
        trust = self.trust and TrustSettings.model_validate(self.trust.model_dump(exclude={"every"}))
        return self.model_copy(update={"trust": trust})


EXTENSIONS: list[type[AgentSettings]] = [
    TrustingPPOSettings,
    TrustingSACSettings,
    TrustingTD3Settings,
    TrustingDQNSettings,
    TrustingOwnSettings,
]
