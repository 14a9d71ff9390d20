"""Observations of one number, with stretches in which they are biased."""

import numpy as np

from trustlab.papers.mtr.experiments.settings import BeliefSettings
from trustlab.streams import stream


def observe(settings: BeliefSettings, seed: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The observations, and which of them are biased. Both are `[steps]`."""
    stretch = np.arange(steps) // min(settings.stretch, steps)
    biased = (stream(seed, "corruption").random(stretch[-1] + 1) < settings.rate)[stretch]
    noise = settings.noise * stream(seed, "environment").standard_normal(steps)
    return settings.truth + noise + settings.bias * biased, biased
