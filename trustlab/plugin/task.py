"""What the service and the trainers need from anything that is learnt."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from statistics import fmean
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from trustlab.errors import InputError
from trustlab.plugin.batch import BatchedEnv
from trustlab.plugin.run import Run, RunSettings
from trustlab.plugin.settings import EnvSettings, Evaluation
from trustlab.plugin.spaces import Spaces
from trustlab.plugin.state import Metrics
from trustlab.streams import stream

LONGEST_EPISODE = 10_000
"""Where an evaluation episode is cut off if its environment has no time limit."""
FINAL_EPISODES = 100

Policy = Callable[[np.ndarray], np.ndarray]
"""From one run's raw observations `[n, features]` to greedy actions, `[n]` or `[n, dimensions]`.

It may have a memory. So call `begin_episodes` with it, and then it once a step, with the same episodes in the
same rows.
"""

PackPolicy = Callable[[np.ndarray], np.ndarray]
"""From raw observations `[runs, n, features]` to greedy actions `[runs, n, ...]`."""


def begin_episodes(policy: Policy | PackPolicy) -> None:
    """Has a policy with a memory forget."""
    if hasattr(policy, "reset"):
        policy.reset()


def as_pack(policy: Policy) -> PackPolicy:
    """One run's policy, as that of a pack of one."""

    def of_pack(observations: np.ndarray) -> np.ndarray:
        return policy(observations[0])[None]

    vars(of_pack)["reset"] = lambda: begin_episodes(policy)
    return of_pack


class Phase(NamedTuple):
    """A step of training that learning curves mark, or with `stop` a stretch that they shade."""

    label: str
    start: float
    stop: float | None = None


class Evaluator(Protocol):
    """Plays clean episodes for the runs of a pack, apart from those that they train on.

    It may also have `info`: further results of the latest `returns`, as {name: `[runs]`}, which become
    curves. NaN is for a run that has none.
    """

    def returns(self, policy: PackPolicy, index: int = 0) -> np.ndarray:
        """The returns `[runs, episodes]` of `policy`. A run's seed and `index` decide its episodes."""

    def close(self) -> None: ...


class Task:
    """One `env.id`. With `settings` and `batch` alone, any trainer that acts can learn it and be scored."""

    settings: ClassVar[type[EnvSettings]]
    """The model of its `env` section, whose default `id` names it. Without one, it serves all other ids."""
    evaluated_in_training: ClassVar[bool] = True
    """Whether trainers play its `evaluator` now and then, for the curve `return`."""

    def batch(self, runs: Sequence[Run], copies: int) -> BatchedEnv:
        """The training environments of `runs`, which have one shape, with that many `copies` for each."""
        raise InputError(f"{runs[0].settings.env.id} has no environment to act in")

    def spaces(self, settings: RunSettings) -> Spaces:
        """What a run's observations and actions mean. By default, those of a `batch`."""
        with closing(self.batch([Run(settings, 0)], 1)) as batch:
            return Spaces.of(batch)

    def bytes_a_run(self, settings: RunSettings) -> float:
        """What a run's environments come to hold, where that is enough to limit a pack."""
        return 0

    def check(self, env: EnvSettings, evaluation: Evaluation) -> None:
        """Before a sweep starts: raises InputError for what `env` and `evaluation` alone can't show."""

    def evaluator(self, runs: Sequence[Run], episodes: int) -> Evaluator:
        """Plays that many `episodes` for each of `runs`. By default, in a `batch` on other seeds."""
        return _FreshBatches(self, runs, episodes)

    def evaluate(
        self, policy: Policy, run: Run, evaluation: Evaluation, returns: Sequence[float] | None = None
    ) -> Metrics:
        """The metrics of `run`, whose `policy` this is, as the spec's `evaluation` says.

        By default, the mean and the least of `returns`: of a hundred new episodes, unless the
        spec's `eval.score` has chosen some of its evaluations in training.
        """
        if returns is None:
            with closing(self.evaluator([run], FINAL_EPISODES)) as evaluator:
                returns = list(evaluator.returns(as_pack(policy), index=-1)[0])
        return {"clean": {"return": fmean(returns), "worst_return": min(returns)}}

    def flatten(self, settings: RunSettings) -> Callable[[Any, Any], np.ndarray]:
        """From one observation as the environment gives it, and its mask or None, to what a policy takes."""
        return lambda observation, mask: np.append(observation, [] if mask is None else mask)

    def film(self, policy: Policy, run: Run, episode: int) -> tuple[Iterator[np.ndarray], float]:
        """The pictures `[height, width, 3]` of that episode of `policy`, and how many make a second."""
        raise InputError(f"{run.settings.env.id} has no pictures to make a video of")

    def phases(self, settings: RunSettings) -> list[Phase]:
        """What changes in the course of a run with these `settings`."""
        return []


class _FreshBatches:
    def __init__(self, task: Task, runs: Sequence[Run], episodes: int) -> None:
        self._task, self._runs, self._episodes = task, runs, episodes

    def returns(self, policy: PackPolicy, index: int = 0) -> np.ndarray:
        seeds = (int(stream(run.seed, "evaluation", index).integers(2**63)) for run in self._runs)
        runs = [Run(run.settings, seed) for run, seed in zip(self._runs, seeds, strict=True)]
        returns = np.zeros((len(runs), self._episodes))
        live = np.ones(returns.shape, bool)
        begin_episodes(policy)
        with closing(self._task.batch(runs, self._episodes)) as batch:
            for _ in range(LONGEST_EPISODE):
                step = batch.step(policy(batch.observe()))
                returns[live] += step.true_rewards[live]
                live &= ~(step.terminated | step.truncated)
                if not live.any():
                    break
        return returns

    def close(self) -> None:
        pass
