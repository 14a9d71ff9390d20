"""The lock-in study of Zhang, Yao, Li and Yang (their Section 6), and its trust-weighted cross-entropy."""

from collections.abc import Callable
from copy import deepcopy
from itertools import accumulate, pairwise
from typing import cast

import numpy as np
from scipy.special import log_softmax
from scipy.stats import mannwhitneyu
from threadpoolctl import threadpool_limits

from trustlab.papers.mtr.experiments import labels
from trustlab.papers.mtr.experiments.settings import ClassifierSettings, LabelsSettings
from trustlab.papers.mtr.experiments.training import curve, marks
from trustlab.papers.mtr.trust import diagnostics
from trustlab.plugin import Metrics, Run, Snapshot, State
from trustlab.streams import stream

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
NEGLIGIBLE = 1e-15
"""Smaller errors and moments are zeroed, since arithmetic on subnormal numbers is many times slower."""

TRACES = ("entropy", "risk", "trust")
BINS = 10
SUREST = 1e-12
"""A risk score is kept this far from 0 and 1 in the log likelihood."""


class Perceptron:
    """One hidden layer of ReLUs, trained by Adam on a weighted cross-entropy."""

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


class Classifier:
    def __init__(self, run: Run, snapshot: Snapshot | None) -> None:
        self._settings = settings = cast(ClassifierSettings, run.settings.agent)
        env, self._total = cast(LabelsSettings, run.settings.env), run.settings.train.steps
        self._task = labels.load(env, run.seed)
        self.window = range(*(round(fraction * self._total) for fraction in env.window))
        (examples, features), classes = self._task.train.x.shape, len(self._task.flipped)
        self._most_entropy = np.log(classes)
        self._tested_at = set(marks(self._total, 50))
        self._network = Perceptron(features, settings.hidden, classes, stream(run.seed, "weights"))
        self._rng = stream(run.seed, "shuffling")
        self._traces = {name: np.zeros(self._total) for name in TRACES}
        self._kept: State = {
            "network": self._network.memory,
            "doubts": np.zeros(examples),  # Each example's smoothed entropy, as a share of the most possible.
            "tally": np.zeros((2, diagnostics.BINS), np.int64),
        }
        self._accuracy: list[tuple[int, float]] = []
        if snapshot:
            for name, trace in self._traces.items():
                trace[: snapshot.steps] = snapshot.state[name]
            for name, array in self._kept.items():
                array[...] = snapshot.state[name]
            self._rng.bit_generator.state = snapshot.state["shuffling"]
            self._accuracy = list(snapshot.curves.get("accuracy", []))

    def learn(self, step: int) -> None:
        settings, train, risks = self._settings, self._task.train, self._traces["risk"]
        drawn = self._rng.integers(len(train.y), size=settings.minibatch)
        true = train.y[drawn]
        given = self._task.flipped[true] if step in self.window else true
        log_probs, backward = self._network.forward(train.x[drawn])

        entropies = entropy(log_probs)
        doubts = np.minimum(entropies / self._most_entropy, 1)
        before = risks[step - 1] if step else doubts.mean()
        risks[step] = before + settings.smoothing * (doubts.mean() - before)
        weights = self._weigh(risks[step], drawn, doubts, given != true)
        self._traces["entropy"][step], self._traces["trust"][step] = entropies.mean(), weights.mean()
        if settings.weights != "none" and step in self.window and np.isfinite(weights).all():
            self._kept["tally"] += diagnostics.tally(weights, given != true)

        backward(given, weights)
        self._network.descend(settings.lr, step + 1)
        if step + 1 in self._tested_at:
            self._accuracy.append((step + 1, self.test()["accuracy"]))

    def _weigh(self, risk: float, drawn: np.ndarray, doubts: np.ndarray, flipped: np.ndarray) -> np.ndarray:
        match self._settings.weights:
            case "phase":
                return np.full(len(drawn), 1 - risk)
            case "example":
                smoothed = self._kept["doubts"]
                smoothed[drawn] += self._settings.example_smoothing * (doubts - smoothed[drawn])
                return 1 - smoothed[drawn]
            case "oracle":
                return 1.0 - flipped
        return np.ones(len(drawn))

    def test(self) -> dict[str, float]:
        """On the held-out examples, with their true labels."""
        x, y = self._task.test
        log_probs, _ = self._network.forward(x)
        return {
            "accuracy": float((log_probs.argmax(axis=1) == y).mean()),
            "test_entropy": float(entropy(log_probs).mean()),
            "test_nll": float(-log_probs[np.arange(len(y)), y].mean()),
        }

    def snapshot(self, steps: int) -> Snapshot:
        state: State = {name: trace[:steps].copy() for name, trace in self._traces.items()}
        state |= deepcopy(self._kept) | {"shuffling": self._rng.bit_generator.state}
        curves = {
            "entropy": curve(state["entropy"], self._total, 200),
            "risk": curve(state["risk"], self._total, 100),
            "accuracy": list(self._accuracy),
        }
        if self._settings.weights != "none":
            curves["trust"] = curve(state["trust"], self._total, 50)
        sound = np.isfinite(state["network"]).all() and np.isfinite(state["risk"]).all()
        return Snapshot(steps, state, curves, diverged=not sound)


def entropy(log_probs: np.ndarray) -> np.ndarray:
    return -(np.exp(log_probs, dtype=float) * log_probs).sum(axis=1)


def diagnose(entropies: np.ndarray, risks: np.ndarray, within: np.ndarray) -> Metrics:
    """How well entropy and risk tell the steps `within` the window from the rest. All are `[steps]`."""
    likelihoods = np.maximum(np.where(within, risks, 1 - risks), SUREST)
    scores = {
        "risk_brier": float(np.square(risks - within).mean()),
        "risk_nll": float(-np.log(likelihoods).mean()),
    }
    if pairs := within.sum() * (~within).sum():
        for name, values in (("entropy_auroc", entropies), ("risk_auroc", risks)):
            scores[name] = float(
                mannwhitneyu(values[within], values[~within], method="asymptotic")[0] / pairs
            )
    metrics, bins = {"clean": scores}, np.minimum(risks * BINS, BINS - 1).astype(int)
    for number in np.unique(bins):
        held = bins == number
        metrics[f"risk={(number + 0.5) / BINS:g}"] = {
            "bin_risk": float(risks[held].mean()),
            "bin_rate": float(within[held].mean()),
            "bin_share": float(held.mean()),
        }
    return metrics


def evaluate(run: Run, snapshot: Snapshot) -> Metrics:
    if snapshot.diverged:
        return {"clean": {"accuracy": np.nan}}
    classifier, state = Classifier(run, snapshot), snapshot.state
    metrics = diagnose(state["entropy"], state["risk"], np.isin(np.arange(snapshot.steps), classifier.window))
    with threadpool_limits(1, "blas"):
        metrics["clean"] |= classifier.test()
    if (auroc := diagnostics.auroc(state["tally"])) is not None:
        metrics["clean"]["corruption_auroc"] = auroc
    return metrics
