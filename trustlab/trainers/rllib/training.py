"""One run of a stock RLlib algorithm, which resumes from RLlib's own checkpoints."""

import math
import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from copy import deepcopy
from pathlib import Path
from typing import Any, cast

import gymnasium
import numpy as np
from ray import cloudpickle
from ray.rllib.utils.debug import update_global_seed_if_necessary

from trustlab.plugin import (
    Curves,
    Engine,
    Run,
    Snapshot,
    Spaces,
    State,
    Train,
    Training,
    evaluation_due,
    task_of,
)
from trustlab.streams import stream
from trustlab.trainers.rllib.config import configure
from trustlab.trainers.rllib.module import greedy, observation_space
from trustlab.trainers.rllib.settings import RLlibSettings

CHECKPOINTS, REPLAY = "_rllib", "replay.pkl"
INEXACT = (
    "Resumed from RLlib's own checkpoint, which holds no random generators: such a run is as sound as an "
    "uninterrupted one, but not equal to it."
)


class _Copy(gymnasium.Env):
    """One copy of a run's task. Its episodes follow the run's streams, whatever seed RLlib passes."""

    def __init__(self, run: Run) -> None:
        self.batch = task_of(run.settings).batch([run], 1)
        self.spaces = Spaces.of(self.batch).seen_by(run.settings.agent)
        self.observation_space = observation_space(self.spaces)
        self.action_space = self.batch.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        return self.spaces.scaled(self.batch.observe()[0, 0]).astype(np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        step = self.batch.step(
            np.nan_to_num(np.hstack(action) if isinstance(action, tuple) else action)[None, None]
        )
        successor = self.spaces.scaled(step.successors[0, 0]).astype(np.float32)
        return successor, step.rewards.item(), step.terminated.item(), step.truncated.item(), {}

    def close(self) -> None:
        self.batch.close()


def build(run: Run, engine: Engine) -> Any:
    config, made = configure(run.settings), [0]
    share = Train(steps=math.ceil(run.settings.train.steps / config.num_envs_per_env_runner))
    settings, seed = run.settings.model_copy(update={"train": share}), run.seed

    class RunsTask(_Copy):
        def __init__(self, context: Any) -> None:
            # RLlib would give copy i the seed + i, and so the episodes of a neighbouring seed.
            super().__init__(Run(settings, _draw(seed, f"copy {made[0]}") if made[0] else seed))
            made[0] += 1

    config.environment(RunsTask).debugging(seed=_draw(seed, "rllib"))
    config.learners(num_gpus_per_learner=int(engine.device == "cuda"))
    # Tune's default is a new folder in the home directory.
    original = cast(type, config.algo_class)
    tidy = type(original.__name__, (original,), {"_setup_logdir": lambda self: None})
    algorithm = tidy(config)
    if algorithm.local_replay_buffer is not None:
        algorithm.local_replay_buffer.rng = stream(seed, "replay")  # RLlib leaves it unseeded.
    return algorithm


def _draw(seed: int, name: str, *index: int) -> int:
    return int(stream(seed, name, *index).integers(2**31))


class StockTraining(Training):
    """A run whose RLlib checkpoint is gone starts again, and stands still until it has caught up."""

    def __init__(self, run: Run, stored: Snapshot | None, engine: Engine) -> None:
        self._agent, self._end = cast(RLlibSettings, run.settings.agent), run.settings.train.steps
        self._folder, task = run.folder and run.folder / CHECKPOINTS, task_of(run.settings)
        self._stored, self.steps = stored, stored.steps if stored else 0
        self._curves: Curves = {}
        self._notes: list[str] = []
        self._trained, self._diverged = 0, False
        with ExitStack() as stack:
            self._algorithm = build(run, engine)
            stack.callback(self._algorithm.stop)
            self._evaluator = None
            if task.evaluated_in_training:
                self._evaluator = stack.enter_context(
                    closing(task.evaluator([run], self._agent.eval_episodes))
                )
            self._batches = [env.unwrapped.batch for env in self._algorithm.env_runner.env.unwrapped.envs]
            self._spaces = Spaces.of(self._batches[0]).seen_by(self._agent)
            if (
                stored
                and self._folder
                and "batches" in stored.state
                and (self._folder / str(stored.steps)).is_dir()
            ):
                self._restore(stored, self._folder / str(stored.steps))
                update_global_seed_if_necessary("torch", _draw(run.seed, "rllib", stored.steps))
            self._close: Callable[[], None] = stack.pop_all().close

    def advance(self, until: int) -> None:
        deadline = time.monotonic() + 1
        while self.steps < until and time.monotonic() < deadline:
            before, self._trained = (
                self._trained,
                int(self._algorithm.train()["num_env_steps_sampled_lifetime"]),
            )
            self._diverged = not all(np.isfinite(array).all() for array in self._weights().values())
            self._diverged |= any(np.any(getattr(batch, "broken", False)) for batch in self._batches)
            due = evaluation_due(before, self._trained, self._agent.eval_every, self._end)
            if self._evaluator and due and not self._diverged:
                policy = greedy(self._algorithm.get_module(), self._algorithm.config, self._spaces)
                value = float(self._evaluator.returns(lambda x: policy(x[0])[None], self._trained).mean())  # noqa: B023
                self._diverged = not math.isfinite(value)
                info = {name: float(each[0]) for name, each in getattr(self._evaluator, "info", {}).items()}
                for name, found in ({"return": value} | info).items():
                    if math.isfinite(found):
                        self._curves.setdefault(name, []).append((self._trained, found))
            if self._diverged:
                self._notes.append(
                    f"Diverged after step {before}: its weights or its simulation stopped being finite."
                )
            self.steps = self._end if self._diverged else max(self.steps, self._trained)

    def snapshot(self, index: int) -> Snapshot:
        curves = deepcopy(self._curves)
        if self._diverged:
            return Snapshot(self._end, {}, curves, diverged=True, notes=list(self._notes))
        if self._stored and self.steps == self._stored.steps:
            return self._stored
        state: State = {"weights": self._weights(), "spaces": self._spaces.get_state()}
        if self._folder and self.steps < self._end:
            state["batches"] = [batch.get_state(0) for batch in self._batches]
            self._save(self._folder)
        self._stored = Snapshot(self.steps, state, curves, notes=list(self._notes))
        return self._stored

    def close(self) -> None:
        self._close()
        if self._folder and self.steps >= self._end:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _weights(self) -> State:
        return {name: array.copy() for name, array in self._algorithm.get_module().get_state().items()}

    def _save(self, folder: Path) -> None:
        """The checkpoint before stays, since the stored snapshot names it until this one replaces that."""
        for older in folder.glob("*"):
            if not self._stored or older.name != str(self._stored.steps):
                shutil.rmtree(older)
        self._algorithm.save_to_path(target := folder / str(self.steps))
        (target / REPLAY).write_bytes(cloudpickle.dumps(self._algorithm.local_replay_buffer))

    def _restore(self, stored: Snapshot, checkpoint: Path) -> None:
        self._algorithm.restore_from_path(checkpoint)
        self._algorithm.local_replay_buffer = cloudpickle.loads((checkpoint / REPLAY).read_bytes())
        for batch, state in zip(self._batches, stored.state["batches"], strict=True):
            batch.set_state(0, state)
        self._trained, self._curves = stored.steps, deepcopy(stored.curves)
        self._notes = [INEXACT]
