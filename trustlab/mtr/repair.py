"""The monitor and the trust estimator of reward repair."""

from typing import NamedTuple

import numpy as np

from trustlab.mtr.noise import split
from trustlab.mtr.parts import Context, Descriptors, Estimator, Experience
from trustlab.mtr.regulators import required
from trustlab.mtr.transitions import Remembering, scaling, standardised
from trustlab.streams import stream

RANDOM_FEATURES = 48
RIDGE = 1e-4
ROUNDS = 1
ROUNDS_AFRESH = 10
AFRESH_EVERY = 40_000
SURPRISE = 0.5


class Fit(NamedTuple):
    coefficients: np.ndarray
    residuals: np.ndarray
    """Each from the fit that leaves its own sample out."""


def features(inputs: np.ndarray, seed: int) -> np.ndarray:
    """1, standardised inputs, their squares, and tanh of random mixtures of them: `[n, terms]`."""
    width = inputs.shape[1]
    mixing = stream(seed, "reward features").standard_normal((width + 1, RANDOM_FEATURES), np.float32)
    bent = np.tanh(inputs @ (mixing[1:] / width**0.5) + mixing[0])
    return np.concatenate([np.ones((len(inputs), 1), np.float32), inputs, inputs * inputs / 2, bent], axis=1)


def least_squares(terms: np.ndarray, rewards: np.ndarray, weights: np.ndarray) -> Fit:
    """Weighted ridge regression, about the weighted mean."""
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


def refine(terms: np.ndarray, rewards: np.ndarray, residuals: np.ndarray, rounds: int) -> tuple[Fit, float]:
    """EM from the given residuals: weigh the samples, then fit to them. Gives the likelihood too."""
    verdict = split(residuals, rewards)
    for _ in range(rounds):
        fit = least_squares(terms, rewards, verdict.weights)
        verdict = split(fit.residuals, rewards)
    return fit, verdict.likelihood


class Residual(Remembering):
    def describe(self, experience: Experience) -> Descriptors:
        n, seed, memory = len(experience.rewards), self.context.seed, self.memory
        inputs, rewards = self.remember(experience)
        scales = scaling(inputs)
        terms = features(standardised(inputs, scales), seed)
        fits = []
        if "coefficients" in memory:
            predicted = features(standardised(inputs[-n:], memory["scales"]), seed) @ memory["coefficients"]
            residuals = np.concatenate([memory["residuals"], rewards[-n:] - predicted])[-len(rewards) :]
            fits.append(refine(terms, rewards, residuals, ROUNDS))
        due = experience.start // AFRESH_EVERY != (experience.start + n) // AFRESH_EVERY
        if not fits or due or fits[0][1] < memory["likelihood"] - SURPRISE:
            plain = least_squares(terms, rewards, np.ones(len(rewards)))
            fits.append(refine(terms, rewards, plain.residuals, ROUNDS_AFRESH))
        fit, likelihood = max(fits, key=lambda candidate: candidate[1])
        memory.update(fit._asdict(), scales=scales, likelihood=likelihood)
        return {"residual": fit.residuals[-n:]}


class Inlier(Estimator):
    def estimate(self, experience: Experience, descriptors: Descriptors) -> np.ndarray:
        if not descriptors:
            return np.ones(len(experience.rewards))
        return split(required(descriptors, "residual", "inlier"), experience.rewards).trust
