"""Reward repair's model of the reward, which follows the sharpest pattern and not the commonest one."""

from typing import NamedTuple

import numpy as np

from trustlab.papers.mtr.trust.noise import split
from trustlab.papers.mtr.trust.transitions import scaling, standardised
from trustlab.plugin import State
from trustlab.streams import stream

RANDOM_FEATURES = 48
RIDGE = 1e-4
MEDIAN_ROUNDS = 6
TRIAL_ROUNDS, FURTHER_ROUNDS = 4, 8
"""Rounds of EM that every fresh start gets, and that the best of them gets after."""
AFRESH_EVERY = 100_000
"""Environment steps between fresh fits when nothing calls for one."""
SURPRISE = 0.5
"""The fall in mean log likelihood that calls for a fresh fit."""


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


def afresh(terms: np.ndarray, rewards: np.ndarray) -> tuple[float, Fit]:
    """The best of three starts: from the median, and from the lowest and the highest quarter of rewards."""
    low, high = np.quantile(rewards, [0.25, 0.75])
    starts = np.stack([median_weights(terms, rewards), rewards <= low, rewards >= high])
    _, fit = max((refine(terms, rewards, weights, TRIAL_ROUNDS) for weights in starts), key=_likelihood)
    return refine(terms, rewards, split(fit.residuals, rewards).weights, FURTHER_ROUNDS)


def _likelihood(scored: tuple[float, Fit]) -> float:
    return scored[0]


def predict(memory: State, inputs: np.ndarray, seed: int) -> np.ndarray:
    """By the model that `follow` left in `memory`."""
    return features(standardised(inputs, memory["scales"]), seed) @ memory["coefficients"]


def follow(memory: State, inputs: np.ndarray, rewards: np.ndarray, new: range, seed: int) -> np.ndarray:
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
        fits.append(afresh(terms, rewards))
    likelihood, fit = max(fits, key=_likelihood)
    memory.update(fit._asdict(), scales=scales, likelihood=likelihood)
    return fit.residuals
