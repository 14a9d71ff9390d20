"""PPO for a pack of runs. Ray and torch are imported only when training starts."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

from trustlab.errors import InputError
from trustlab.packed.native.library import available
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
from trustlab.trainers.ppo.settings import PPOSettings

MULTIPLY_ADDS_A_SECOND = {"fused": 25e9, "torch": 5e9}
"""What whole runs reach on one recent core, roughly."""


class PPO(Trainer):
    settings = PPOSettings
    is_default = has_policy = evaluates_in_training = True

    def start(self, runs: Sequence[Run], snapshots: Sequence[Snapshot] | None, engine: Engine) -> Training:
        from trustlab.packed.training import PackTraining
        from trustlab.trainers.ppo.algorithm import PackPPO

        # A run goes on as it began, and the first release trained ReLU networks by torch alone.
        usual = "torch" if cast(PPOSettings, runs[0].settings.agent).activation == "relu" else engine.update
        if any(
            snapshot.state.get("update", usual) == "torch" != engine.update for snapshot in snapshots or ()
        ):
            engine = replace(engine, update="torch")
        return PackTraining(PackPPO, runs, snapshots, engine)

    def check(self, settings: RunSettings) -> None:
        agent, spaces = cast(PPOSettings, settings.agent), task_of(settings).spaces(settings)
        unfit = {
            "agent.network": agent.network,
            "an action mask": spaces.masked,
            "an action of several parts": spaces.choices and not spaces.discrete,
        }
        if needs := agent.reviewer_needs():
            agent.check_length(settings)
            for what in filter(unfit.get, unfit if needs.actors else ()):
                raise InputError(
                    f"agent.trust can't be used with {what} while its monitor reads earlier actors; "
                    "leave one of them out"
                    + ', as "env.action_mask: false" does'
                    * (what == "an action mask")
                )
            agent.reviewer(Run(settings, 0), spaces.observation_space, spaces.action_space, cast(Any, None))
        if agent.loss or agent.network:
            from trustlab.trainers.ppo.rehearsal import rehearse

            rehearse(agent, spaces)

    def cannot_continue(self, settings: RunSettings) -> None:
        return None

    def schedules(self, settings: RunSettings) -> list[str]:
        agent = cast(PPOSettings, settings.agent)
        decays = agent.lr_decay and "lr" not in agent.schedules()
        return ["agent.lr_decay"] * decays + [f"agent.schedule.{key}" for key in agent.schedule.given()]

    def evaluate(self, run: Run, snapshot: Snapshot, evaluation: Evaluation) -> Metrics:
        """A run that diverged is tested as it was before the update that broke it."""
        agent, metrics = cast(PPOSettings, run.settings.agent), super().evaluate(run, snapshot, evaluation)
        return agent.with_reviewer_metrics(metrics, snapshot.state["trust"])

    def policy(self, run: Run, snapshot: Snapshot) -> Policy:
        from trustlab.trainers.ppo import policy

        return policy.Policy(run.settings, snapshot)

    def export(self, run: Run, snapshot: Snapshot, folder: Path) -> Path:
        from trustlab.trainers.ppo.export import export

        return export(run, snapshot, folder)

    def curves(self, settings: RunSettings) -> dict[str, str]:
        if cast(PPOSettings, settings.agent).loss:
            return {}  # Its named numbers are known only once it trains.
        rewards = {"train_reward": "training reward a step"}
        if task_of(settings).evaluated_in_training:
            rewards = {"return": "return in evaluation", "train_return": "return in training"}
        return rewards | cast(PPOSettings, settings.agent).reviewer_curves() | {"entropy": "entropy (nats)"}

    def can_fuse(self) -> bool:
        return available()

    def bytes_a_run(self, run: Run) -> float:
        """Weights are held some dozen times: with Adam's moments, a gradient, and copies for snapshots."""
        agent = cast(PPOSettings, run.settings.agent)
        spaces, weights, activations = _sizes(run)
        sample = 36 * spaces.width + 16 * (agent.epochs + len(spaces.low) + len(spaces.choices)) + 128
        return (
            4 * (12 * weights + (2 * agent.minibatch + agent.batch // 2) * activations) + agent.batch * sample
        )

    def seconds_a_step(self, run: Run, engine: Engine) -> float:
        agent, stepping, weights = cast(PPOSettings, run.settings.agent), try_stepping(run)[0], _sizes(run)[1]
        rate = MULTIPLY_ADDS_A_SECOND[engine.update if agent.fuses else "torch"]
        return stepping + weights * (1 + 3 * agent.epochs) / rate * (2 if agent.loss or agent.network else 1)


def _sizes(run: Run) -> tuple[Spaces, int, int]:
    """With the weights of its two networks, and the numbers that they work out for one sample."""
    agent, spaces = cast(PPOSettings, run.settings.agent), task_of(run.settings).spaces(run.settings)
    if agent.network:
        from trustlab.trainers.ppo.rehearsal import sizes

        return spaces, *sizes(agent, spaces)
    widths = spaces.features, *agent.hidden, sum(spaces.choices) + len(spaces.low)
    return spaces, 2 * sum(inputs * outputs for inputs, outputs in pairwise(widths)), 4 * sum(widths[1:])


plugin = Plugin(trainers=[PPO()], presets={"ppo": {"kind": "ppo"}})
