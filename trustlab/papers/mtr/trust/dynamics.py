"""Self-diagnosis's monitor: how the policy has been changing at each state (Zhang et al., section 4.3)."""

from collections import deque

import numpy as np

from trustlab.papers.mtr.trust.parts import Context, Descriptors, Experience, Monitor
from trustlab.papers.mtr.trust.settings import FEWEST_SNAPSHOTS
from trustlab.plugin import State

CHUNK = 25_000
"""Actors × states evaluated at once, which bounds memory."""

Pairs = tuple[slice, slice]
"""Which actors are the earlier, and which the later, of each consecutive pair."""
EVERY_PAIR: Pairs = (slice(None, -1), slice(1, None))
SEPARATE_PAIRS: Pairs = (slice(0, None, 2), slice(1, None, 2))


def gaussian_descriptors(means: np.ndarray, log_stds: np.ndarray, pairs: Pairs = EVERY_PAIR) -> Descriptors:
    """From `[actors, n, dimensions]`; the log standard deviations may have 1 in place of n."""
    earlier, later = pairs
    shift = means[earlier] - means[later]
    log_ratio = 2 * (log_stds[earlier] - log_stds[later]).astype(np.float64)
    twice_kl = np.einsum("snd,snd,snd->n", shift, shift, np.exp(-2 * log_stds[later]))
    twice_kl = twice_kl + np.einsum("snd->n", np.expm1(log_ratio) - log_ratio)
    lengths = np.sqrt(np.einsum("snd,snd->sn", means, means))
    directions = np.einsum("snd,sn->nd", means, 1 / np.maximum(lengths, 1e-12))
    entropies = log_stds.sum(axis=2, dtype=np.float64)  # But for a constant, which has no variance.
    return {
        "drift": twice_kl / (2 * len(shift)),
        "entropy_variance": np.broadcast_to(entropies.var(axis=0), twice_kl.shape),
        "consensus": np.sqrt(np.einsum("nd,nd->n", directions, directions)) / len(means),
    }


def categorical_descriptors(logits: np.ndarray, pairs: Pairs = EVERY_PAIR) -> Descriptors:
    """From `[actors, n, choices]`."""
    earlier, later = pairs
    logits = logits.astype(np.float64)
    log_p = logits - np.logaddexp.reduce(logits, axis=2, keepdims=True)
    p = np.exp(log_p)
    votes = logits.argmax(axis=2)[..., None] == np.arange(logits.shape[2])
    return {
        "drift": (p[earlier] * (log_p[earlier] - log_p[later])).sum(axis=2).mean(axis=0),
        "entropy_variance": (p * log_p).sum(axis=2).var(axis=0),
        "consensus": votes.mean(axis=0).max(axis=1),
    }


def thinned(kept: int, most: int | None) -> tuple[np.ndarray, Pairs]:
    """Which actors to evaluate: all, or consecutive pairs from the middles of equal parts of the window."""
    if most is None or kept <= most:
        return np.arange(kept), EVERY_PAIR
    parts = most // 2
    earlier = ((np.arange(parts) + 0.5) * (kept - 1) / parts).astype(int)
    return np.stack([earlier, earlier + 1], axis=1).ravel(), SEPARATE_PAIRS


class Dynamics(Monitor):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.actors: deque[np.ndarray] = deque(maxlen=context.settings.window)

    def watch(self, actor: np.ndarray) -> None:
        self.actors.append(actor)

    def describe(self, experience: Experience) -> Descriptors:
        if len(self.actors) < FEWEST_SNAPSHOTS:
            return {}
        settings, states = self.context.settings, experience.observations
        chosen, pairs = thinned(len(self.actors), settings.thin)
        actors = np.stack([self.actors[index] for index in chosen])
        size = CHUNK // len(actors)
        chunks = [self._at(states[at : at + size], actors, pairs) for at in range(0, len(states), size)]
        return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in settings.descriptors}

    def _at(self, states: np.ndarray, actors: np.ndarray, pairs: Pairs) -> Descriptors:
        outputs, log_stds = self.context.actors(actors, states)
        with np.errstate(all="ignore"):  # A diverged actor gives NaN, which the estimator passes over.
            if log_stds is None:
                return categorical_descriptors(outputs, pairs)
            return gaussian_descriptors(outputs, log_stds, pairs)

    def get_state(self) -> State:
        return {"actors": np.array(self.actors)}

    def set_state(self, state: State) -> None:
        self.actors.clear()
        self.actors.extend(state["actors"])
