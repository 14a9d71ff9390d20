"""Building, training and restoring a stock RLlib algorithm for one run."""

import itertools
import logging
import math
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from typing import Any, cast

import gymnasium
import numpy as np
import torch
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.core import DEFAULT_MODULE_ID, Columns
from ray.rllib.core.distribution.torch.torch_distribution import TorchSquashedGaussian
from ray.rllib.core.rl_module import RLModule
from ray.rllib.utils.spaces.space_utils import unsquash_action

from trustlab.errors import InputError
from trustlab.plugin import (
    Engine,
    Policy,
    Run,
    RunSettings,
    Snapshot,
    Train,
    evaluation_due,
    task_of,
)
from trustlab.streams import stream
from trustlab.trainers.rllib.config import configure
from trustlab.trainers.rllib.settings import RLlibSettings


def check(settings: RunSettings) -> None:
    """Raises InputError for a key that RLlib lacks, or an algorithm that can't act in this task."""
    logging.disable(logging.WARNING)  # RLlib's notices about its own APIs would reach the user's terminal.
    try:
        _new_module(configure(settings), Run(settings, 0))
    finally:
        logging.disable(logging.NOTSET)


def stored_policy(run: Run, snapshot: Snapshot) -> Policy:
    config = configure(run.settings)
    module = _new_module(config, run)
    module.set_state(snapshot.state["weights"])
    return _greedy(module, config)


class _Copy(gymnasium.Env):
    """One copy of a run's task. Its episodes follow the run's streams, whatever seed RLlib passes."""

    def __init__(self, run: Run) -> None:
        self.batch = task_of(run.settings).batch([run], 1)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, self.batch.observation_space.shape)
        self.action_space = self.batch.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        return self.batch.observe()[0, 0].astype(np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        step = self.batch.step(np.nan_to_num(action)[None, None])
        successor = step.successors[0, 0].astype(np.float32)
        return successor, step.rewards.item(), step.terminated.item(), step.truncated.item(), {}

    def close(self) -> None:
        self.batch.close()


def _build(run: Run, engine: Engine) -> Any:
    config, numbers = configure(run.settings), itertools.count()
    share = Train(steps=math.ceil(run.settings.train.steps / config.num_envs_per_env_runner))
    settings = run.settings.model_copy(update={"train": share})

    class RunsTask(_Copy):
        def __init__(self, context: Any) -> None:
            # RLlib would give copy i the seed + i, and so the episodes of a neighbouring seed.
            number = next(numbers)
            super().__init__(Run(settings, _draw(run, f"copy {number}") if number else run.seed))

    config.environment(RunsTask).debugging(seed=_draw(run, "rllib"))
    config.learners(num_gpus_per_learner=int(engine.device == "cuda"))
    # Tune's default is a new folder in the home directory.
    original = cast(type, config.algo_class)
    tidy = type(original.__name__, (original,), {"_setup_logdir": lambda self: None})
    algorithm = tidy(config)
    if algorithm.local_replay_buffer is not None:
        algorithm.local_replay_buffer.rng = stream(run.seed, "replay")  # RLlib leaves it unseeded.
    return algorithm


def _draw(run: Run, name: str) -> int:
    return int(stream(run.seed, name).integers(2**31))


def train(run: Run, engine: Engine) -> Generator[Snapshot]:
    agent, end = cast(RLlibSettings, run.settings.agent), run.settings.train.steps
    with ExitStack() as stack:
        algorithm = _build(run, engine)
        stack.callback(algorithm.stop)
        policy, evaluator = _greedy(algorithm.get_module(), algorithm.config), None
        if (task := task_of(run.settings)).evaluated_in_training:
            evaluator = stack.enter_context(closing(task.evaluator([run], agent.eval_episodes)))
        batches = [env.unwrapped.batch for env in algorithm.env_runner.env.unwrapped.envs]
        steps, returns = 0, []
        while steps < end:
            before, steps = steps, int(algorithm.train()["num_env_steps_sampled_lifetime"])
            weights = {name: array.copy() for name, array in algorithm.get_module().get_state().items()}
            sound = all(np.isfinite(array).all() for array in weights.values())
            sound &= not any(np.any(getattr(batch, "broken", False)) for batch in batches)
            if sound and evaluator and evaluation_due(before, steps, agent.eval_every, end):
                value = float(evaluator.returns(lambda x: policy(x[0])[None], steps).mean())
                if sound := math.isfinite(value):
                    returns.append((steps, value))
            curves = {"return": list(returns)} if returns else {}
            if not sound:
                note = f"Diverged after step {before}: its weights or its simulation stopped being finite."
                yield Snapshot(end, {}, curves, diverged=True, notes=[note])
                return
            yield Snapshot(steps, {"weights": weights}, curves)


def _new_module(config: AlgorithmConfig, run: Run) -> RLModule:
    with _Copy(run) as env:
        spaces = {DEFAULT_MODULE_ID: (env.observation_space, env.action_space)}
    name = cast(type, config.algo_class).__name__
    if name == "DQN" and not isinstance(env.action_space, gymnasium.spaces.Discrete):
        raise InputError(f"DQN needs discrete actions, and {run.settings.env.id} has none; try SAC or PPO")
    try:
        return config.get_rl_module_spec(spaces=spaces, inference_only=True).build()
    except Exception as error:
        raise InputError(f"RLlib can't make {name}'s network for {run.settings.env.id}: {error}") from error


def _greedy(module: Any, config: AlgorithmConfig) -> Callable[[np.ndarray], np.ndarray]:
    def act(observations: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            outputs = module.forward_inference({Columns.OBS: torch.tensor(observations, dtype=torch.float32)})
        if (actions := outputs.get(Columns.ACTIONS)) is None:
            distribution = module.get_inference_action_dist_cls().from_logits(
                outputs[Columns.ACTION_DIST_INPUTS]
            )
            actions = distribution.to_deterministic().sample()
            if isinstance(distribution, TorchSquashedGaussian):
                actions = actions.tanh()  # RLlib's deterministic form leaves the squashing out.
        if config.normalize_actions:
            return unsquash_action(actions.numpy(), module.action_space)
        return actions.numpy()

    return act
