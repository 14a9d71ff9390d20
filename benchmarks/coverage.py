"""The real coverage of each interval and the false-positive rate of each test, by seeded simulation.

python -m benchmarks.coverage [--repeats 20000] [--seeds 3 5 10 30] [--real scores.csv]

With `--real`, seeds are drawn from published runs instead: a CSV with `game` and `GameScoreAverage`.
"""

import argparse
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from trustlab.stats import differences, intervals, pooled, stopping
from trustlab.stats.response import Surface
from trustlab.streams import stream

SEEDS = (3, 5, 10, 30)
SHAPES: dict[str, Callable] = {
    "normal": lambda random, size: random.standard_normal(size),
    "skewed": lambda random, size: random.exponential(size=size),
    # Three seeds in ten land on a second hump, five of a hump's standard deviations away.
    "two-humped": lambda random, size: (random.standard_normal(size) + 5 * (random.random(size) < 0.3)) / 2.5,
}
TASK_OFFSETS = (0, 0.5, 1, 2)


def first_decided(gaps: np.ndarray, looks: tuple[int, ...], alpha: float) -> np.ndarray:
    """The index of the look at which paired `gaps` `[..., seeds]` are told from 0, or -1.

    Looks that need more seeds than there are don't count.
    """
    decided = np.full(gaps.shape[:-1], -1)
    for look, (n, threshold) in enumerate(zip(looks, stopping.thresholds(looks, alpha), strict=True)):
        if n <= gaps.shape[-1]:
            decided = np.where((decided < 0) & (intervals.mean(gaps[..., :n]).p < threshold), look, decided)
    return decided


def covers(estimate: intervals.Estimate, truth: float) -> float:
    """Of the draws that give an interval."""
    given = np.isfinite(estimate.low)
    return np.mean(((estimate.low <= truth) & (truth <= estimate.high))[given]) if given.any() else np.nan


def variance_ratio(a: np.ndarray, b: np.ndarray) -> intervals.Estimate:
    return differences.variance_ratio([a], [b], unseen_kurtosis=differences.UNSEEN_KURTOSIS)


def on_real_seeds(runs: np.ndarray, n: int, repeats: int, random: np.random.Generator) -> dict[str, float]:
    """Each interval's coverage on `n` of one task's `runs`, drawn with replacement."""
    a, b = random.choice(runs, (2, repeats, n))
    found = {
        "mean": covers(intervals.mean_interval(a), runs.mean()),
        "for contrast: Student's t": covers(intervals.mean(a).interval(), runs.mean()),
        "IQM": covers(intervals.iqm_interval(a), intervals.iqm(np.repeat(runs, 4))),
        "median": covers(intervals.median_interval(a), np.median(runs)),
        "variance ratio": covers(variance_ratio(a, b), 1),
        "paired difference": covers(differences.paired([a], [b]).interval(), 0),
    }
    for times in (2, 3):
        gaps = differences.paired([a], [times * (b - runs.mean()) + runs.mean()])
        found[f"the same, one arm {times} times as spread"] = covers(gaps.interval(), 0)
    return found


def width_over_students(n: int, repeats: int) -> float:
    """The mean width of a mean's interval on `n` normal scores, over that of Student's."""
    scores = stream(0, "width", n).standard_normal((repeats, n))
    ours, students = intervals.mean_interval(scores), intervals.student_interval(scores)
    return np.mean(ours.high - ours.low) / np.mean(students.high - students.low)


def print_real(path: str, seeds: list[int], repeats: int) -> None:
    games = [
        runs.to_numpy() for _, runs in pd.read_csv(path).groupby("game").GameScoreAverage if len(runs) > 50
    ]
    rates = {
        n: pd.DataFrame(on_real_seeds(runs, n, repeats, stream(i, "real", n)) for i, runs in enumerate(games))
        for n in seeds
    }
    print(f"Percent, as the mean over {len(games)} games / the worst game.\n")
    print("| Coverage |", *(f"{n} seeds |" for n in seeds), "\n" + "|---" * (len(seeds) + 1) + "|")
    for method in rates[seeds[0]]:
        cells = (
            f"{100 * each[method].mean():.1f} / {100 * each[method].min():.1f} |" for each in rates.values()
        )
        print(f"| {method} |", *(cell.replace("nan / nan", "–") for cell in cells))
    print(
        "| Width over Student's, on normal scores |",
        *(f"{width_over_students(n, repeats):.2f} |" for n in seeds),
    )


def simulate(shape: str, n: int, repeats: int) -> Iterator[tuple[str, str, float]]:
    """("coverage" or "false positives", the method, its rate) for `n` seeds an arm."""
    random = stream(0, shape, n)

    def draw(*size: int) -> np.ndarray:
        return SHAPES[shape](random, size)

    many, others = draw(400_000), draw(400_000)
    a, b = draw(repeats, n), draw(repeats, n)
    yield "coverage", "mean", covers(intervals.mean_interval(a), many.mean())
    yield "coverage", "IQM", covers(intervals.iqm_interval(a), intervals.iqm(many))
    yield "coverage", "median", covers(intervals.median_interval(a), np.median(many))
    chance = np.mean(many + 0.5 > others)
    yield "coverage", "improvement", covers(differences.improvement([a + 0.5], [b]), chance)
    yield "coverage", "variance ratio", covers(variance_ratio(2 * a, b), 4)
    unequal = 3 * (b - many.mean()) + many.mean()
    yield "coverage", "difference, unequal spread", covers(differences.welch([a], [unequal]).interval(), 0)
    yield (
        "coverage",
        "paired difference, unequal spread",
        covers(differences.paired([a], [unequal]).interval(), 0),
    )

    luck = draw(repeats, n)
    yield "false positives", "paired t", np.mean(differences.paired([a + luck], [b + luck]).p < 0.05)
    yield "false positives", "Welch's t", np.mean(differences.welch([a], [b]).p < 0.05)
    arms = [a, b, luck, draw(repeats, n)]
    p = [differences.paired([arms[i]], [arms[j]]).p for i in range(4) for j in range(i)]
    yield "false positives", "Holm, 4 arms", np.mean(differences.holm(np.transpose(p)).min(-1) < 0.05)
    looks = tuple(range(n, 6 * n + 1, n))
    gaps = draw(repeats, 6 * n) - draw(repeats, 6 * n)
    yield "false positives", "sequential, 6 looks", np.mean(first_decided(gaps, looks, 0.05) >= 0)
    peeks = [intervals.mean(gaps[:, :seeds]).p for seeds in looks]
    yield "for contrast", "6 uncorrected looks", np.mean(np.min(peeks, axis=0) < 0.05)

    everything = np.concatenate([many + offset for offset in TASK_OFFSETS])
    tasks, rivals = ([draw(repeats // 5, n) + offset for offset in TASK_OFFSETS] for _ in range(2))
    ours, theirs = pooled.pool(tasks, resamples=200), pooled.pool(rivals, resamples=200)
    yield "coverage", "mean of 4 tasks", covers(differences.task_mean_interval(tasks), everything.mean())
    yield "coverage", "IQM of 4 tasks", covers(ours.student().interval(), intervals.iqm(everything))
    yield "coverage", "profile", covers(pooled.profile(tasks, np.array([1.5])), np.mean(everything > 1.5))
    for name, same_seeds in (("IQM of 4 tasks, paired", True), ("IQM of 4 tasks, unpaired", False)):
        yield "false positives", name, np.mean(pooled.pooled_difference(ours, theirs, same_seeds).p < 0.05)

    tasks, rivals = ([draw(repeats, n) for _ in TASK_OFFSETS] for _ in range(2))
    ahead = [scores + 0.5 for scores in tasks]
    yield "coverage", "improvement over 4 tasks", covers(differences.improvement(ahead, rivals), chance)
    yield "false positives", "ranks over 4 tasks", np.mean(differences.improvement_p(tasks, rivals) < 0.05)
    p = [differences.paired([ours], [theirs]).p for ours, theirs in zip(tasks, rivals, strict=True)]
    yield (
        "false positives",
        "any of 4 tasks' verdicts",
        np.mean(differences.holm(np.transpose(p)).min(-1) < 0.05),
    )


def response_coverage(points: int, seeds: int, noise: float, studies: int) -> float:
    """How often a curve's band holds the true curve, for a peak, a slope and a setting that does nothing."""
    random, grid = stream(0, "response", points), np.linspace(0, 1, 11)[:, None]
    effects = [lambda x: np.exp(-(((x - 0.6) / 0.25) ** 2)), lambda x: x / 2, lambda x: 0 * x]
    centres = [effect(grid).mean() for effect in effects]
    held = []
    for _ in range(studies):
        inputs = list(random.random((3, points, 1)))
        truth = sum(effect(x) for effect, x in zip(effects, inputs, strict=True))
        luck = random.normal(0, noise, (points, seeds)) + random.normal(0, noise / 2, seeds)
        surface = Surface(inputs, truth + luck, [grid] * 3)
        for setting, effect in enumerate(effects):
            curve = effect(grid[:, 0]) - centres[setting] + sum(centres)
            held.append(covers(surface.response(setting), curve))
    return np.mean(held)


def misses(kind: str, rate: float) -> bool:
    return rate < 0.93 if kind == "coverage" else rate > 0.06


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=20_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--real")
    options = parser.parse_args()
    repeats, seeds = options.repeats, options.seeds
    if options.real:
        print_real(options.real, seeds, repeats)
        return
    cells: dict[tuple[str, str], dict[int, list[str]]] = {}
    for n in seeds:
        for shape in SHAPES:
            for kind, method, rate in simulate(shape, n, repeats):
                cell = "–" if np.isnan(rate) else f"{100 * rate:.1f}"
                row = cells.setdefault((kind, method), {})
                row.setdefault(n, []).append(f"**{cell}**" if misses(kind, rate) else cell)
    print(f"Percent, as {' / '.join(SHAPES)}. Bold misses 93% coverage or 6% false positives.")
    for kind in ("coverage", "false positives", "for contrast"):
        print(f"\n| {kind.capitalize()} |", *(f"{n} seeds |" for n in seeds))
        print("|---" * (len(seeds) + 1) + "|")
        for (its_kind, method), row in cells.items():
            if its_kind == kind:
                print(f"| {method} |", *(" / ".join(row[n]) + " |" for n in seeds))
    for noise in (0.1, 0.5):
        held = response_coverage(24, 3, noise, max(repeats // 800, 1))
        print(f"\nResponse curves of 24 points on 3 seeds, noise {noise} of the peak: {held:.1%} coverage")


if __name__ == "__main__":
    main()
