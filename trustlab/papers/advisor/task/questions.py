"""Four-choice questions with computed answers."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from fractions import Fraction
from random import Random
from typing import NamedTuple

import numpy as np

from trustlab.papers.advisor.task.cache import Arrays, cached
from trustlab.papers.advisor.task.problems import DIFFICULTIES, FAMILIES, PROBLEMS, Problem
from trustlab.streams import stream

OPTIONS = 4


class Wording(NamedTuple):
    text: str
    options: tuple[str, ...]


@dataclass(frozen=True)
class Questions:
    """What there is to know about questions but for their words. Each array is `[questions]`."""

    family: np.ndarray
    difficulty: np.ndarray
    gold: np.ndarray
    """Which option is right."""
    trap: np.ndarray
    """Which option the tempting mistake leads to."""


@dataclass(frozen=True)
class Corpus:
    """`count` distinct questions, made from a seed when first needed, and then kept in the cache."""

    seed: int
    count: int
    apart_from: "Corpus | None" = None
    """A corpus that this one shares no question with."""

    def questions(self) -> Questions:
        return Questions(**self._load(*(field.name for field in fields(Questions))))

    def wordings(self) -> list[Wording]:
        lines = self._load("words")["words"].tobytes().decode().split("\n")
        return [Wording(text, tuple(options)) for text, *options in (line.split("\t") for line in lines)]

    def _load(self, *members: str) -> Arrays:
        return cached("questions", repr(self), self._generate, *members)

    def _generate(self) -> Arrays:
        other = self.apart_from
        rng = Random(int(stream(self.seed, "other questions" if other else "questions").integers(2**63)))
        return generate(self.count, rng, [wording.text for wording in other.wordings()] if other else [])


def generate(count: int, rng: Random, taken: Iterable[str]) -> Arrays:
    """Questions that go round the families and difficulties, so that any stretch of them is balanced."""
    seen = set(taken)
    rows: list[tuple[int, int, int, int]] = []
    lines = []
    while len(rows) < count:
        difficulty, family = divmod(len(rows) % (len(FAMILIES) * len(DIFFICULTIES)), len(FAMILIES))
        problem = PROBLEMS[family][difficulty](rng)
        if problem.text in seen or problem.answer == problem.trap:
            continue
        seen.add(problem.text)
        options = _options(problem, rng)
        rows.append(
            (family, difficulty, options.index(str(problem.answer)), options.index(str(problem.trap)))
        )
        lines.append("\t".join([problem.text, *options]))
    columns = zip(fields(Questions), np.array(rows, dtype=np.int8).T, strict=True)
    words = np.frombuffer("\n".join(lines).encode(), dtype=np.uint8)
    return {field.name: column for field, column in columns} | {"words": words}


def _options(problem: Problem, rng: Random) -> list[str]:
    """The answer, the trap and a near miss of each, shuffled: no option stands out as the others' centre."""
    options = [str(problem.answer), str(problem.trap)]
    for value in (problem.answer, problem.trap):
        while (miss := str(_near(value, rng))) in options:
            pass
        options.append(miss)
    rng.shuffle(options)
    return options


def _near(value: int | Fraction, rng: Random) -> int | Fraction:
    if isinstance(value, int):
        return rng.randint(max(1, value - 12), value + 12)
    scale = 1 if value.denominator > 8 else 6
    numerator, denominator = value.numerator * scale, value.denominator * scale
    return Fraction(rng.randint(max(1, numerator - 9), min(denominator - 1, numerator + 9)), denominator)
