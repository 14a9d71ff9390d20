"""A stock RLlib algorithm's network on its own: to try it before training, and to act by afterwards."""

import logging
from pathlib import Path
from typing import Any, cast

import gymnasium
import numpy as np
import torch
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.core import DEFAULT_MODULE_ID, Columns
from ray.rllib.core.distribution.torch.torch_distribution import TorchSquashedGaussian
from ray.rllib.core.rl_module import RLModule
from ray.rllib.utils.spaces.space_utils import get_base_struct_from_space, unsquash_action

from trustlab.errors import InputError
from trustlab.plugin import Policy, RunSettings, Snapshot, Spaces, task_of
from trustlab.trainers.rllib.config import configure


def check(settings: RunSettings) -> None:
    """Raises InputError for a key that RLlib lacks, or an algorithm that can't act in this task."""
    logging.disable(logging.WARNING)  # RLlib's notices about its own APIs would reach the user's terminal.
    try:
        config, spaces = configure(settings), task_of(settings).spaces(settings)
        if spaces.masked:
            raise InputError(
                f"a stock RLlib algorithm would ignore the action mask of {settings.env.id}: "
                'use the preset ppo or dqn, or set "env.action_mask: false"'
            )
        _new_module(config, spaces, settings.env.id)
    finally:
        logging.disable(logging.NOTSET)


def stored_policy(settings: RunSettings, snapshot: Snapshot) -> Policy:
    return greedy(*_stored_module(settings, snapshot))


def export(settings: RunSettings, snapshot: Snapshot, folder: Path) -> Path:
    """As RLlib's own checkpoints hold it: it takes scaled pixels, and gives actions that it normalised."""
    _stored_module(settings, snapshot)[0].save_to_path(folder.resolve())
    return folder.resolve()


def observation_space(spaces: Spaces) -> gymnasium.Space:
    return gymnasium.spaces.Box(-np.inf, np.inf, (spaces.width,))


def greedy(module: Any, config: AlgorithmConfig, spaces: Spaces) -> Policy:
    def act(observations: np.ndarray) -> np.ndarray:
        inputs = torch.tensor(spaces.scaled(observations), dtype=torch.float32)
        with torch.no_grad():
            outputs = module.forward_inference({Columns.OBS: inputs})
        if (actions := outputs.get(Columns.ACTIONS)) is None:
            distribution = module.get_inference_action_dist_cls().from_logits(
                outputs[Columns.ACTION_DIST_INPUTS]
            )
            actions = distribution.to_deterministic().sample()
            if isinstance(distribution, TorchSquashedGaussian):
                actions = actions.tanh()  # RLlib's deterministic form leaves the squashing out.
        actions = tuple(part.numpy() for part in actions) if isinstance(actions, tuple) else actions.numpy()
        if config.normalize_actions:
            actions = unsquash_action(actions, get_base_struct_from_space(module.action_space))
        return np.hstack(actions) if isinstance(actions, tuple) else actions

    return act


def _stored_module(settings: RunSettings, snapshot: Snapshot) -> tuple[RLModule, AlgorithmConfig, Spaces]:
    config, stored = configure(settings), snapshot.state.get("spaces")
    spaces = Spaces.from_state(stored) if stored else task_of(settings).spaces(settings)
    module = _new_module(config, spaces, settings.env.id)
    module.set_state(snapshot.state["weights"])
    return module, config, spaces.seen_by(settings.agent)


def _new_module(config: AlgorithmConfig, spaces: Spaces, task: str) -> RLModule:
    name = cast(type, config.algo_class).__name__
    if name == "DQN" and not spaces.discrete:
        raise InputError(f"DQN needs discrete actions, and {task} has none; try SAC or PPO")
    try:
        both = {DEFAULT_MODULE_ID: (observation_space(spaces), spaces.action_space)}
        return config.get_rl_module_spec(spaces=both, inference_only=True).build()
    except Exception as error:
        raise InputError(f"RLlib can't make {name}'s network for {task}: {error}") from error
