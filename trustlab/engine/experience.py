"""The latest steps of a pack, and samples of its earlier ones."""

from typing import Any, NamedTuple

import numpy as np

from trustlab.plugin import Spaces


class Transitions(NamedTuple):
    """A minibatch from replay: arrays `[runs, n, ...]`, with the fields of `algorithms.Batch`."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    successors: np.ndarray
    discounts: np.ndarray
    policy_weights: np.ndarray | None = None
    """With `value_weights`, only once rows are judged: the least weight among the steps that it spans."""
    value_weights: np.ndarray | None = None
    indices: np.ndarray | None = None
    memories: np.ndarray | None = None
    successor_memories: np.ndarray | None = None


class Experiences:
    """Arrays `[steps, runs, copies, ...]`, which the next steps overwrite."""

    def __init__(self, steps: int, runs: int, copies: int, spaces: Spaces, raw: Any, memory: int) -> None:
        shape, longer = (steps, runs, copies), (steps + 1, runs, copies)
        self.observations = np.zeros((*longer, spaces.features), np.float32)
        """As the networks take them. They have one more step: where the next ones begin."""
        self.masks = np.zeros((*longer, sum(spaces.choices)), bool) if spaces.masked else None
        """Which options were legal."""
        self.raw_observations = np.zeros((*shape, spaces.width), raw)
        """Filled in only for hooks, as `corrupted` is."""
        self.raw_successors = np.zeros((*shape, spaces.width), raw)
        columns = () if spaces.discrete else (len(spaces.choices) + len(spaces.low),)
        self.actions = np.zeros((*shape, *columns), np.float32 if len(spaces.low) else np.int64)
        """Those that the environment executed, in the policy's units."""
        self.rewards, self.true_rewards = np.zeros((2, *shape))
        self.corrupted, self.terminated, self.truncated = np.zeros((3, *shape), bool)
        self.memories, self.successor_memories = np.zeros((2, *shape, memory), np.float32)
        """Before each step, and after it but before any reset."""

    def inputs(self, at: Any) -> np.ndarray:
        """The observations at those steps, each followed by any mask."""
        if self.masks is None:
            return self.observations[at]
        return np.concatenate([self.observations[at], self.masks[at]], -1)


def by_run(array: np.ndarray) -> np.ndarray:
    """`[steps, runs, ...]` as `[runs, steps, ...]`."""
    return np.ascontiguousarray(array.swapaxes(0, 1))


def samples(array: np.ndarray) -> np.ndarray:
    """`[runs, steps, copies, ...]` as `[runs, n, ...]`, in the order that things happened."""
    return array.reshape(len(array), -1, *array.shape[3:])
