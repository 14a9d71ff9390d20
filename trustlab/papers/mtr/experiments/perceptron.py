"""The lock-in study's network: one hidden layer of ReLUs, trained by Adam on a weighted cross-entropy."""

from collections.abc import Callable
from itertools import accumulate, pairwise

import numpy as np
from scipy.special import log_softmax

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
NEGLIGIBLE = 1e-15
"""Smaller errors and moments are zeroed, since arithmetic on subnormal numbers is many times slower."""


class Perceptron:
    def __init__(self, features: int, hidden: int, classes: int, rng: np.random.Generator) -> None:
        shapes = [(features, hidden), (1, hidden), (hidden, classes), (1, classes)]
        spans = list(pairwise(accumulate((rows * columns for rows, columns in shapes), initial=0)))
        self.memory = np.zeros((3, spans[-1][1]), np.float32)
        """The parameters and Adam's two moments."""
        self._gradient = np.zeros_like(self.memory[0])
        self.layers, self.gradients = (
            [flat[start:stop].reshape(shape) for (start, stop), shape in zip(spans, shapes, strict=True)]
            for flat in (self.memory[0], self._gradient)
        )
        for layer, inputs in zip(self.layers, (features, features, hidden, hidden), strict=True):
            layer[...] = rng.uniform(-1, 1, layer.shape) / np.sqrt(inputs)

    def forward(self, x: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray, np.ndarray], None]]:
        """Log probabilities `[n, classes]`, and a function of labels and weights that sets the gradients."""
        first, first_bias, second, second_bias = self.layers
        hidden = np.maximum(x @ first + first_bias, 0)
        log_probs = log_softmax(hidden @ second + second_bias, axis=1)

        def backward(labels: np.ndarray, weights: np.ndarray) -> None:
            error = np.exp(log_probs)
            error[np.arange(len(x)), labels] -= 1
            error *= weights[:, None] / len(x)
            error[np.abs(error) < NEGLIGIBLE] = 0
            hidden_error = (error @ second.T) * (hidden > 0)
            np.matmul(x.T, hidden_error, out=self.gradients[0])
            self.gradients[1][...] = hidden_error.sum(axis=0)
            np.matmul(hidden.T, error, out=self.gradients[2])
            self.gradients[3][...] = error.sum(axis=0)

        return log_probs, backward

    def descend(self, lr: float, count: int) -> None:
        """Adam's step number `count`, from 1. It works in place, and uses up the gradients."""
        (parameters, mean, square), scratch = self.memory, self._gradient
        # The moments are kept as plain decayed sums, and their factors of 1 − β are moved into `scale`.
        mean *= BETA1
        mean += scratch
        square *= BETA2
        square += np.square(scratch, out=scratch)
        scale = ((1 - BETA2) / (1 - BETA2**count)) ** 0.5
        np.sqrt(square, out=scratch)
        scratch += EPSILON / scale
        np.divide(mean, scratch, out=scratch)
        scratch *= lr * (1 - BETA1) / (1 - BETA1**count) / scale
        parameters -= scratch
        if count % 100 == 0:
            mean[np.abs(mean) < NEGLIGIBLE] = 0
            square[square < NEGLIGIBLE**2] = 0
