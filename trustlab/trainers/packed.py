"""PPO, SAC, TD3, DQN and the user's own algorithms, in packs. Ray and torch are imported only when needed."""

import time
from collections.abc import Hashable, Sequence
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import numpy as np

from trustlab.algorithms.ppo_settings import PPOSettings
from trustlab.algorithms.settings import (
    DQNSettings,
    OffPolicySettings,
    OnPolicySettings,
    OwnSettings,
    SACSettings,
    TD3Settings,
)
from trustlab.engine import replay_files, resolve
from trustlab.engine.native.library import available
from trustlab.engine.replay import JUDGED, bytes_a_transition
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

MULTIPLY_ADDS_A_SECOND = 25e9
"""What whole runs reach on one recent core, roughly."""
SECONDS_AN_EAGER_UPDATE = 2.5e-3
SHORT_EPISODE = 10
"""Replay's memory is reckoned for episodes this short, each of which leaves one more observation."""
TIMED_COPIES, TIMED_STEPS, TIMED_SECONDS = 4, 2000, 0.1

_timed: dict[Hashable, float] = {}


class PackTraining(Training):
    """RLlib's algorithm, as a sweep drives it."""

    def __init__(self, runs: Sequence[Run], snapshots: Sequence[Snapshot] | None, engine: Engine) -> None:
        from trustlab.rllib.algorithm import PackAlgorithm

        states = [each.state for each in snapshots or () if not each.diverged]
        if any(state.get("update") == "torch" for state in states):  # A run goes on as it began.
            engine = Engine("torch", engine.device)
        fuse = all("parameters" in state.get("policy", ()) for state in states)
        self.algorithm = PackAlgorithm(PackAlgorithm.get_default_config().pack(runs, engine, fuse))
        self.update = self.algorithm.pack.update_path
        if snapshots is not None:
            self.exact = self.algorithm.resume(snapshots)
        self.steps = self.algorithm.steps

    def advance(self, until: int) -> None:
        self.algorithm.advance(until)
        self.steps = self.algorithm.steps

    def snapshot(self, index: int) -> Snapshot:
        return self.algorithm.snapshot(index)

    def close(self) -> None:
        self.algorithm.stop()


class PackedTrainer(Trainer):
    has_policy = evaluates_in_training = True
    passes = 14
    """With replay: products with a network's weights, for each sample of an update."""
    scheduled: tuple[str, ...] = ()

    def check(self, settings: RunSettings) -> None:
        resolve.check(settings)
        keys = "algorithm", "loss", "network", "optimizer", "recurrent", "sequence"
        if any(getattr(settings.agent, key, None) for key in keys):
            from trustlab.engine.dry_run import dry_run

            dry_run(settings, task_of(settings).spaces(settings))

    def start(self, runs: Sequence[Run], snapshots: Sequence[Snapshot] | None, engine: Engine) -> Training:
        try:
            return PackTraining(runs, snapshots, engine)
        except replay_files.LostReplay as lost:
            if len(runs) > 1:  # The sweep then parts the pack, so that the others go on.
                raise
            training = PackTraining(runs, None, engine)
            training.algorithm.note(f"Trained again from its start: {lost}.")
            return training

    def evaluate(self, run: Run, snapshot: Snapshot, evaluation: Evaluation) -> Metrics:
        """By now the last checkpoint is stored, so none needs a finished run's replay."""
        if snapshot.state.get("replay", ()) is None:
            replay_files.drop(run.folder)
        metrics = super().evaluate(run, snapshot, evaluation)
        state = snapshot.state.get("trust")
        if state and (measured := resolve.hook_settings(run.settings).hook_metrics(state)):
            metrics["clean"] = metrics.get("clean", {}) | measured
        return metrics

    def policy(self, run: Run, snapshot: Snapshot) -> Policy:
        from trustlab.engine import policy

        return policy.Policy(run.settings, snapshot)

    def export(self, run: Run, snapshot: Snapshot, folder: Path) -> Path:
        from trustlab.rllib.module import export

        return export(run, snapshot, folder)

    def curves(self, settings: RunSettings) -> dict[str, str]:
        agent = settings.agent
        if not isinstance(agent, PPOSettings | OffPolicySettings) or getattr(agent, "loss", None):
            return {}  # What the user's code logs is known only once it trains.
        rewards = {"train_reward": "training reward a step"}
        if task_of(settings).evaluated_in_training:
            rewards = {"return": "return in evaluation", "train_return": "return in training"}
        is_ppo = isinstance(agent, PPOSettings)
        own = {"entropy": "entropy (nats)"} if is_ppo else {"critic_loss": "critic's loss"}
        return rewards | agent.hook_curves() | own

    def cannot_continue(self, settings: RunSettings) -> str | None:
        if isinstance(resolve.agent_of(settings), OffPolicySettings) and not resolve.keeps_buffer(settings):
            return 'its replay buffer was dropped at its end; "train.horizon" keeps it'
        return None

    def schedules(self, settings: RunSettings) -> list[str]:
        agent = settings.agent
        given = agent.schedule.given() if isinstance(agent, PPOSettings) else {}
        decays = getattr(agent, "lr_decay", False) and "lr" not in given
        return [
            *self.scheduled,
            *["agent.lr_decay"] * decays,
            *["agent.prioritized"] * getattr(agent, "prioritized", False),
            *(f"agent.schedule.{key}" for key in given),
        ]

    def can_fuse(self) -> bool:
        return available()

    def bytes_a_run(self, run: Run) -> float:
        """Weights are held some dozen times: with Adam's moments, a gradient, and copies for snapshots."""
        agent, task = resolve.agent_of(run.settings), task_of(run.settings)
        spaces, (weights, activations, memory) = task.spaces(run.settings), _sizes(run)
        if isinstance(agent, OffPolicySettings):
            observation = spaces.width * (1 if spaces.in_bytes else 4)
            each = bytes_a_transition(observation, resolve.action_size(spaces), memory)
            each += 5 * 8 * agent.prioritized  # In the tree, in a snapshot, and thrice as that is encoded.
            each += 4 * JUDGED if resolve.hook_settings(run.settings).hook_requirements() else 0
            experience = min(agent.buffer, run.settings.train.steps) * (each + observation / SHORT_EPISODE)
            experience *= 1 + 2 / replay_files.PIECES  # A piece is copied, and again as it is written.
            numbers = 8 * weights + 3 * agent.minibatch * (activations + 2 * spaces.width)
        else:
            columns = agent.epochs + len(spaces.low) + len(spaces.choices)
            experience = agent.batch * (48 * (spaces.width + memory) + 16 * columns + 128)
            numbers = 12 * weights + (2 * agent.minibatch + agent.batch // 2) * activations
        return experience + 4 * numbers + task.bytes_a_run(run.settings)

    def seconds_a_step(self, run: Run, engine: Engine) -> float:
        agent = resolve.agent_of(run.settings)
        if isinstance(agent, OffPolicySettings):
            updates, passes = agent.updates / agent.batch, self.passes / 2
        else:
            updates, passes = agent.epochs / agent.minibatch, 3 + 1 / agent.epochs
        arithmetic = passes * agent.minibatch * _sizes(run)[0] / MULTIPLY_ADDS_A_SECOND
        overhead = SECONDS_AN_EAGER_UPDATE * (engine.update == "torch")
        return _seconds_an_env_step(run) + updates * (arithmetic + overhead)


def _seconds_an_env_step(run: Run) -> float:
    """In CPU time, from a few random steps of each kind of environment."""
    if (shape := (run.settings.env.id, run.settings.env.shape())) not in _timed:
        with closing(task_of(run.settings).batch([run], TIMED_COPIES)) as batch:
            spaces, rng = Spaces.of(batch), np.random.default_rng(0)
            actions = spaces.random(rng, batch.observe())
            began, steps = time.process_time(), 0
            while steps < TIMED_STEPS and time.process_time() - began < TIMED_SECONDS:
                batch.step(spaces.random(rng, batch.observe()) if spaces.masked else actions)
                steps += TIMED_COPIES
            _timed[shape] = (time.process_time() - began) / steps
    return _timed[shape]


def _sizes(run: Run) -> tuple[int, int, int]:
    """The weights of two of its networks, the numbers that they work out for one sample, and its memory's."""
    agent, spaces = resolve.agent_of(run.settings), task_of(run.settings).spaces(run.settings)
    own = agent.kind == "algorithm" or getattr(agent, "network", None) or getattr(agent, "recurrent", None)
    if own or agent.convolutions_for(spaces):
        from trustlab.engine.dry_run import sizes

        weights, outputs, memory = sizes(run.settings, spaces)
        return weights, (2 if isinstance(agent, OnPolicySettings) else 4) * outputs + 4 * memory, memory
    widths = spaces.features, *agent.hidden, sum(spaces.choices) + len(spaces.low)
    return 2 * sum(inputs * outputs for inputs, outputs in pairwise(widths)), 4 * sum(widths[1:]), 0


class PPOTrainer(PackedTrainer):
    settings, is_default = PPOSettings, True


class SACTrainer(PackedTrainer):
    settings = SACSettings


class TD3Trainer(PackedTrainer):
    settings, passes = TD3Settings, 12


class DQNTrainer(PackedTrainer):
    settings, passes = DQNSettings, 4
    scheduled = ("agent.exploration_fraction",)


class OwnTrainer(PackedTrainer):
    settings = OwnSettings
    selected_by_key = builds_on_presets = True
    scheduled = ("agent.algorithm",)  # It may read `progress`.


ppo_plugin = Plugin(trainers=[PPOTrainer()], presets={"ppo": {"kind": "ppo"}})
sac_plugin = Plugin(trainers=[SACTrainer()], presets={"sac": {"kind": "sac"}})
td3_plugin = Plugin(trainers=[TD3Trainer()], presets={"td3": {"kind": "td3"}})
dqn_plugin = Plugin(trainers=[DQNTrainer()], presets={"dqn": {"kind": "dqn"}})
own_plugin = Plugin(trainers=[OwnTrainer()])
