"""MetaWorld's single tasks, with goals that follow from the episode's seed."""

from functools import cache
from typing import Any

import gymnasium
import numpy as np

from trustlab.errors import InputError
from trustlab.extras import require
from trustlab.wording import suggestion

ID = "Meta-World/MT1"


class SeededGoals(gymnasium.Wrapper):
    """MetaWorld's `reset` ignores its seed. This draws one of the benchmark's 50 goals from it."""

    def __init__(self, env: gymnasium.Env, goals: list[Any]) -> None:
        super().__init__(env)
        self._goals = goals

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        task: Any = self.unwrapped
        if seed is not None:
            task.np_random = np.random.default_rng(seed)
        task.set_task(self._goals[task.np_random.choice(len(self._goals))])
        return self.env.reset(options=options)


def make_task(
    env_name: str,
    seed: int = 0,
    reward_function_version: str = "v2",
    terminate_on_success: bool = False,
    render_mode: str | None = None,
) -> gymnasium.Env:
    """`seed` decides the set of goals, which is part of the task and so the same for every run."""
    require("metaworld", ID)
    import metaworld
    from metaworld.wrappers import AutoTerminateOnSuccessWrapper

    if env_name not in (names := metaworld.MT1.ENV_NAMES):
        raise InputError(f'MetaWorld has no task "{env_name}"{suggestion(str(env_name), names)}')
    benchmark = _benchmark(env_name, seed)
    env = benchmark.train_classes[env_name](
        reward_function_version=reward_function_version, render_mode=render_mode
    )
    env = gymnasium.wrappers.TimeLimit(env, env.max_path_length)
    if terminate_on_success:
        env = AutoTerminateOnSuccessWrapper(env)
    return SeededGoals(env, benchmark.train_tasks)


@cache
def _benchmark(env_name: str, seed: int) -> Any:
    """Drawing the goals takes seconds, which `gymnasium.make` would spend again on each copy."""
    import metaworld

    return metaworld.MT1(env_name, seed=seed)
