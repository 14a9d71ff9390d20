"""Clean episodes for the runs of a pack, in environments apart from those that they train in."""

import math
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from trustlab.plugin import LONGEST_EPISODE, PackPolicy, Policy, Run, as_pack, begin_episodes
from trustlab.tasks.gym.batched import settings_of
from trustlab.tasks.gym.environment.flattening import numbers_in
from trustlab.tasks.gym.rewards import Bonuses
from trustlab.tasks.gym.seeds import episode_seed
from trustlab.tasks.gym.settings import GymEvaluation
from trustlab.tasks.gym.stepping import make_copies, plays_side_by_side, simulator_for
from trustlab.tasks.gym.stepping.classic import ClassicCopies
from trustlab.tasks.gym.stepping.copies import Copies
from trustlab.tasks.gym.stepping.replayed import ReplayedCopies
from trustlab.tasks.gym.stepping.vector import VectorCopies

FEWEST_EPISODES, MOST_EPISODES, SHARE_OF_STEPS = 20, 1000, 0.05
"""The length of a final test whose `eval.episodes` is left out."""
FEWEST_IN_C = 100
"""Classic control plays that many in little more time than one, and one failure in 20 would sway a mean."""
WIDEST_VECTOR = 32
"""Each copy of a vector environment may be an emulator, or a process."""


class Evaluator:
    def __init__(self, runs: Sequence[Run], episodes: int, wide: bool = False) -> None:
        """If `wide`, a run's episodes go at once wherever a further copy costs little."""
        tasks = settings_of(runs)
        kind = simulator_for(tasks[0])
        wide = plays_side_by_side(tasks[0]) or (wide and kind is not ReplayedCopies)
        self.steps = 0
        """The steps played so far, over all runs."""
        self._seeds = [run.seed for run in runs]
        self._episodes = episodes
        self._bonuses = Bonuses(tasks)
        self._width = episodes if wide else 1
        if kind is VectorCopies:
            self._width = max(width for width in range(1, WIDEST_VECTOR + 1) if episodes % width == 0)
        self._simulator = make_copies(tasks[0], len(runs), self._width, testing=True)
        self._keys = [getattr(run.evaluation, "info", ()) for run in runs]
        self.info: dict[str, np.ndarray] = {}
        """For each key of `eval.info`, each run's mean over the latest episodes that gave it; or NaN."""
        self._info_envs: ReplayedCopies | None = None
        """Only `env.step` gives info. Other simulators still give the returns, which keys must not change."""
        if any(self._keys):
            own = self._simulator
            self._info_envs = own if isinstance(own, ReplayedCopies) else ReplayedCopies(tasks[0], len(runs))
        self._infos: list[list[dict[str, float]]] = []

    def returns(self, policy: PackPolicy, index: int = 0, first: int = 0) -> np.ndarray:
        """The returns `[runs, episodes]` of a run's evaluation number `index`; NaN where a number broke.

        With `first`, that evaluation goes on from that episode.
        """
        self._infos, width = self._infos if first else [], self._width
        turns = [range(start, start + width) for start in range(first, first + self._episodes, width)]
        returns = np.hstack([self._play(self._simulator, policy, index, turn) for turn in turns])
        if self._info_envs and self._info_envs is not self._simulator:
            for episode in range(first, first + self._episodes):
                self._play(self._info_envs, policy, index, range(episode, episode + 1))
        for key in dict.fromkeys(key for keys in self._keys for key in keys):
            given = ([last[key] for last in own if key in last] for own in zip(*self._infos, strict=True))
            self.info[key] = np.array([sum(own) / len(own) if own else math.nan for own in given])
        return returns

    def _play(self, simulator: Copies, policy: PackPolicy, index: int, episodes: range) -> np.ndarray:
        seeds = [
            episode_seed(seed, "evaluation", index, episode) for seed in self._seeds for episode in episodes
        ]
        flat = np.array([simulator.reset(copy, seed).copy() for copy, seed in enumerate(seeds)])
        observations = flat.reshape(len(self._seeds), len(episodes), -1)
        if info_envs := self._info_envs if simulator is self._info_envs else None:
            self._infos.append([numbers_in(info_envs.info(run), keys) for run, keys in enumerate(self._keys)])
        returns = np.zeros(len(flat))
        live = np.arange(len(flat))
        begin_episodes(policy)
        for _ in range(simulator.time_limit or LONGEST_EPISODE):
            actions = np.asarray(policy(observations))
            actions = actions.reshape(len(flat), *actions.shape[2:])
            if not math.isfinite(np.vdot(actions, actions) + np.vdot(flat, flat)):
                finite = np.isfinite(np.column_stack([actions, flat])[live]).all(axis=1)
                returns[live[~finite]], flat[live[~finite]] = np.nan, 0
                if not (live := live[finite]).size:
                    break
            only = live if len(live) < len(flat) else None
            at = slice(None) if only is None else only
            flat[at], rewards, terminated, truncated = simulator.step(actions[at], only)
            self.steps += len(live) if simulator is self._simulator else 0
            if info_envs:
                for run in live.tolist():
                    self._infos[-1][run] |= numbers_in(info_envs.info(run), self._keys[run])
            if self._bonuses.any:
                padded = np.zeros(len(flat))
                padded[at] = rewards
                rewards = self._bonuses.add(padded.reshape(observations.shape[:2]), observations).ravel()[at]
            returns[at] += rewards
            if not (live := live[np.isfinite(rewards) & ~(terminated | truncated)]).size:
                break
        return np.where(np.isfinite(returns), returns, np.nan).reshape(-1, len(episodes))

    def close(self) -> None:
        for simulator in {self._simulator, self._info_envs or self._simulator}:
            simulator.close()


def final_test(policy: Policy, run: Run, evaluation: GymEvaluation) -> tuple[list[float], dict[str, float]]:
    """The returns of one run's final test, and its `info`. Training never used these episodes' starts."""
    for_pack = as_pack(policy)
    in_c = simulator_for(settings_of([run])[0]) is ClassicCopies
    episodes = evaluation.episodes or (FEWEST_IN_C if in_c else FEWEST_EPISODES)
    with closing(Evaluator([run], episodes, evaluation.final_policy)) as evaluator, np.errstate(all="ignore"):
        returns = evaluator.returns(for_pack, index=-1)[0].tolist()
        affordable = round(SHARE_OF_STEPS * run.settings.train.steps / max(1, evaluator.steps)) * episodes
        for first in () if evaluation.episodes else range(episodes, min(affordable, MOST_EPISODES), episodes):
            returns += evaluator.returns(for_pack, -1, first)[0].tolist()
    return returns, {key: value.item() for key, value in evaluator.info.items() if np.isfinite(value).all()}
