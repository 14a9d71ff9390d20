"""The simulated agent: its own answer to each question, and the distribution that the answer came from."""

import numpy as np

from trustlab.papers.advisor.settings import BankSettings
from trustlab.papers.advisor.task.questions import OPTIONS, Questions

# The agent's rate of error in a cell, as a multiple of its mean rate, is 1 plus one number from each.
_BY_FAMILY = np.array([-0.2, 0.0, 0.2])
_BY_DIFFICULTY = np.array([-0.2, 0.0, 0.2])
_EVENNESS = 2.0
"""The Dirichlet concentration with which the options that were not chosen share what is left."""


def _wrong_options() -> np.ndarray:
    """`[gold, trap, 3]`: the trap, then the two other wrong options."""
    table = np.zeros((OPTIONS, OPTIONS, OPTIONS - 1), dtype=np.int8)
    for gold, trap in np.argwhere(~np.eye(OPTIONS, dtype=bool)):
        table[gold, trap] = [trap, *(option for option in range(OPTIONS) if option not in (gold, trap))]
    return table


_WRONG_OPTIONS = _wrong_options().ravel()


def answer(
    gold: np.ndarray, trap: np.ndarray, accuracy: np.ndarray, trap_bias: float, rng: np.random.Generator
) -> np.ndarray:
    """Options that are right with probability `accuracy`, and otherwise the trap with `trap_bias`."""
    luck, lure = rng.random((2, *gold.shape), dtype=np.float32)
    mistake = (lure >= trap_bias).view(np.int8) + (lure >= (1 + trap_bias) / 2)
    wrong = _WRONG_OPTIONS.take((gold * OPTIONS + trap) * (OPTIONS - 1) + mistake)
    return np.where(luck < accuracy, gold, wrong)


def own_distributions(questions: Questions, bank: BankSettings, rng: np.random.Generator) -> np.ndarray:
    """`[questions, options]` probabilities, whose greatest is the agent's answer.

    The greatest says nothing about being right. The rest say a little: a wrong agent tends to rank the
    right option second, which lowers the entropy.
    """
    errors = 1 + _BY_FAMILY[questions.family] + _BY_DIFFICULTY[questions.difficulty]
    own = answer(questions.gold, questions.trap, 1 - (1 - bank.own_accuracy) * errors, bank.trap_bias, rng)
    rows = np.arange(len(own))
    greatest = 0.5 + 0.5 * rng.beta(2, 2, len(own))
    concentration = np.full((len(own), OPTIONS), _EVENNESS)
    concentration[rows, questions.gold] += bank.doubt
    shares = rng.gamma(concentration)
    shares[rows, own] = 0
    distributions = shares / shares.sum(axis=1, keepdims=True) * (1 - greatest[:, None])
    distributions[rows, own] = greatest
    return distributions
