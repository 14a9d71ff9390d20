"""What is added to a task's rewards for the runs of a pack: true bonuses, and corruption."""

from collections.abc import Callable, Sequence

import numpy as np

from trustlab.errors import InputError
from trustlab.streams import stream
from trustlab.tasks.gym.settings import CorruptionSettings, GymSettings, Region
from trustlab.usercode import find_code

BLOCK = 2048
"""The number of steps whose corruption is drawn at once."""


class Regions:
    """One region for each run. None is everywhere."""

    def __init__(self, regions: Sequence[Region | None]) -> None:
        self._runs = np.arange(len(regions))
        self._feature = np.array([region.feature if region else 0 for region in regions])
        self._above = np.array([[region.above if region else -np.inf] for region in regions])

    def contain(self, observations: np.ndarray) -> np.ndarray:
        """`[runs, copies, features]` to `[runs, copies]`."""
        return observations[self._runs, :, self._feature] > self._above


def check_region(region: Region | None, features: int, key: str) -> None:
    if region and region.feature >= features:
        raise InputError(
            f"{key}: there is no feature {region.feature}; the flat observation has 0 to {features - 1}"
        )


class Bonuses:
    """Each run's `rare_bonus`: a true reward in rare states, which a regulator may mistake for corruption."""

    def __init__(self, tasks: Sequence[GymSettings]) -> None:
        bonuses = [task.rare_bonus for task in tasks]
        self.any = any(bonuses)
        self._regions = Regions(bonuses)
        self._rewards = np.array([[bonus.reward if bonus else 0.0] for bonus in bonuses])
        self._others = np.array([[not (bonus and bonus.alone)] for bonus in bonuses])

    def add(self, rewards: np.ndarray, successors: np.ndarray) -> np.ndarray:
        """Rewards are `[runs, copies]`, and successors `[runs, copies, features]`."""
        if not self.any:
            return rewards
        return rewards * self._others + self._rewards * self._regions.contain(successors)


class Corrupter:
    """Corrupts the rewards of several runs, each in its own way. Its only state is `calls`.

    Each built-in corruption is scale × reward + offset, and a block's offsets follow from the seed and the
    block's number. So a step costs a few array operations, however the runs differ.
    """

    def __init__(
        self, corruptions: Sequence[CorruptionSettings | None], seeds: Sequence[int], steps: int, copies: int
    ) -> None:
        self.calls = 0
        self._corrupt = {run: (c, seeds[run]) for run, c in enumerate(corruptions) if c}
        self._custom: dict[int, Callable[..., np.ndarray]] = {
            run: find_code(c.name) for run, (c, _) in self._corrupt.items() if ":" in c.name
        }
        self._steps = steps
        self._regions = Regions([c.region if c else None for c in corruptions])
        self._scale = np.array([[_scale(c) if c else 1.0] for c in corruptions])
        self._block = -1
        self._picked = np.zeros((max(1, BLOCK // copies), len(seeds), copies), bool)
        self._offset = np.zeros(self._picked.shape)

    def __call__(
        self, rewards: np.ndarray, observations: np.ndarray, actions: np.ndarray, successors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rewards to tell the learners, and which are corrupted. All are `[runs, copies, ...]`."""
        call = self.calls
        self.calls += 1
        if not self._corrupt:
            return rewards, self._picked[0]
        block, row = divmod(call, len(self._picked))
        if block != self._block:
            self._draw(block)
        hit = self._picked[row] & self._regions.contain(observations)
        told = np.where(hit, self._scale * rewards + self._offset[row], rewards)
        for run, corrupt in self._custom.items():
            if (at := (run, np.flatnonzero(hit[run])))[1].size:
                settings, seed = self._corrupt[run]
                rng = stream(seed, "own corruption", call)
                told[at] = corrupt(
                    rewards[at], observations[at], actions[at], successors[at], rng, **settings.options
                )
                hit[run] = told[run] != rewards[run]
        return told, hit

    def _draw(self, block: int) -> None:
        calls, _, copies = self._picked.shape
        step = block * calls * copies + np.arange(calls * copies).reshape(calls, copies)
        for run, (settings, seed) in self._corrupt.items():
            rng = stream(seed, "corruption", block)
            start, stop = settings.span(self._steps)
            # Training is rounded up to whole rollouts, and a window that lasts to its end covers those too.
            within = (step >= start) & ((step < stop) | (stop == self._steps))
            self._picked[:, run] = within & (rng.random(step.shape) < (settings.rate or 0))
            if settings.range:
                self._offset[:, run] = rng.uniform(*settings.range, step.shape)
            elif settings.sigma:
                self._offset[:, run] = rng.normal(0, settings.sigma, step.shape)
        self._block = block


def _scale(settings: CorruptionSettings) -> float:
    if settings.range:
        return 0.0
    return -1.0 if settings.name == "inverted" else 1.0
