"""A short trial of a run's task, to foresee what training on it costs."""

import time
from collections.abc import Hashable
from contextlib import closing

import numpy as np

from trustlab.plugin import Run, Spaces, task_of

COPIES, MOST_STEPS, MOST_SECONDS = 4, 2000, 0.1

_tried: dict[Hashable, tuple[float, int]] = {}


def try_stepping(run: Run) -> tuple[float, int]:
    """The CPU seconds that a step of its environment takes, and the size of an observation."""
    if (shape := (run.settings.env.id, run.settings.env.shape())) not in _tried:
        with closing(task_of(run.settings).batch([run], COPIES)) as batch:
            spaces, rng = Spaces.of(batch), np.random.default_rng(0)
            actions = spaces.random(rng, batch.observe())
            began, steps = time.process_time(), 0
            while steps < MOST_STEPS and time.process_time() - began < MOST_SECONDS:
                batch.step(spaces.random(rng, batch.observe()) if spaces.masked else actions)
                steps += COPIES
            _tried[shape] = (time.process_time() - began) / steps, batch.observe().shape[-1]
    return _tried[shape]
