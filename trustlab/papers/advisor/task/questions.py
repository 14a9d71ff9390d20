"""Four-choice questions with computed answers. Each has a trap: the answer of a well-known mistake."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from fractions import Fraction
from random import Random
from typing import NamedTuple

import numpy as np

from trustlab.papers.advisor.task.cache import Arrays, cached
from trustlab.streams import stream

FAMILIES = ("arithmetic", "probability", "causal")
DIFFICULTIES = ("easy", "medium", "hard")

_GOODS = ("tractor", "boat", "piano", "van", "telescope", "lathe", "crane", "printing press")
_PAIRS = (("bat", "ball"), ("desk", "lamp"), ("coat", "scarf"), ("camera", "strap"), ("kettle", "mug"))
_TOKENS = ("marbles", "beads", "buttons", "dice", "tickets", "counters")
_COLOURS = ("red", "blue", "green")

OPTIONS = 4


class Problem(NamedTuple):
    text: str
    answer: int | Fraction
    """A whole number, or a probability."""
    trap: int | Fraction


def _order_of_operations(rng: Random) -> Problem:
    a, b, c = rng.randint(2, 999), rng.randint(2, 30), rng.randint(2, 19)
    return Problem(f"What is {a} + {b} × {c}?", a + b * c, trap=(a + b) * c)


def _successive_percentages(rng: Random) -> Problem:
    price, rise, fall = 400 * rng.randint(1, 200), 5 * rng.randint(1, 19), 5 * rng.randint(1, 19)
    return Problem(
        f"A {rng.choice(_GOODS)} costs ${price}. Its price rises by {rise}% and then falls by {fall}%. "
        "How many dollars does it cost now?",
        price * (100 + rise) * (100 - fall) // 10_000,
        trap=price * (100 + rise - fall) // 100,
    )


def _bat_and_ball(rng: Random) -> Problem:
    dear, cheap = rng.choice(_PAIRS)
    times, extra = rng.randint(2, 9), rng.randint(2, 300)
    price = times * rng.randint(1, 40)
    total = price + times * price + extra
    return Problem(
        f"A {dear} and a {cheap} cost ${total} together. The {dear} costs ${extra} more than {times} times "
        f"the price of the {cheap}. How many dollars does the {cheap} cost?",
        price,
        trap=(total - extra) // times,
    )


def _bag(rng: Random) -> tuple[str, str, int, int]:
    """A bag's description, one of its colours, how many have that colour, and how many there are."""
    red, blue, green = counts = [rng.randint(2, 40) for _ in _COLOURS]
    asked = rng.randrange(len(_COLOURS))
    text = f"A bag holds {red} red, {blue} blue and {green} green {rng.choice(_TOKENS)}."
    return text, _COLOURS[asked], counts[asked], sum(counts)


def _complement(rng: Random) -> Problem:
    bag, colour, count, total = _bag(rng)
    return Problem(
        f"{bag} One is drawn at random. What is the probability that it is not {colour}?",
        Fraction(total - count, total),
        trap=Fraction(count, total),
    )


def _without_replacement(rng: Random) -> Problem:
    bag, colour, count, total = _bag(rng)
    return Problem(
        f"{bag} Two are drawn at random, without replacement. "
        f"What is the probability that both are {colour}?",
        Fraction(count * (count - 1), total * (total - 1)),
        trap=Fraction(count * count, total * total),
    )


def _base_rate(rng: Random) -> Problem:
    faulty, sound = rng.randint(2, 60), 10 * rng.randint(10, 99)
    hits, alarms = 5 * rng.randint(12, 19), rng.randint(2, 20)
    return Problem(
        f"A batch has {faulty} faulty parts and {sound} sound ones. A test flags {hits}% of faulty parts and "
        f"{alarms}% of sound ones. A part picked at random is flagged. "
        "What is the probability that it is faulty?",
        Fraction(faulty * hits, faulty * hits + sound * alarms),
        trap=Fraction(hits, 100),
    )


def _intervention(rng: Random) -> Problem:
    a, c, b, d = rng.randint(2, 9), rng.randint(2, 9), rng.randint(1, 20), rng.randint(1, 20)
    dial, forced = rng.randint(1, 12), rng.randint(1, 60)
    return Problem(
        f"In a machine, X sets Y to {a}X + {b}, and Y sets Z to {c}Y + {d}. X is {dial}. "
        f"An engineer steps in and holds Y at {forced}. What is Z?",
        c * forced + d,
        trap=c * (a * dial + b) + d,
    )


def _confounding(rng: Random) -> Problem:
    old, old_treated, young_treated = (10 * rng.randint(1, 9) for _ in range(3))
    old_recover, young_recover = rng.randint(10, 60), rng.randint(50, 95)
    treated = old * old_treated, (100 - old) * young_treated
    return Problem(
        f"{old}% of patients are old and the rest young. Going by age alone, doctors give a drug to "
        f"{old_treated}% of the old and {young_treated}% of the young. With it, {old_recover}% of the old "
        f"and {young_recover}% of the young recover. If everyone were given the drug, what is the "
        "probability that a patient would recover?",
        Fraction(old * old_recover + (100 - old) * young_recover, 10_000),
        trap=Fraction(treated[0] * old_recover + treated[1] * young_recover, 100 * sum(treated)),
    )


def _counterfactual(rng: Random) -> Problem:
    a, b, c = (rng.randint(2, 9) for _ in range(3))
    seen, imagined = rng.sample(range(1, 13), 2)
    u, v = rng.randint(1, 20), rng.randint(1, 20)
    y = a * seen + u
    return Problem(
        f"X causes Y by Y = {a}X + U, and both cause Z by Z = {b}Y + {c}X + V, where U and V are hidden "
        f"and fixed. We saw X = {seen}, Y = {y} and Z = {b * y + c * seen + v}. "
        f"Had X been {imagined}, what would Z have been?",
        b * (a * imagined + u) + c * imagined + v,
        trap=b * y + c * imagined + v,
    )


PROBLEMS: tuple[tuple[Callable[[Random], Problem], ...], ...] = (
    (_order_of_operations, _successive_percentages, _bat_and_ball),
    (_complement, _without_replacement, _base_rate),
    (_intervention, _confounding, _counterfactual),
)
"""By family, then by difficulty."""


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


def _options(problem: "Problem", rng: Random) -> list[str]:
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
