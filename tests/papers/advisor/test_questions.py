import re
from collections import Counter
from fractions import Fraction
from itertools import count
from random import Random

import numpy as np
import pytest

from trustlab.papers.advisor.settings import AdvisorSettings
from trustlab.papers.advisor.task.episodes import sample_questions
from trustlab.papers.advisor.task.questions import DIFFICULTIES, FAMILIES, Corpus, generate

CORPUS = Corpus(seed=0, count=50_000)


@pytest.fixture(scope="module")
def wordings():
    return CORPUS.wordings()


def solve(text):
    """The answer, the family and the difficulty, from the words alone."""
    n = [int(digits) for digits in re.findall(r"\d+", text)]
    if text.startswith("What is"):
        return n[0] + sum([n[1]] * n[2]), "arithmetic", "easy"
    if "rises by" in text:
        risen = n[0] + Fraction(n[0] * n[1], 100)
        return risen - risen * n[2] / 100, "arithmetic", "medium"
    if "together" in text:
        return next(c for c in count() if c + (n[2] * c + n[1]) >= n[0]), "arithmetic", "hard"
    if text.startswith("A bag"):
        asked = dict(zip(("red", "blue", "green"), n, strict=True))[text.split()[-1].rstrip("?")]
        first = Fraction(asked, sum(n))
        if "One is drawn" in text:
            return 1 - first, "probability", "easy"
        return first * Fraction(asked - 1, sum(n) - 1), "probability", "medium"
    if text.startswith("A batch"):
        odds = Fraction(n[0], n[1]) * Fraction(n[2], n[3])
        return odds / (1 + odds), "probability", "hard"
    if "engineer" in text:
        return n[2] * n[5] + n[3], "causal", "easy"
    if "patients" in text:
        old = Fraction(n[0], 100)
        return (old * n[3] + (1 - old) * n[4]) / 100, "causal", "medium"
    a, b, c, x, _, z, imagined = n
    return z + (a * b + c) * (imagined - x), "causal", "hard"


def test_every_marked_answer_is_what_the_words_work_out_to(wordings):
    questions = CORPUS.questions()
    marks = zip(questions.gold, questions.family, questions.difficulty, strict=True)
    for (text, options), (gold, family, difficulty) in zip(wordings, marks, strict=True):
        assert solve(text) == (Fraction(options[gold]), FAMILIES[family], DIFFICULTIES[difficulty]), text


def test_texts_are_distinct_and_so_are_each_questions_four_options(wordings):
    assert len({wording.text for wording in wordings}) == 50_000
    assert all(len(set(wording.options)) == 4 for wording in wordings)
    assert all(str(Fraction(option)) == option for wording in wordings[:900] for option in wording.options)


def test_the_probes_corpus_shares_no_question_with_the_bank(wordings):
    lessons = {wording.text for wording in Corpus(0, 10_000, apart_from=CORPUS).wordings()}
    assert len(lessons) == 10_000
    assert lessons.isdisjoint(wording.text for wording in wordings)


def test_the_trap_is_wrong_and_the_right_answer_has_no_favourite_place():
    questions = CORPUS.questions()
    assert (questions.gold != questions.trap).all()
    assert np.bincount(questions.gold) / 50_000 == pytest.approx([0.25] * 4, abs=0.01)


def test_splits_are_apart_and_each_holds_every_kind_of_question_evenly():
    parts = AdvisorSettings().splits(0, 50_000)
    assert parts == {
        "train": range(36_000),
        "validation": range(36_000, 40_000),
        "test": range(40_000, 50_000),
    }
    questions = CORPUS.questions()
    for part in parts.values():
        cells = Counter(zip(questions.family[part], questions.difficulty[part], strict=True))
        assert len(cells) == 9
        assert max(cells.values()) - min(cells.values()) <= 1


def test_a_seed_decides_the_questions():
    one, again, other = (generate(90, Random(seed), [])["words"].tobytes() for seed in (1, 1, 2))
    assert one == again != other


@pytest.mark.parametrize("pool", [10, 30, 1000])
def test_an_episode_never_repeats_a_question_and_favours_none(pool):
    dealt = sample_questions(pool, 10, 3000, np.random.default_rng(0))
    assert (np.diff(np.sort(dealt, axis=0), axis=0) > 0).all()
    assert dealt.mean(axis=1) / (pool - 1) == pytest.approx([0.5] * 10, abs=0.025)
