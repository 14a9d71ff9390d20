"""Reward repair's model of the reward, which follows the sharpest pattern and not the commonest one.

A true reward is a sharp function of its transition, so its residual is narrow. A replaced one has nothing to
do with the transition, so it is broad, about a centre of its own. Neither has to be the majority.
"""

from operator import itemgetter
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete, flatdim

from trustlab.papers.mtr.trust.parts import Context, Experience, Monitor
from trustlab.plugin import State
from trustlab.streams import stream

#
# A true reward is a sharp function of its transition, so its residual is narrow. A replaced one has
# nothing to
# do with the transition, so it is broad, about a centre of its own. Neither has to be the majority.
#


ITERATIONS = 12
FLOOR = 1e-3
"""The narrowest scale, as a share of the rewards' standard deviation."""
BROADER = 4
"""The broad component is at least this many times as wide, or it could take half of any plain noise."""

RANDOM_FEATURES = 48
RIDGE = 1e-4
MEDIAN_ROUNDS = 6
TRIAL_ROUNDS, FURTHER_ROUNDS = 4, 8
"""Rounds of EM that every fresh start gets, and that the best of them gets after."""
AFRESH_EVERY = 100_000
"""Environment steps between fresh fits when nothing calls for one."""
SURPRISE = 0.5
"""The fall in mean log likelihood that calls for a fresh fit."""


def inputs_of(experience: Experience, context: Context) -> np.ndarray:
    """State, successor and the action as the environment took it, side by side: `[n, inputs]`, float32."""
    space = context.action_space
    if isinstance(space, Discrete):
        actions = experience.actions.reshape(-1, 1) == np.arange(int(space.n))
    elif isinstance(space, Box):
        actions = np.clip(experience.actions, space.low, space.high)
    else:
        actions = experience.actions
    parts = [experience.raw_observations, experience.raw_successors, actions]
    return np.nan_to_num(np.concatenate(parts, axis=1).clip(-1e15, 1e15)).astype(np.float32)


def input_width(context: Context) -> int:
    """The columns of `inputs_of`, at most."""
    return int(2 * flatdim(context.observation_space) + flatdim(context.action_space))


def scaling(values: np.ndarray) -> np.ndarray:
    """The centre and the scale of each column, `[2, columns]`. A constant one has the scale 1."""
    scale = values.std(axis=0, dtype=np.float64)
    centre = values.mean(axis=0, dtype=np.float64)
    return np.stack([centre, np.where(scale > 1e-8, scale, 1)]).astype(values.dtype)


def standardised(inputs: np.ndarray, centre_and_scale: np.ndarray) -> np.ndarray:
    return np.clip((inputs - centre_and_scale[0]) / centre_and_scale[1], -10, 10)


class HistoryMonitor(Monitor):
    """A monitor that keeps the latest `history` transitions, or a whole rollout if that is longer.

    A review of replay brings its own history, which may repeat the last one's, so then none is kept.
    """

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.memory: State = {}
        """`inputs` and `rewards`, oldest first, and whatever else the subclass must remember."""

    def remember(self, experience: Experience) -> tuple[np.ndarray, np.ndarray]:
        """Adds a rollout, and gives all the inputs and rewards that are kept."""
        settings = self.context.settings
        kept = max(0 if settings.replayed else settings.history, len(experience.rewards))
        fresh = {
            "inputs": inputs_of(experience, self.context),
            "rewards": experience.rewards.astype(np.float64),
        }
        for name, values in fresh.items():
            self.memory[name] = np.concatenate([self.memory.get(name, values[:0]), values])[-kept:]
        return self.memory["inputs"], self.memory["rewards"]

    def get_state(self) -> State:
        return self.memory

    def set_state(self, state: State) -> None:
        self.memory = state


class Split(NamedTuple):
    trust: np.ndarray
    """The posterior of the narrow component."""
    weights: np.ndarray
    """What each sample should count for in the next least-squares fit."""
    likelihood: float
    """The mean of its logarithm."""


def student(squares: np.ndarray, variance: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The density of Student's t with 4 degrees of freedom, and the weights that EM fits it by."""
    closeness = 1 / (1 + squares / (4 * variance))
    return 3 / 8 / np.sqrt(variance) * closeness * closeness * np.sqrt(closeness), closeness


def split(residuals: np.ndarray, rewards: np.ndarray) -> Split:
    """Fits both components and their shares by EM. Their heavy tails allow for the model's own errors."""
    spread = rewards.std()
    if not (0 < spread < np.inf and np.isfinite(residuals).all()):
        return Split(np.ones(len(rewards)), np.ones(len(rewards)), 0.0)
    rewards, squares = (rewards - rewards.mean()) / spread, np.square(residuals / spread)
    variance = max(np.quantile(squares, 0.15), FLOOR**2)
    share, centre, broad_variance = 0.9, 0.0, 1.0
    for _ in range(ITERATIONS):
        distances = np.square(rewards - centre)
        narrow, near_prediction = student(squares, variance)
        broad, near_centre = student(distances, max(broad_variance, BROADER**2 * variance, 0.1))
        total = share * narrow + (1 - share) * broad
        trust = share * narrow / total
        weights, broad_weights = trust * near_prediction, (1 - trust) * near_centre
        # One imagined sample on each side keeps either component from vanishing.
        share = (trust.sum() + 1) / (len(trust) + 2)
        variance = max(weights @ squares / weights.sum(), FLOOR**2)
        doubted = broad_weights.sum() + 1
        centre, broad_variance = broad_weights @ rewards / doubted, (broad_weights @ distances + 1) / doubted
    return Split(trust, weights, float(np.log(total / spread).mean()))


class Fit(NamedTuple):
    coefficients: np.ndarray
    residuals: np.ndarray
    """Each from the fit that leaves its own sample out, so that no reward vouches for itself."""


def features(inputs: np.ndarray, seed: int) -> np.ndarray:
    """1, standardised inputs, their squares, and tanh of random mixtures of them: `[n, terms]`."""
    width = inputs.shape[1]
    mixing = stream(seed, "reward features").standard_normal((width + 1, RANDOM_FEATURES), np.float32)
    bent = np.tanh(inputs @ (mixing[1:] / width**0.5) + mixing[0])
    return np.concatenate([np.ones((len(inputs), 1), np.float32), inputs, inputs * inputs / 2, bent], axis=1)


def least_squares(terms: np.ndarray, rewards: np.ndarray, weights: np.ndarray) -> Fit:
    """Weighted ridge regression, which shrinks toward the weighted mean."""
    weights = weights + 1e-9
    roots = np.sqrt(weights).astype(np.float32)
    weighted, centre = terms * roots[:, None], weights @ rewards / weights.sum()
    gram = (weighted.T @ weighted).astype(np.float64)
    inverse = np.linalg.inv(gram + RIDGE * weights.sum() * np.eye(len(gram)))
    coefficients = inverse @ ((roots * (rewards - centre)).astype(np.float32) @ weighted)
    leverage = np.einsum("nt,nt->n", weighted @ inverse.astype(np.float32), weighted)
    residuals = rewards - centre - terms @ coefficients.astype(np.float32)
    coefficients[0] += centre
    return Fit(coefficients, residuals / np.maximum(1 - leverage, 1e-3))


def refine(terms: np.ndarray, rewards: np.ndarray, weights: np.ndarray, rounds: int) -> tuple[float, Fit]:
    """EM: fit to the weighted samples, then weigh them by how they fit. Gives the likelihood too."""
    for _ in range(rounds):
        fit = least_squares(terms, rewards, weights)
        _, weights, likelihood = split(fit.residuals, rewards)
    return likelihood, fit


def median_weights(terms: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """Weights that make least squares follow the median. Unlike EM's, they write off no group of samples."""
    weights = np.ones(len(rewards))
    for _ in range(MEDIAN_ROUNDS):
        errors = np.abs(least_squares(terms, rewards, weights).residuals)
        floor = 0.1 * errors.mean() + 1e-300
        weights = floor / (floor + errors)
    return weights


def fit_from_scratch(terms: np.ndarray, rewards: np.ndarray) -> tuple[float, Fit]:
    """The best of three starts: from the median, and from the lowest and the highest quarter of rewards."""
    low, high = np.quantile(rewards, [0.25, 0.75])
    starts = np.stack([median_weights(terms, rewards), rewards <= low, rewards >= high])
    _, fit = max((refine(terms, rewards, weights, TRIAL_ROUNDS) for weights in starts), key=itemgetter(0))
    return refine(terms, rewards, split(fit.residuals, rewards).weights, FURTHER_ROUNDS)


def predict(memory: State, inputs: np.ndarray, seed: int) -> np.ndarray:
    """By the model that `update_model` left in `memory`."""
    return features(standardised(inputs, memory["scales"]), seed) @ memory["coefficients"]


def update_model(memory: State, inputs: np.ndarray, rewards: np.ndarray, new: range, seed: int) -> np.ndarray:
    """Renews the model in `memory`, and gives the residuals. The last samples are those numbered `new`.

    The last model decides which new samples the next is fitted to. That alone could lock a wrong model in, so
    a fit from scratch challenges it now and then, and whenever the rewards surprise it.
    """
    n, scales, fits = len(new), scaling(inputs), []
    terms = features(standardised(inputs, scales), seed)
    if "coefficients" in memory:
        latest = rewards[-n:] - predict(memory, inputs[-n:], seed)
        residuals = np.concatenate([memory["residuals"], latest])[-len(rewards) :]
        fits.append(refine(terms, rewards, split(residuals, rewards).weights, 1))
    due = new.start // AFRESH_EVERY != new.stop // AFRESH_EVERY
    if not fits or due or fits[0][0] < memory["likelihood"] - SURPRISE:
        fits.append(fit_from_scratch(terms, rewards))
    likelihood, fit = max(fits, key=itemgetter(0))
    memory.update(fit._asdict(), scales=scales, likelihood=likelihood)
    return fit.residuals
