"""Clean episodes for the runs of a pack, in environments apart from those that they train in."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import cast

import numpy as np

from trustlab.plugin import LONGEST_EPISODE, Metrics, PackPolicy, Run
from trustlab.tasks.gym.batched import tasks_of
from trustlab.tasks.gym.bonus import Bonuses
from trustlab.tasks.gym.copies import Copies
from trustlab.tasks.gym.seeds import episode_seed
from trustlab.tasks.gym.settings import GymEvaluation, GymSettings
from trustlab.tasks.gym.simulators import plays_side_by_side, simulator_for


class Evaluator:
    def __init__(self, runs: Sequence[Run], episodes: int) -> None:
        tasks = tasks_of(runs)
        self._seeds = [run.seed for run in runs]
        self._episodes = episodes
        self._bonuses = Bonuses(tasks)
        self._width = episodes if plays_side_by_side(tasks[0]) else 1
        self._simulator: Copies = simulator_for(tasks[0])(tasks[0], len(runs) * self._width)

    def returns(self, policy: PackPolicy, index: int = 0) -> np.ndarray:
        """The returns `[runs, episodes]` of a run's evaluation number `index`; NaN where a number broke."""
        return np.hstack(
            [self._play(policy, index, first) for first in range(0, self._episodes, self._width)]
        )

    def _play(self, policy: PackPolicy, index: int, first: int) -> np.ndarray:
        episodes = range(first, first + self._width)
        seeds = [
            episode_seed(seed, "evaluation", index, episode) for seed in self._seeds for episode in episodes
        ]
        flat = np.array([self._simulator.reset(copy, seed).copy() for copy, seed in enumerate(seeds)])
        observations = flat.reshape(len(self._seeds), self._width, -1)
        returns = np.zeros(len(flat))
        live = np.arange(len(flat))
        for _ in range(self._simulator.time_limit or LONGEST_EPISODE):
            actions = np.asarray(policy(observations))
            actions = actions.reshape(len(flat), *actions.shape[2:])
            if not math.isfinite(np.vdot(actions, actions) + np.vdot(flat, flat)):
                sound = np.isfinite(np.column_stack([actions, flat])[live]).all(axis=1)
                returns[live[~sound]], flat[live[~sound]] = np.nan, 0
                if not (live := live[sound]).size:
                    break
            only = live if len(live) < len(flat) else None
            at = slice(None) if only is None else only
            flat[at], paid, terminated, truncated = self._simulator.step(actions[at], only)
            if self._bonuses.any:
                paid = paid + self._bonuses.add(np.zeros(observations.shape[:2]), observations).ravel()[at]
            returns[at] += paid
            if not (live := live[np.isfinite(paid) & ~(terminated | truncated)]).size:
                break
        return np.where(np.isfinite(returns), returns, np.nan).reshape(-1, self._width)

    def close(self) -> None:
        self._simulator.close()


def evaluate_variants(
    policy: Callable[[np.ndarray], np.ndarray], run: Run, evaluation: GymEvaluation
) -> Metrics:
    """One run's policy on changed environments, each from the same starts, which training never used."""
    metrics = {}
    for condition, env in evaluation.tasks(cast(GymSettings, run.settings.env)).items():
        changed = Run(run.settings.model_copy(update={"env": env}), run.seed)
        with closing(Evaluator([changed], evaluation.episodes)) as evaluator:
            returns = evaluator.returns(lambda observations: policy(observations[0])[None], index=-1)
        metrics[condition] = {"return": float(returns.mean()), "worst_return": float(returns.min())}
    return metrics
