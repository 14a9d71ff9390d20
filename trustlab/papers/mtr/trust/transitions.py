"""The inputs of a reward model, and the latest of them."""

import numpy as np
from gymnasium.spaces import Box, Discrete, flatdim

from trustlab.papers.mtr.trust.parts import Context, Experience, Monitor
from trustlab.plugin import State


def inputs_of(experience: Experience, context: Context) -> np.ndarray:
    """State, successor and the action as the environment took it, side by side: `[n, inputs]`, float32."""
    space = context.action_space
    if isinstance(space, Discrete):
        actions = experience.actions.reshape(-1, 1) == np.arange(int(space.n))
    elif isinstance(space, Box):
        actions = np.clip(experience.actions, space.low, space.high)
    else:
        actions = experience.actions
    parts = [experience.raw_observations, experience.raw_successors, actions]
    return np.nan_to_num(np.concatenate(parts, axis=1).clip(-1e15, 1e15)).astype(np.float32)


def input_width(context: Context) -> int:
    """The columns of `inputs_of`, at most."""
    return int(2 * flatdim(context.observation_space) + flatdim(context.action_space))


def scaling(values: np.ndarray) -> np.ndarray:
    """The centre and the scale of each column, `[2, columns]`. A constant one has the scale 1."""
    scale = values.std(axis=0, dtype=np.float64)
    return np.stack([values.mean(axis=0, dtype=np.float64), np.where(scale > 1e-8, scale, 1)]).astype(
        values.dtype
    )


def standardised(inputs: np.ndarray, centre_and_scale: np.ndarray) -> np.ndarray:
    return np.clip((inputs - centre_and_scale[0]) / centre_and_scale[1], -10, 10)


class Remembering(Monitor):
    """A monitor that keeps the latest `history` transitions, or a whole rollout if that is longer.

    A review of replay brings its own history, which may repeat the last one's, so then none is kept.
    """

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.memory: State = {}
        """`inputs` and `rewards`, oldest first, and whatever else the subclass must remember."""

    def remember(self, experience: Experience) -> tuple[np.ndarray, np.ndarray]:
        """Adds a rollout, and gives all the inputs and rewards that are kept."""
        settings = self.context.settings
        kept = max(0 if settings.replayed else settings.history, len(experience.rewards))
        fresh = {
            "inputs": inputs_of(experience, self.context),
            "rewards": experience.rewards.astype(np.float64),
        }
        for name, values in fresh.items():
            self.memory[name] = np.concatenate([self.memory.get(name, values[:0]), values])[-kept:]
        return self.memory["inputs"], self.memory["rewards"]

    def get_state(self) -> State:
        return self.memory

    def set_state(self, state: State) -> None:
        self.memory = state
