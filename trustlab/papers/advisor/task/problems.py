"""One kind of problem for each family and difficulty. Each has a trap: the answer of a well-known mistake."""

from collections.abc import Callable
from fractions import Fraction
from random import Random
from typing import NamedTuple

FAMILIES = ("arithmetic", "probability", "causal")
DIFFICULTIES = ("easy", "medium", "hard")

_GOODS = ("tractor", "boat", "piano", "van", "telescope", "lathe", "crane", "printing press")
_PAIRS = (("bat", "ball"), ("desk", "lamp"), ("coat", "scarf"), ("camera", "strap"), ("kettle", "mug"))
_TOKENS = ("marbles", "beads", "buttons", "dice", "tickets", "counters")
_COLOURS = ("red", "blue", "green")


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
