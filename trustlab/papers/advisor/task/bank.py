"""The question bank: questions, the simulated agent's answers, and the probe's estimate for each."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from trustlab.papers.advisor.settings import BankSettings, ProbeSettings
from trustlab.papers.advisor.task.answers import own_distributions
from trustlab.papers.advisor.task.cache import Arrays, cached
from trustlab.papers.advisor.task.probe import Calibration, fit_probe
from trustlab.papers.advisor.task.problems import FAMILIES
from trustlab.papers.advisor.task.questions import Corpus, Questions
from trustlab.streams import stream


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
    lessons = Corpus(bank.seed, probe.questions, apart_from=corpus)
    questions, studied = corpus.questions(), lessons.questions()
    own = own_distributions(questions, bank, stream(bank.seed, "own answers"))
    practice = own_distributions(studied, bank, stream(bank.seed, "own answers for the probe"))
    inputs, asked = _inputs(practice, studied), _inputs(own, questions)
    if probe.reads_text:
        studied_words, words = _words(lessons, corpus)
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


def _words(lessons: Corpus, corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
    """Each corpus as weighted bags of the words in `lessons`, numbers aside."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    reader = TfidfVectorizer(token_pattern=r"[a-z]+|[+×%=]", dtype=np.float32)
    studied = reader.fit_transform(wording.text for wording in lessons.wordings())
    return studied.toarray(), reader.transform(wording.text for wording in corpus.wordings()).toarray()
