"""The paper's agents: Heuristic and Adaptive, which are PPO with shaped rewards, and the fixed rules."""

from collections.abc import Sequence
from typing import Annotated, Any, cast

from pydantic import Field

from trustlab.algorithms.ppo_settings import PPOSettings
from trustlab.papers.advisor.settings import AdvisorEvaluation, AdvisorSettings, ReferenceSettings
from trustlab.plugin import (
    Engine,
    EnvSettings,
    Evaluation,
    Metrics,
    Number,
    Run,
    Snapshot,
    Trainer,
    Training,
    Whole,
)

_SHAPING = ("advisor_save_bonus", "early_consult_bonus", "force_first_disagree")


class ShapedPPOSettings(PPOSettings):
    """The keys that the advisor task reads of an agent."""

    advisor_save_bonus: Number = 0.0
    """Advisor task, training only: a reward for taking advice that turns a wrong answer right."""
    early_consult_bonus: Number = 0.0
    """Advisor task, training only: a reward for taking advice in an episode's first steps."""
    early_consult_steps: Annotated[Whole, Field(ge=0)] = 3
    """How many of an episode's steps earn `early_consult_bonus`."""
    force_first_disagree: bool = False
    """Advisor task, training only: whether an episode's first disagreement always takes the advice."""

    def check(self, env: EnvSettings) -> None:
        super().check(env)
        shaping = [f"agent.{name}" for name in _SHAPING if getattr(self, name)]
        if shaping and not isinstance(env, AdvisorSettings):
            raise ValueError(
                f"{' and '.join(shaping)} can only shape trustlab/Advisor-v0; on {env.id} use the preset ppo"
            )


# Ancone and Chen, Appendix A.
_HEURISTIC: dict[str, Any] = {
    "kind": "ppo",
    "lr": 3e-4,
    "critic_lr": 3e-4,
    "lr_decay": False,
    "num_envs": 16,
    "rollout": 10,
    "epochs": 4,
    "gamma": 0.95,
    "entropy_weight": 0.01,
    "critic_gain": 1.0,
    "normalize_observations": False,
    "normalize_rewards": False,
    "early_consult_bonus": 0.1,
}

PRESETS: dict[str, dict[str, Any]] = {
    "heuristic": _HEURISTIC,
    "adaptive": _HEURISTIC | {"lr": 1e-4, "advisor_save_bonus": 0.7, "force_first_disagree": True},
}
FORMER_PRESETS = {
    name: {key: value for key, value in keys.items() if key != "critic_gain"}
    for name, keys in PRESETS.items()
}


class NoTraining(Training):
    """Reaches any step at once."""

    def __init__(self, steps: int) -> None:
        self.steps = steps

    def advance(self, until: int) -> None:
        self.steps = max(self.steps, until)

    def snapshot(self, index: int) -> Snapshot:
        return Snapshot(self.steps, {})


class ReferenceTrainer(Trainer):
    """The reference policies, none of which has anything to train."""

    settings = ReferenceSettings
    baseline_for = "ppo"

    def start(self, runs: Sequence[Run], snapshots: Sequence[Snapshot] | None, engine: Engine) -> NoTraining:
        return NoTraining(snapshots[0].steps if snapshots else 0)

    def evaluate(self, run: Run, snapshot: Snapshot, evaluation: Evaluation) -> Metrics:
        from trustlab.papers.advisor.task.evaluation import score
        from trustlab.papers.advisor.task.reference_policies import decider

        evaluation = cast(AdvisorEvaluation, evaluation)
        return score(decider(run, evaluation), run, evaluation)
