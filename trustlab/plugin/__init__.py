"""What a plugin is made of: trainers, tasks and their settings."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trustlab.plugin.defaults import Formerly
    from trustlab.plugin.registry import Contrast, Figure, Plugin, installed, task_of, trainer_of
    from trustlab.plugin.run import Run, RunSettings, Train
    from trustlab.plugin.score import Score, ScoredEvaluation
    from trustlab.plugin.settings import (
        AgentSettings,
        CodePath,
        Count,
        Device,
        EnvSettings,
        Evaluation,
        NonNegative,
        Number,
        OpenSettings,
        Positive,
        Probability,
        Seed,
        Settings,
        UpdatePath,
        Whole,
    )
    from trustlab.plugin.spaces import Spaces
    from trustlab.plugin.state import Curves, Metrics, Snapshot, State
    from trustlab.plugin.task import (
        LONGEST_EPISODE,
        BatchedEnv,
        Evaluator,
        PackPolicy,
        Phase,
        Policy,
        Step,
        Task,
        as_pack,
        begin_episodes,
    )
    from trustlab.plugin.trainer import Engine, Trainer, Training, evaluation_due
else:

    def __getattr__(name: str) -> object:
        """Names load when first used, since `status` needs neither pydantic nor NumPy."""
        homes = "state defaults settings run score spaces task registry trainer"
        for home in homes.split() if name in __all__ else ():
            if name in (names := vars(import_module(f"{__name__}.{home}"))):
                return globals().setdefault(name, names[name])
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "LONGEST_EPISODE",
    "AgentSettings",
    "BatchedEnv",
    "CodePath",
    "Contrast",
    "Count",
    "Curves",
    "Device",
    "Engine",
    "EnvSettings",
    "Evaluation",
    "Evaluator",
    "Figure",
    "Formerly",
    "Metrics",
    "NonNegative",
    "Number",
    "OpenSettings",
    "PackPolicy",
    "Phase",
    "Plugin",
    "Policy",
    "Positive",
    "Probability",
    "Run",
    "RunSettings",
    "Score",
    "ScoredEvaluation",
    "Seed",
    "Settings",
    "Snapshot",
    "Spaces",
    "State",
    "Step",
    "Task",
    "Train",
    "Trainer",
    "Training",
    "UpdatePath",
    "Whole",
    "as_pack",
    "begin_episodes",
    "evaluation_due",
    "installed",
    "task_of",
    "trainer_of",
]
