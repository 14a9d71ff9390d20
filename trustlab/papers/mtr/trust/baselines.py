"""Parts to compare the others with: controls that infer nothing, and published rivals of reward repair.

The rivals are monitors. With the estimator `never` they replace every reward.
"""

import numpy as np
from scipy.special import log_softmax, softmax

from trustlab.engine.native.layout import Mlp
from trustlab.papers.mtr.trust.parts import Descriptors, Estimator, Experience, Monitor
from trustlab.papers.mtr.trust.reward_model import (
    HistoryMonitor,
    features,
    least_squares,
    scaling,
    standardised,
)
from trustlab.plugin import State
from trustlab.streams import stream

BINS = 20
HIDDEN = (64, 64)
EPOCHS = 4
MINIBATCH = 256
LR = 3e-3

ROLLOUTS = 20
"""Bins divide the range of the rewards in so many of the latest, but for 1% at each end."""
DISCOUNT = 0.9
"""Of earlier votes."""


class Blind(Monitor):
    def describe(self, experience: Experience) -> Descriptors:
        return {}


class Always(Estimator):
    def estimate(self, experience: Experience, descriptors: Descriptors) -> np.ndarray:
        return np.ones(len(experience.rewards))


class Never(Estimator):
    def estimate(self, experience: Experience, descriptors: Descriptors) -> np.ndarray:
        return np.zeros(len(experience.rewards))


class Oracle(Estimator):
    """Trusts exactly the clean samples. It is the only part that the loop tells which they are."""

    corrupted: np.ndarray

    def estimate(self, experience: Experience, descriptors: Descriptors) -> np.ndarray:
        return 1.0 - self.corrupted


class Regression(HistoryMonitor):
    """The mean reward of a transition (Romoff et al., arXiv 1805.03359), from repair's own kind of model."""

    def describe(self, experience: Experience) -> Descriptors:
        inputs, rewards = self.remember(experience)
        terms = features(standardised(inputs, scaling(inputs)), self.context.seed)
        fit = least_squares(terms, rewards, np.ones(len(rewards)))
        return {"residual": fit.residuals[-len(experience.rewards) :]}


class Bins(HistoryMonitor):
    """A distributional reward critic, after Chen, Zhu and Perrault (arXiv 2401.05710).

    A classifier predicts the bin of a transition's reward, and the reward is moved by whole bins into the
    likeliest one. The bins divide the range of all rewards so far.
    """

    def describe(self, experience: Experience) -> Descriptors:
        inputs, rewards = self.remember(experience)
        inputs, memory = standardised(inputs, scaling(inputs)), self.memory
        network = Mlp((inputs.shape[1], *HIDDEN, BINS))
        if "parameters" not in memory:
            memory.update(untrained(network, stream(self.context.seed, "reward critic")))
            memory.update(low=rewards[0], high=rewards[0])
        memory["low"] = float(min(memory["low"], rewards.min()))
        memory["high"] = float(max(memory["high"], rewards.max()))
        width = (memory["high"] - memory["low"]) / BINS or 1.0
        labels = np.minimum((rewards - memory["low"]) / width, BINS - 1).astype(int)

        random = stream(self.context.seed, "reward critic order", experience.start)
        for _ in range(EPOCHS):
            for batch in np.array_split(random.permutation(len(labels)), -(-len(labels) // MINIBATCH)):
                slope = gradient(network, memory["parameters"], inputs[batch], labels[batch])
                adam_step(memory, slope, LR)
        n = len(experience.rewards)
        likeliest = activations(network, memory["parameters"], inputs[-n:])[-1].argmax(axis=1)
        return {"residual": (labels[-n:] - likeliest) * width}


def untrained(network: Mlp, random: np.random.Generator) -> State:
    """Its first parameters, and the state of Adam."""
    parameters = np.zeros(network.size, np.float32)
    for weights, _ in network.layers(parameters):
        weights[:] = random.standard_normal(weights.shape) / len(weights) ** 0.5
    return {"parameters": parameters, "moments": np.zeros((2, network.size), np.float32), "steps": 0}


def adam_step(trained: State, slope: np.ndarray, lr: float) -> None:
    trained["steps"] += 1
    steps, (first, second) = trained["steps"], trained["moments"]
    first += 0.1 * (slope - first)
    second += 0.001 * (slope * slope - second)
    trained["parameters"] -= lr / (1 - 0.9**steps) * first / (np.sqrt(second / (1 - 0.999**steps)) + 1e-8)


def activations(network: Mlp, parameters: np.ndarray, inputs: np.ndarray) -> list[np.ndarray]:
    """The inputs, each hidden layer's outputs, and the logits."""
    *hidden, last = network.layers(parameters)
    values = [inputs]
    for weights, bias in hidden:
        values.append(np.tanh(values[-1] @ weights + bias))
    return [*values, values[-1] @ last[0] + last[1]]


def gradient(
    network: Mlp, parameters: np.ndarray, inputs: np.ndarray, labels: np.ndarray, ordinal: bool = False
) -> np.ndarray:
    """Of the mean cross-entropy. If `ordinal`, a sample counts up to twice as its guess is further off."""
    *values, logits = activations(network, parameters, inputs)
    error = (softmax(logits, axis=1) - (labels[:, None] == np.arange(logits.shape[1]))) / len(labels)
    if ordinal:
        error *= 1 + np.abs(logits.argmax(axis=1) - labels)[:, None] / (logits.shape[1] - 1)
    slope = np.empty_like(parameters)
    layers = list(zip(values, network.layers(parameters), network.layers(slope), strict=True))
    for below, (weights, _), (weights_slope, bias_slope) in reversed(layers):
        weights_slope[:], bias_slope[:] = below.T @ error, error.sum(axis=0)
        if below is not inputs:
            error = error @ weights.T * (1 - below * below)
    return slope


class Critic(HistoryMonitor):
    """The general distributional reward critic of Chen, Zhu and Perrault (arXiv 2401.05710).

    Classifiers learn a reward's bin by an ordinal loss. It moves by whole bins to the likeliest.
    """

    def describe(self, experience: Experience) -> Descriptors:
        n, memory, settings = len(experience.rewards), self.memory, self.context.settings.critic
        inputs, rewards = self.remember(experience)
        inputs = standardised(inputs, scaling(inputs))
        memory["seen"] = [*memory.get("seen", []), experience.rewards.astype(np.float32)][-ROLLOUTS:]
        low, high = np.quantile(np.concatenate(memory["seen"]), [0.01, 0.99])
        if not 0 < high - low < np.inf:
            return {"residual": np.zeros(n)}

        losses, shifts = [], []
        for bins in np.unique(settings.bins).tolist():
            network, width = Mlp((inputs.shape[1], *HIDDEN, bins)), float(high - low) / bins
            if (name := f"with {bins} bins") not in memory:
                memory[name] = untrained(network, stream(self.context.seed, "reward critic", bins))
            labels, critic = np.clip((rewards - low) / width, 0, bins - 1).astype(int), memory[name]
            for _ in range(settings.steps):
                slope = gradient(network, critic["parameters"], inputs, labels, ordinal=True)
                adam_step(critic, slope, settings.lr)
            logits = activations(network, critic["parameters"], inputs)[-1]
            losses.append(-log_softmax(logits, axis=1)[np.arange(len(labels)), labels].mean())
            shifts.append((labels - logits.argmax(axis=1))[-n:] * width)
        ballot = np.arange(len(losses)) == vote(np.array(losses))
        memory["votes"] = DISCOUNT * memory.get("votes", 0) + ballot
        return {"residual": shifts[memory["votes"].argmax()]}


def vote(losses: np.ndarray) -> int:
    """Of critics with ever more bins: the one after which the loss first grows faster again, or the last."""
    faster = np.flatnonzero(np.diff(losses, 2) > 0)
    return int(faster[0]) + 1 if len(faster) else len(losses) - 1
