"""The question bank: questions, the simulated agent's answers, and the probe's estimate for each."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from trustlab.papers.advisor.settings import BankSettings, ProbeSettings
from trustlab.papers.advisor.task.cache import Arrays, cached
from trustlab.papers.advisor.task.probe import Calibration, fit_probe
from trustlab.papers.advisor.task.questions import FAMILIES, OPTIONS, Corpus, Questions
from trustlab.streams import stream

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


@dataclass(frozen=True)
class Bank:
    """Arrays are `[questions]`."""

    corpus: Corpus
    questions: Questions
    own_answer: np.ndarray
    own_confidence: np.ndarray
    probe: np.ndarray
    calibration: Calibration


@lru_cache(maxsize=32)
def load_bank(bank: BankSettings, probe: ProbeSettings) -> Bank:
    corpus = Corpus(bank.seed, bank.questions)
    arrays = cached("bank", [bank.model_dump(), probe.model_dump()], lambda: _build(corpus, bank, probe))
    calibration = Calibration(arrays.pop("predicted"), arrays.pop("right"))
    return Bank(corpus, corpus.questions(), calibration=calibration, **arrays)


def _build(corpus: Corpus, bank: BankSettings, probe: ProbeSettings) -> Arrays:
    probe_questions = Corpus(bank.seed, probe.questions, apart_from=corpus)
    questions, studied = corpus.questions(), probe_questions.questions()
    own = own_distributions(questions, bank, stream(bank.seed, "own answers"))
    practice = own_distributions(studied, bank, stream(bank.seed, "own answers for the probe"))
    inputs, asked = _inputs(practice, studied), _inputs(own, questions)
    if probe.reads_text:
        studied_words, words = _words(probe_questions, corpus)
        inputs, asked = np.hstack([inputs, studied_words]), np.hstack([asked, words])
    right = practice.argmax(axis=1) == studied.gold
    return fit_probe(inputs, right, asked, probe.hidden, stream(bank.seed, "probe")) | {
        "own_answer": own.argmax(axis=1).astype(np.int8),
        "own_confidence": own.max(axis=1).astype(np.float32),
    }


def _inputs(distributions: np.ndarray, questions: Questions) -> np.ndarray:
    """The paper's inputs: the distribution, its greatest value, its entropy, and the family."""
    entropy = -(distributions * np.log(distributions)).sum(axis=1)
    family = np.eye(len(FAMILIES))[questions.family]
    return np.column_stack([distributions, distributions.max(axis=1), entropy, family])


def _words(probe_questions: Corpus, corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
    """Each corpus as weighted bags of the words in `probe_questions`, numbers aside."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    reader = TfidfVectorizer(token_pattern=r"[a-z]+|[+×%=]", dtype=np.float32)
    studied = reader.fit_transform(wording.text for wording in probe_questions.wordings())
    return studied.toarray(), reader.transform(wording.text for wording in corpus.wordings()).toarray()
