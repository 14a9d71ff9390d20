"""The arithmetic of a minibatch step in Numba: the alternative to C that was timed.

Both networks go forward and backward, then comes clipping and Adam. A squared error stands in for PPO's
loss. Products call BLAS, and tanh is a rational function, which Numba can vectorise.
"""

import numba
import numpy as np

from benchmarks.peers import task
from benchmarks.timing import serve

F = np.float32
STEPS, WIDTH = 2000, 64
compiled = numba.njit(fastmath=True, error_model="numpy")


@compiled
def activate(sums, bias):
    for row in range(len(sums)):
        for column in range(len(bias)):
            x = min(max(sums[row, column] + bias[column], F(-8.7)), F(8.7))
            s = x * x
            p = (((F(1.3962e-8) * s + F(2.1044e-5)) * s + F(3.5219e-3)) * s + F(0.13403)) * s + F(1)
            q = (((F(8.0239e-7) * s + F(3.3288e-4)) * s + F(2.5977e-2)) * s + F(0.46737)) * s + F(1)
            sums[row, column] = x * p / q


@compiled
def through_tanh(slopes, activations, by_bias):
    by_bias[:] = 0
    for row in range(len(slopes)):
        for column in range(len(by_bias)):
            slopes[row, column] *= F(1) - activations[row, column] * activations[row, column]
            by_bias[column] += slopes[row, column]


@compiled
def layer(vector, at, inputs, outputs):
    bias = at + inputs * outputs
    return vector[at:bias].reshape(inputs, outputs), vector[bias : bias + outputs], bias + outputs


@compiled
def layers(vector, at, features, outputs):
    w1, b1, at = layer(vector, at, features, WIDTH)
    w2, b2, at = layer(vector, at, WIDTH, WIDTH)
    w3, b3, at = layer(vector, at, WIDTH, outputs)
    return w1, b1, w2, b2, w3, b3, at


@compiled
def differentiate(parameters, gradient, at, x, targets, tiles):
    w1, b1, w2, b2, w3, b3, end = layers(parameters, at, x.shape[1], targets.shape[1])
    by_w1, by_b1, by_w2, by_b2, by_w3, by_b3, _ = layers(gradient, at, x.shape[1], targets.shape[1])
    h1, h2, by_h1, by_h2 = tiles[0], tiles[1], tiles[2], tiles[3]
    activate(np.dot(x, w1, h1), b1)
    activate(np.dot(h1, w2, h2), b2)
    errors = (np.dot(h2, w3) + b3 - targets) / F(len(x))
    np.dot(h2.T, errors, by_w3)
    by_b3[:] = errors.sum(0)
    through_tanh(np.dot(errors, w3.T, by_h2), h2, by_b2)
    np.dot(h1.T, by_h2, by_w2)
    through_tanh(np.dot(by_h2, w2.T, by_h1), h1, by_b1)
    np.dot(x.T, by_h1, by_w1)
    return end


@compiled
def descend(parameters, first, second, gradient, x, logits, values, tiles):
    for _ in range(STEPS):
        critic = differentiate(parameters, gradient, 0, x, logits, tiles)
        differentiate(parameters, gradient, critic, x, values, tiles)
        factor = min(F(1), F(0.5) / (np.sqrt(np.dot(gradient, gradient)) + F(1e-6)))
        for at in range(len(parameters)):
            slope = factor * gradient[at]
            first[at] += F(0.1) * (slope - first[at])
            second[at] += F(0.001) * (slope * slope - second[at])
            parameters[at] -= F(1e-6) * first[at] / (np.sqrt(second[at]) + F(1e-5))


def main() -> None:
    rng = np.random.default_rng(0)
    size = 2 * WIDTH * (task.FEATURES + WIDTH + 2) + 3 * (WIDTH + 1)
    vectors = F(0.1) * rng.standard_normal(size, F), *np.zeros((3, size), F)
    batch = [rng.standard_normal((task.MINIBATCH, columns), F) for columns in (task.FEATURES, 2, 1)]
    tiles = np.zeros((4, task.MINIBATCH, WIDTH), F)

    def work() -> int:
        descend(*vectors, *batch, tiles)
        return STEPS

    serve(work)


if __name__ == "__main__":
    main()
