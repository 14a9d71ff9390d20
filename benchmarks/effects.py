"""How often a grid's effects are found where there are none, and where there is one.

python -m benchmarks.effects scores.csv [--repeats 50] [--seeds 3 5 10]

The CSV has published runs, with `game` and `GameScoreAverage`. They are dealt to the cells of made-up grids.
"""

import argparse
import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from trustlab.stats.differences import holm
from trustlab.stats.factorial import Factorial
from trustlab.streams import stream

SHAPES = ((2,), (6,), (2, 2), (3, 3), (2, 2, 2))
REAL = "A real effect is found"


def cases(runs: np.ndarray, shape: tuple[int, ...], n: int, random: np.random.Generator) -> Iterator[tuple]:
    """A name, scores `[*shape, n]` with NaN for a failed run, and the runs' seeds."""
    scores, others = random.choice((runs - runs.mean()) / runs.std(), (2, *shape, n))
    seeds = np.broadcast_to(np.arange(n), scores.shape)
    first = np.indices(scores.shape)[0] == 0
    failing = (random.random(scores.shape) < 0.15) & (random.permuted(seeds, axis=-1) >= 2)
    yield "No effect", scores, seeds
    yield "Some runs fail", np.where(failing, np.nan, scores), seeds
    yield "One level has two seeds", np.where(first & (seeds >= 2), np.nan, scores), seeds
    yield "No seed is shared", scores, np.arange(scores.size).reshape(scores.shape)
    yield "One level is 3 times as spread", np.where(first, 3 * scores, scores), seeds
    if len(shape) > 1:
        yield "One factor hardly changes a run", scores[:, :1] + 0.3 * others, seeds
    yield REAL, scores + first * 4.5 / math.sqrt(first.sum()), seeds


def found(case: str, scores: np.ndarray, seeds: np.ndarray) -> tuple[bool, bool]:
    """By our test, and by the textbook's for randomised blocks."""
    finished = np.isfinite(scores)
    model = Factorial(np.argwhere(finished)[:, :-1], seeds[finished], scores[finished])
    tests = [model.test(term) for term in model.terms]
    df = np.array([math.prod(scores.shape[factor] - 1 for factor in term) for term in model.terms])
    textbook = fdtrc(df, df.sum() * (model.n - 1), [test.pooled_f for test in tests])
    told = holm([[test.p for test in tests], textbook]) < 0.05
    return tuple(told[:, 0] if case == REAL else told.any(1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scores")
    parser.add_argument("--repeats", type=int, default=50, help="for each game and each shape of grid")
    parser.add_argument("--seeds", type=int, nargs="+", default=(3, 5, 10))
    options = parser.parse_args()
    games = pd.read_csv(options.scores).groupby("game").GameScoreAverage
    games = [runs.to_numpy() for _, runs in games if len(runs) > 50]
    rows = defaultdict(list)
    for n in options.seeds:
        outcomes: dict = defaultdict(lambda: defaultdict(list))
        for shape in SHAPES:
            random = stream(0, "effects", n, *shape)
            for runs in games * options.repeats:
                for case, scores, seeds in cases(runs, shape, n, random):
                    outcomes[case][shape].append(found(case, scores, seeds))
        for case, by_shape in outcomes.items():
            ours, textbook = 100 * np.array([np.mean(each, 0) for each in by_shape.values()]).T
            rows[case].append(
                f"{ours.mean():.1f} / {(min if case == REAL else max)(ours):.1f} ({textbook.mean():.1f})"
            )
    print(
        f"Percent over {len(games)} games: the mean over the grids / the worst grid (the textbook's mean).\n"
    )
    print("| |", *(f"{n} seeds |" for n in options.seeds), "\n" + "|---" * (len(options.seeds) + 1) + "|")
    for case, cells in rows.items():
        print(f"| {case} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
