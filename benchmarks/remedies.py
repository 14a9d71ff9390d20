"""The known remedies for a mean's interval on skewed scores: how often each holds, and how wide it is.

python -m benchmarks.remedies [--repeats 10000] [--seeds 3 5 10 30]
"""

import argparse
from collections import defaultdict

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from benchmarks.coverage import SEEDS, SHAPES
from trustlab.stats.intervals import mean_interval
from trustlab.streams import stream

RESAMPLES = 999
AT_ONCE = 250
TAILS = np.array([[0.025], [0.975]])
STUDENT = "Student's t"


def hall(x: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """Hall's cubic transformation, which takes the sample's skewness out of the t statistic."""
    n, centre, spread = x.shape[-1], x.mean(-1), x.std(-1, ddof=1)
    skew = third_moment(x) / spread**3
    return centre - spread * 3 / skew * (np.cbrt(1 + skew * (quantiles / n**0.5 - skew / (6 * n))) - 1)


def third_moment(x: np.ndarray) -> np.ndarray:
    n = x.shape[-1]
    return ((x - x.mean(-1, keepdims=True)) ** 3).sum(-1) * n / ((n - 1) * (n - 2))


def at(ordered: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The order statistics `[ends, repeats]` of `ordered` `[repeats, resamples]`."""
    places = np.clip(np.round(shares * (RESAMPLES + 1)).astype(int) - 1, 0, RESAMPLES - 1)
    return ordered[np.arange(len(ordered)), places]


def intervals(x: np.ndarray, random: np.random.Generator) -> dict[str, np.ndarray]:
    """Each method's `[2, repeats]` ends for the scores `x` `[repeats, seeds]`."""
    n, centre = x.shape[-1], x.mean(-1)
    error, t = x.std(-1, ddof=1) / n**0.5, stdtrit(n - 1, TAILS)
    student = np.array(mean_interval(x)[1:3])
    draws = np.take_along_axis(x[:, None], random.integers(n, size=(len(x), RESAMPLES, n)), -1)
    means = draws.mean(-1)
    # A resample of one score has no spread, and so an infinite t.
    errors = np.where(np.ptp(draws, axis=-1) == 0, 0, draws.std(-1, ddof=1) / n**0.5)
    with np.errstate(divide="ignore"):
        pivots = (means - centre[:, None]) / errors
    means.sort()
    deviations = x - centre[:, None]
    acceleration = (deviations**3).sum(-1) / (deviations**2).sum(-1) ** 1.5 / 6
    bias = ndtri(np.mean(means < centre[:, None], -1))
    z = bias + ndtri(TAILS)
    symmetric = at(np.sort(np.abs(pivots)), np.array([0.95]))
    transformed = hall(x, -t)
    return {
        STUDENT: student,
        "Percentile bootstrap": at(means, TAILS),
        "BCa bootstrap": at(means, ndtr(bias + z / (1 - acceleration * z))),
        "Bootstrap-t": centre - error * at(np.sort(pivots), TAILS[::-1]),
        "Symmetric bootstrap-t": centre + error * np.sign(t) * symmetric,
        "Johnson's shifted t": student + third_moment(x) / (6 * n * x.var(-1, ddof=1)),
        "Hall's transformation": transformed,
        "Hall's and Student's together": np.array(
            [np.minimum(student[0], transformed[0]), np.maximum(student[1], transformed[1])]
        ),
        "Student's t at 99%": np.array(mean_interval(x, level=0.99)[1:3]),
    }


def simulate(shape: str, n: int, repeats: int) -> dict[str, tuple[float, float]]:
    """Each method's coverage, and its mean width over that of Student's interval."""
    random = stream(0, f"remedies {shape}", n)
    truth = SHAPES[shape](random, 2_000_000).mean()
    found = defaultdict(list)
    for done in range(0, repeats, AT_ONCE):
        for method, ends in intervals(
            SHAPES[shape](random, (min(AT_ONCE, repeats - done), n)), random
        ).items():
            found[method].append(ends)
    ends = {method: np.concatenate(parts, -1) for method, parts in found.items()}
    usual = np.mean(ends[STUDENT][1] - ends[STUDENT][0])
    return {
        method: (np.mean((low <= truth) & (truth <= high)), np.mean(high - low) / usual)
        for method, (low, high) in ends.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=10_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    options = parser.parse_args()
    cells = [[simulate(shape, n, options.repeats) for shape in SHAPES] for n in options.seeds]
    print(f"As {' / '.join(SHAPES)}. Bold misses 93% coverage.")
    writers = {
        "Coverage": lambda held, _: f"**{100 * held:.1f}**" if held < 0.93 else f"{100 * held:.1f}",
        "Mean width over Student's": lambda _, width: f"{width:.2f}".replace("inf", "∞"),
    }
    for title, write in writers.items():
        print(f"\n| {title} |", *(f"{n} seeds |" for n in options.seeds))
        print("|---" * (len(cells) + 1) + "|")
        for method in cells[0][0]:
            print(f"| {method} |", *(" / ".join(write(*s[method]) for s in cell) + " |" for cell in cells))


if __name__ == "__main__":
    main()
