"""The general distributional reward critic of Chen, Zhu and Perrault (arXiv 2401.05710), as a monitor."""

import numpy as np
from scipy.special import log_softmax

from trustlab.engine.native.layout import Mlp
from trustlab.papers.mtr.trust.baselines import HIDDEN, activations, adam_step, gradient, untrained
from trustlab.papers.mtr.trust.parts import Descriptors, Experience
from trustlab.papers.mtr.trust.reward_model import HistoryMonitor, scaling, standardised
from trustlab.streams import stream

ROLLOUTS = 20
"""Bins divide the range of the rewards in so many of the latest, but for 1% at each end."""
DISCOUNT = 0.9
"""Of earlier votes."""


class Critic(HistoryMonitor):
    """Classifiers learn a reward's bin by an ordinal loss. It moves by whole bins to the likeliest."""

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
        memory["votes"] = DISCOUNT * memory.get("votes", 0) + (
            np.arange(len(losses)) == vote(np.array(losses))
        )
        return {"residual": shifts[memory["votes"].argmax()]}


def vote(losses: np.ndarray) -> int:
    """Of critics with ever more bins: the one after which the loss first grows faster again, or the last."""
    faster = np.flatnonzero(np.diff(losses, 2) > 0)
    return int(faster[0]) + 1 if len(faster) else len(losses) - 1
