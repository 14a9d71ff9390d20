"""What the service and the trainers need from anything that is learnt."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from statistics import fmean
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np

from trustlab.errors import InputError
from trustlab.plugin.run import Run, RunSettings
from trustlab.plugin.settings import EnvSettings, Evaluation
from trustlab.plugin.spaces import Spaces
from trustlab.plugin.state import Metrics, State
from trustlab.streams import stream

if TYPE_CHECKING:
    from gymnasium import Space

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


class Step(NamedTuple):
    """One step of every copy of an environment. Arrays are `[runs, copies, ...]`, valid until the next step.

    Attributes:
        observations: What to act on next: where an episode ended, the first observation of the next one.
        successors: What the step led to, before any reset.
        actions: The actions to learn from: those given, unless the environment forced another.
        rewards: What the learner is told: shaped, and perhaps corrupted.
        true_rewards: The rewards without shaping or corruption, for diagnostics only.
        corrupted: Whether the reward was corrupted, for diagnostics and the oracle only.
        terminated: Whether the episode came to its end.
        truncated: Whether it was cut off.

    Example:
        >>> import numpy as np
        >>> seen, paid, no = np.zeros((2, 4, 3)), np.ones((2, 4)), np.zeros((2, 4), bool)
        >>> Step(seen, seen, np.zeros((2, 4), int), paid, paid, no, terminated=no, truncated=no).rewards.shape
        (2, 4)
    """

    observations: np.ndarray
    successors: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    true_rewards: np.ndarray
    corrupted: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


class BatchedEnv(Protocol):
    """An environment as a pack sees it: several copies for each run, all stepped in one call.

    Each run draws on its own streams, so nothing that it sees depends on its neighbours. A batch with masks,
    or whose spaces stand for nested ones, also has `spaces`: see `Spaces`.

    Attributes:
        observation_space: That of one copy: a Box. Observations are flattened, whatever its shape.
        action_space: That of one copy: a flat Box, to which the batch clips actions; or Discrete or
            MultiDiscrete from 0.

    Example:
        >>> import numpy as np
        >>> from trustlab.plugin import AgentSettings, Run, RunSettings, Train, installed
        >>> task = installed().task("CartPole-v1")
        >>> env, agent = task.settings(id="CartPole-v1"), AgentSettings(kind="mine")
        >>> settings = RunSettings(env=env, agent=agent, train=Train(steps=1000))
        >>> batch = task.batch([Run(settings, 0), Run(settings, 1)], copies=3)
        >>> batch.step(np.zeros((2, 3), int)).observations.shape
        (2, 3, 4)
        >>> batch.close()
    """

    observation_space: "Space"
    action_space: "Space"

    def observe(self) -> np.ndarray:
        """Gives the present observations, `[runs, copies, features]`. No reset is needed first."""

    def step(self, actions: np.ndarray) -> Step:
        """Takes one step in every copy, and resets those whose episodes end.

        Args:
            actions: `[runs, copies]` if Discrete, and else `[runs, copies, dimensions]`; all finite.
        """

    def get_state(self, run: int) -> State:
        """Gives a copy of all that one run's environments need to go on.

        Args:
            run: The run's place in the pack.
        """

    def set_state(self, run: int, state: State) -> bool:
        """Restores one run's environments.

        Args:
            run: The run's place in the pack.
            state: What `get_state` gave.

        Returns:
            True if the run goes on exactly, and False if its episodes restarted.
        """

    def close(self) -> None:
        """Frees what it holds."""


def begin_episodes(policy: Policy | PackPolicy) -> None:
    """Has a policy with a memory forget, by calling its `reset` if it has one.

    Args:
        policy: That of one run or of a pack, which is about to play new episodes.

    Example:
        >>> class Remembering:
        ...     def reset(self):
        ...         print("Forgotten.")
        >>> begin_episodes(Remembering())
        Forgotten.
    """
    if hasattr(policy, "reset"):
        policy.reset()


def as_pack(policy: Policy) -> PackPolicy:
    """Makes one run's policy that of a pack of one.

    Args:
        policy: A function from observations `[n, features]` to actions `[n, ...]`.

    Returns:
        A function from `[1, n, features]` to `[1, n, ...]`.

    Example:
        >>> import numpy as np
        >>> as_pack(lambda observations: observations.argmax(-1))(np.array([[[0, 1], [1, 0]]]))
        array([[1, 0]])
    """

    def of_pack(observations: np.ndarray) -> np.ndarray:
        return policy(observations[0])[None]

    vars(of_pack)["reset"] = lambda: begin_episodes(policy)
    return of_pack


class Phase(NamedTuple):
    """A step of training that learning curves mark, or a stretch that they shade.

    Attributes:
        label: What happens there.
        start: The step.
        stop: The last step of a stretch.

    Example:
        >>> phases = [Phase("storm", 10_000, 20_000), Phase("new maze", 50_000)]
    """

    label: str
    start: float
    stop: float | None = None


class Evaluator(Protocol):
    """Plays clean episodes for the runs of a pack, apart from those that they train on.

    It may also have `info`: further results of the latest `returns`, as {name: `[runs]`}, which become
    curves. NaN is for a run that has none.

    Example:
        >>> import numpy as np
        >>> class OneQuestion(Evaluator):
        ...     def returns(self, policy, index=0):
        ...         return (policy(np.ones((1, 3, 2))) == 1) * 1.0
        >>> OneQuestion().returns(lambda observations: observations[..., 0])
        array([[1., 1., 1.]])
    """

    def returns(self, policy: PackPolicy, index: int = 0) -> np.ndarray:
        """Gives the returns `[runs, episodes]` of a policy.

        Args:
            policy: A function from observations `[runs, n, features]` to actions `[runs, n, ...]`.
            index: Which set of episodes to play. It and a run's seed decide them.
        """

    def close(self) -> None:
        """Frees what it holds."""


class Task:
    """What runs are trained on. With `settings` and `batch` alone, any trainer that acts can learn it.

    Attributes:
        settings: The model of its `env` section, whose default `id` names it. Without a default, it serves
            all the ids that no other task has.
        evaluated_in_training: Whether trainers play its `evaluator` now and then, for the curve `return`.

    Example:
        >>> from trustlab.plugin import EnvSettings, Plugin
        >>> class MazeSettings(EnvSettings):
        ...     id: str = "lab/Maze"
        >>> class Maze(Task):
        ...     settings = MazeSettings
        ...
        ...     def batch(self, runs, copies):
        ...         return Mazes(runs, copies)  # A BatchedEnv of yours.
        >>> plugin = Plugin(tasks=[Maze()])
    """

    settings: ClassVar[type[EnvSettings]]
    evaluated_in_training: ClassVar[bool] = True

    def batch(self, runs: Sequence[Run], copies: int) -> BatchedEnv:
        """Makes the training environments of a pack.

        Args:
            runs: The pack's runs, which have one shape.
            copies: How many environments each run gets.
        """
        raise InputError(f"{runs[0].settings.env.id} has no environment to act in")

    def spaces(self, settings: RunSettings) -> Spaces:
        """Tells what a run's observations and actions mean. By default it asks a `batch`.

        Args:
            settings: The run's settings.
        """
        with closing(self.batch([Run(settings, 0)], 1)) as batch:
            return Spaces.of(batch)

    def bytes_a_run(self, settings: RunSettings) -> float:
        """Gives the memory that a run's environments come to hold, where that is enough to limit a pack.

        Args:
            settings: The run's settings.
        """
        return 0

    def check(self, env: EnvSettings, evaluation: Evaluation) -> None:
        """Raises InputError, before a sweep starts, for what the settings' own types can't show to be wrong.

        Args:
            env: An arm's `env` section.
            evaluation: Its `eval` section.
        """

    def evaluator(self, runs: Sequence[Run], episodes: int) -> Evaluator:
        """Makes what plays a pack's evaluation episodes. By default they are a `batch` on other seeds.

        Args:
            runs: The pack's runs.
            episodes: How many each run plays at a time.
        """
        return _FreshBatches(self, runs, episodes)

    def evaluate(
        self, policy: Policy, run: Run, evaluation: Evaluation, returns: Sequence[float] | None = None
    ) -> Metrics:
        """Tests a trained run. By default it gives the mean and the least return of a hundred new episodes.

        Args:
            policy: The run's policy, from observations `[n, features]` to actions `[n, ...]`.
            run: The run.
            evaluation: The spec's `eval` section.
            returns: The evaluations in training that `eval.score` has chosen, in place of new episodes.

        Returns:
            For each condition, the value of each metric. A condition with a comma in its name, such as
            `calm,attacked`, is reported but stays out of the run's score.
        """
        if returns is None:
            with closing(self.evaluator([run], FINAL_EPISODES)) as evaluator:
                returns = list(evaluator.returns(as_pack(policy), index=-1)[0])
        return {"clean": {"return": fmean(returns), "worst_return": min(returns)}}

    def flatten(self, settings: RunSettings) -> Callable[[Any, Any], np.ndarray]:
        """Gives the function from an environment's observation, and its mask or None, to a policy's input.

        Args:
            settings: The run's settings.
        """
        return lambda observation, mask: np.append(observation, [] if mask is None else mask)

    def film(self, policy: Policy, run: Run, episode: int) -> tuple[Iterator[np.ndarray], float]:
        """Plays one episode for a video. A task that has this can be filmed by `trustlab video`.

        Args:
            policy: The run's policy.
            run: The run.
            episode: The episode's number.

        Returns:
            Its pictures, each `[height, width, 3]`, and how many of them make a second.
        """
        raise InputError(f"{run.settings.env.id} has no pictures to make a video of")

    def phases(self, settings: RunSettings) -> list[Phase]:
        """Gives what changes in the course of a run, for learning curves to mark.

        Args:
            settings: The run's settings.
        """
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
