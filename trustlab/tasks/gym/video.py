"""Renders an episode's frames without a display."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from ctypes.util import find_library
from importlib import import_module
from typing import Any, cast

import gymnasium
import numpy as np

from trustlab.errors import InputError
from trustlab.plugin import LONGEST_EPISODE, Policy, Run, begin_episodes
from trustlab.tasks.gym.environment.factory import make_env
from trustlab.tasks.gym.seeds import episode_seed
from trustlab.tasks.gym.settings import GymSettings
from trustlab.tasks.gym.stepping.replayed import ReplayedCopies

DEFAULT_FPS = 30
PYGAME = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}
NEEDED = 'it must take render_mode="rgb_array", and then render() must return an array [height, width, 3]'


def render_episode(policy: Policy, run: Run, episode: int) -> tuple[Iterator[np.ndarray], float]:
    """The frames of one of the final test's episodes, and how many of them make a second."""
    settings = cast(GymSettings, run.settings.env).model_copy(update={"render_mode": "rgb_array"})
    try:
        env = make_env(settings, testing=True)
    except InputError as error:
        raise InputError(f"{error}. For a video, {NEEDED}") from error
    copies = ReplayedCopies(settings, 1, env)

    def frames() -> Iterator[np.ndarray]:
        with ExitStack() as stack:
            # A renderer that lasts until Python exits can no longer reach OSMesa to free itself.
            stack.callback(vars(env.unwrapped).pop, "mujoco_renderer", None)
            stack.callback(copies.close)
            observations = copies.reset(0, episode_seed(run.seed, "evaluation", -1, episode))[None].copy()
            yield _first_frame(env, settings.id)
            begin_episodes(policy)
            for _ in range(copies.time_limit or LONGEST_EPISODE):
                if not np.isfinite(actions := np.asarray(policy(observations))).all():
                    return
                observations, _, terminated, truncated = copies.step(actions)
                yield np.array(env.render())
                if terminated[0] or truncated[0]:
                    return

    return frames(), float(env.metadata.get("render_fps") or DEFAULT_FPS)


def _first_frame(env: gymnasium.Env, name: str) -> np.ndarray:
    """Renderers choose their way of drawing here, from environment variables. The user's own are kept."""
    mujoco, wanted = hasattr(env.unwrapped, "mujoco_renderer"), dict(PYGAME)
    if mujoco and sys.platform == "linux":
        wanted["MUJOCO_GL"] = "osmesa" if find_library("OSMesa") else "egl"
    with ExitStack() as stack:
        for key in wanted.keys() - os.environ.keys():
            os.environ[key] = wanted[key]
            stack.callback(os.environ.pop, key)
        try:
            if mujoco and os.environ.get("MUJOCO_GL") == "osmesa":
                # PyOpenGL keeps its first importer's stack alive, which must not hold the renderer.
                import_module("mujoco.osmesa")
            frame: Any = env.render()
        except Exception as error:
            advice = (
                "MuJoCo needs OSMesa or EGL; on Debian or Ubuntu, install libosmesa6" if mujoco else NEEDED
            )
            raise InputError(f"{name} can't be drawn ({type(error).__name__}: {error}): {advice}") from error
    if np.ndim(frame) != 3 or np.shape(frame)[2] != 3:
        raise InputError(f"{name} can't be drawn: {NEEDED}")
    return np.array(frame)
