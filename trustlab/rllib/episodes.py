"""Follows training episodes for RLlib's results and callbacks. A sweep does without it."""

import copy
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from trustlab.plugin import BatchedEnv, State, Step

HOOKS = ("on_episode_created", "on_episode_start", "on_episode_step", "on_episode_end", "on_sample_end")


class EpisodeTracker:
    """A `BatchedEnv` that keeps the true returns and the lengths of its last `window` episodes.

    With `callback`, it builds RLlib's episodes too, and calls `callback(hook, **arguments)` for the `HOOKS`.
    """

    def __init__(self, env: BatchedEnv, window: int, callback: Callable[..., None] | None) -> None:
        self._env, self._callback = env, callback
        self._so_far = np.zeros((2, *env.observe().shape[:2]))
        self._latest: deque[list[float]] = deque(maxlen=window)
        self._ended = self._reported = 0
        self._open: dict[int, SingleAgentEpisode] = {}
        self._closed: list[SingleAgentEpisode] = []
        self._sampled: dict[str, int] = {}
        """How many steps of each open episode `on_sample_end` has been given."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def step(self, actions: np.ndarray) -> Step:
        if self._callback:
            self._begin_episodes(self._callback)
        step = self._env.step(actions)
        self._so_far[0] += step.true_rewards
        self._so_far[1] += 1
        if (ended := step.terminated | step.truncated).any():
            self._latest.extend(self._so_far[:, ended].T.tolist())
            self._so_far[:, ended] = 0
            self._ended += int(ended.sum())
        if self._callback:
            self._extend_episodes(step, self._callback)
        return step

    def _begin_episodes(self, callback: Callable[..., None]) -> None:
        observations = self._env.observe()
        for index, place in enumerate(np.ndindex(observations.shape[:2])):
            if index not in self._open:
                episode = self._open[index] = SingleAgentEpisode()
                callback("on_episode_created", episode=episode, env_index=index)
                episode.add_env_reset(observations[place].copy())
                callback("on_episode_start", episode=episode, env_index=index)

    def _extend_episodes(self, step: Step, callback: Callable[..., None]) -> None:
        for index, place in enumerate(np.ndindex(step.rewards.shape)):
            episode = self._open[index]
            episode.add_env_step(
                step.successors[place].copy(),
                step.actions[place].copy(),
                float(step.true_rewards[place]),
                terminated=bool(step.terminated[place]),
                truncated=bool(step.truncated[place]),
            )
            callback("on_episode_step", episode=episode, env_index=index)
            if episode.is_done:
                callback("on_episode_end", episode=episode, env_index=index, prev_episode_chunks=[])
                self._closed.append(self._open.pop(index))

    def end_sample(self) -> None:
        """Hands the steps since the last call to `on_sample_end`, as pieces of episodes."""
        if self._callback:
            episodes = [*self._closed, *self._open.values()]
            self._callback(
                "on_sample_end", samples=[each[self._sampled.get(each.id_, 0) :] for each in episodes]
            )
            self._closed, self._sampled = [], {each.id_: len(each) for each in self._open.values()}

    def results(self) -> dict[str, float]:
        """Under RLlib's names. Returns and lengths are NaN until an episode has ended."""
        results: dict[str, float] = {"num_episodes": self._ended - self._reported}
        results["num_episodes_lifetime"] = self._reported = self._ended
        returns, lengths = np.array(self._latest or [[np.nan, np.nan]]).T
        return results | summary("episode_return", returns) | summary("episode_len", lengths)

    def get_episodes(self) -> State:
        kept = self._so_far, list(self._latest), self._ended, self._open, self._sampled
        return dict(zip(("so_far", "latest", "ended", "open", "sampled"), copy.deepcopy(kept), strict=True))

    def set_episodes(self, state: State, exact: bool) -> None:
        """`exact` says whether the episodes that were under way go on."""
        self._latest.extend(state["latest"])
        self._ended = self._reported = state["ended"]
        if exact:
            self._so_far[:] = state["so_far"]
            self._open, self._sampled = copy.deepcopy((state["open"], state["sampled"]))


def summary(name: str, values: np.ndarray) -> dict[str, float]:
    return {f"{name}_{how}": float(getattr(values, how)()) for how in ("mean", "min", "max")}
