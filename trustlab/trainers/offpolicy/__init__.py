"""Algorithms that learn from replay, for a pack of runs. Ray and torch are imported only when needed."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import cast

from trustlab.packed import replay_files
from trustlab.packed.native.library import available
from trustlab.packed.replay import JUDGED, bytes_a_transition
from trustlab.packed.review import ReviewedSettings
from trustlab.packed.trial import try_stepping
from trustlab.plugin import (
    Engine,
    Evaluation,
    Metrics,
    Plugin,
    Policy,
    Run,
    RunSettings,
    Snapshot,
    Spaces,
    Trainer,
    Training,
    task_of,
)
from trustlab.trainers.offpolicy import choice
from trustlab.trainers.offpolicy.settings import (
    DQNSettings,
    OffPolicySettings,
    OwnSettings,
    SACSettings,
    TD3Settings,
)

MULTIPLY_ADDS_A_SECOND = {"fused": 20e9, "torch": 8e9}
"""What whole runs reach on one recent core, roughly."""
SHORT_EPISODE = 10
"""Memory is reckoned for episodes this short, each of which leaves one more observation."""


class OffPolicyTrainer(Trainer):
    has_policy = evaluates_in_training = True
    passes = 14
    """Products with a network's weights, for each sample of an update."""
    scheduled: tuple[str, ...] = ()

    def check(self, settings: RunSettings) -> None:
        choice.check(settings)

    def start(self, runs: Sequence[Run], snapshots: Sequence[Snapshot] | None, engine: Engine) -> Training:
        from trustlab.packed.training import PackTraining
        from trustlab.trainers.offpolicy.algorithm import PackOffPolicy

        try:
            return PackTraining(PackOffPolicy, runs, snapshots, engine)
        except replay_files.LostReplay as lost:
            if len(runs) > 1:  # The sweep then parts the pack, so that the others go on.
                raise
            training = PackTraining(PackOffPolicy, runs, None, engine)
            training.algorithm.note(f"Trained again from its start: {lost}.")
            return training

    def evaluate(self, run: Run, snapshot: Snapshot, evaluation: Evaluation) -> Metrics:
        """By now the last checkpoint is stored, so none needs a finished run's replay."""
        if snapshot.state["replay"] is None:
            replay_files.drop(run.folder)
        agent, metrics = (
            cast(ReviewedSettings, run.settings.agent),
            super().evaluate(run, snapshot, evaluation),
        )
        return agent.with_reviewer_metrics(metrics, snapshot.state.get("trust"))

    def policy(self, run: Run, snapshot: Snapshot) -> Policy:
        from trustlab.trainers.offpolicy import policy

        return policy.Policy(run.settings, snapshot)

    def export(self, run: Run, snapshot: Snapshot, folder: Path) -> Path:
        from trustlab.trainers.offpolicy.export import export

        return export(run.settings, snapshot, folder)

    def curves(self, settings: RunSettings) -> dict[str, str]:
        rewards = {"train_reward": "training reward a step"}
        if task_of(settings).evaluated_in_training:
            rewards = {"return": "return in evaluation", "train_return": "return in training"}
        return (
            rewards
            | cast(ReviewedSettings, settings.agent).reviewer_curves()
            | {"critic_loss": "critic's loss"}
        )

    def cannot_continue(self, settings: RunSettings) -> str | None:
        dropped = 'its replay buffer was dropped at its end; "train.horizon" keeps it'
        return None if choice.keeps_buffer(settings) else dropped

    def schedules(self, settings: RunSettings) -> list[str]:
        return [*self.scheduled, *["agent.lr_decay"] * getattr(settings.agent, "lr_decay", False)]

    def can_fuse(self) -> bool:
        return available()

    def bytes_a_run(self, run: Run) -> float:
        agent, spaces = choice.agent_of(run.settings), task_of(run.settings).spaces(run.settings)
        each = bytes_a_transition(spaces.width, choice.action_size(spaces)) + 4 * spaces.width / SHORT_EPISODE
        each += 4 * JUDGED if cast(ReviewedSettings, run.settings.agent).reviewer_needs() else 0
        # Three networks, each with a target, a gradient, two moments, and a minibatch's activations.
        networks = 3 * 4 * (5 * _weights(agent, spaces) + 4 * agent.minibatch * sum(agent.hidden))
        return min(agent.buffer, run.settings.train.steps) * each + networks

    def seconds_a_step(self, run: Run, engine: Engine) -> float:
        agent, spaces = choice.agent_of(run.settings), task_of(run.settings).spaces(run.settings)
        products = self.passes * agent.minibatch * agent.updates / agent.batch
        return (
            try_stepping(run)[0] + products * _weights(agent, spaces) / MULTIPLY_ADDS_A_SECOND[engine.update]
        )


def _weights(agent: OffPolicySettings, spaces: Spaces) -> int:
    return sum(a * b for a, b in pairwise((spaces.features, *agent.hidden, choice.action_size(spaces))))


class SACTrainer(OffPolicyTrainer):
    settings = SACSettings


class TD3Trainer(OffPolicyTrainer):
    settings, passes = TD3Settings, 12


class DQNTrainer(OffPolicyTrainer):
    settings, passes = DQNSettings, 4
    scheduled = ("agent.exploration_fraction",)


class OwnTrainer(OffPolicyTrainer):
    settings = OwnSettings
    selected_by_key = builds_on_presets = True
    scheduled = ("agent.algorithm",)  # It may read `progress`.

    def check(self, settings: RunSettings) -> None:
        from trustlab.trainers.offpolicy.rehearsal import rehearse

        super().check(settings)
        rehearse(settings, task_of(settings).spaces(settings))


sac_plugin = Plugin(trainers=[SACTrainer()], presets={"sac": {"kind": "sac"}})
td3_plugin = Plugin(trainers=[TD3Trainer()], presets={"td3": {"kind": "td3"}})
dqn_plugin = Plugin(trainers=[DQNTrainer()], presets={"dqn": {"kind": "dqn"}})
own_plugin = Plugin(trainers=[OwnTrainer()])
