"""The two experiments without reinforcement learning: the belief estimate and lock-in."""

from collections.abc import Sequence
from typing import cast

from trustlab.papers.mtr.experiments.settings import (
    BeliefSettings,
    BelieverSettings,
    ClassifierSettings,
    LabelsSettings,
)
from trustlab.papers.mtr.experiments.training import SequentialTraining
from trustlab.papers.mtr.trust.settings import TRUST_LABEL
from trustlab.plugin import (
    Engine,
    EnvSettings,
    Evaluation,
    Metrics,
    Phase,
    Run,
    RunSettings,
    Snapshot,
    Task,
    Trainer,
)


class BeliefTask(Task):
    settings = BeliefSettings


class LabelsTask(Task):
    settings = LabelsSettings

    def check(self, env: EnvSettings, evaluation: Evaluation) -> None:
        from trustlab.papers.mtr.experiments.labels import check

        check(cast(LabelsSettings, env))

    def phases(self, settings: RunSettings) -> list[Phase]:
        env, steps = cast(LabelsSettings, settings.env), settings.train.steps
        return [Phase("labels biased", env.window[0] * steps, env.window[1] * steps)] if env.flips else []


class BeliefTrainer(Trainer):
    settings = BelieverSettings

    def start(
        self, runs: Sequence[Run], snapshots: Sequence[Snapshot] | None, engine: Engine
    ) -> SequentialTraining:
        from trustlab.papers.mtr.experiments.belief import Believer

        return SequentialTraining(Believer, runs, snapshots)

    def evaluate(self, run: Run, snapshot: Snapshot, evaluation: Evaluation) -> Metrics:
        from trustlab.papers.mtr.experiments.belief import evaluate

        return evaluate(run, snapshot)

    def curves(self, settings: RunSettings) -> dict[str, str]:
        return {"belief_error": "belief error", "trust": TRUST_LABEL, "belief": "belief", "biased": "biased"}


class ClassifierTrainer(Trainer):
    settings = ClassifierSettings

    def start(
        self, runs: Sequence[Run], snapshots: Sequence[Snapshot] | None, engine: Engine
    ) -> SequentialTraining:
        from trustlab.papers.mtr.experiments.classifier import Classifier

        return SequentialTraining(Classifier, runs, snapshots)

    def evaluate(self, run: Run, snapshot: Snapshot, evaluation: Evaluation) -> Metrics:
        from trustlab.papers.mtr.experiments.classifier import evaluate

        return evaluate(run, snapshot)

    def curves(self, settings: RunSettings) -> dict[str, str]:
        return {"accuracy": "accuracy", "entropy": "entropy (nats)", "trust": TRUST_LABEL, "risk": "risk"}
