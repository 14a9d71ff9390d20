"""Which way to spend a study's runs: on one seed a point, on several, or on several with pruning?

    python benchmarks/tuning.py WORKSPACE [--seeds 16] [--studies 100]

Every point of a small grid is trained once on every seed, and all the studies share those runs. Each study
draws its own tuning seeds and sampler seed, and its winner is scored on the test questions of the seeds left
over. The strategies get the same draws, so their differences are paired. It resumes if it is stopped.
"""

import argparse
import itertools
from dataclasses import replace

import numpy as np

from trustlab.spec.load import load
from trustlab.spec.search import Search
from trustlab.stats.intervals import student_interval
from trustlab.store.files import Folder
from trustlab.streams import stream
from trustlab.sweep.pack import train_here
from trustlab.sweep.prepare import prepare
from trustlab.sweep.study.points import Goal, Leaderboard
from trustlab.sweep.study.proposals import Proposer

STEPS = 48_000
GRID = {
    "agent.advisor_save_bonus": [0, 0.5, 1, 1.5],
    "agent.early_consult_bonus": [0, 0.25, 0.5],
    "agent.lr": [3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2],
}
VIEWS = [("validation", 0.25), ("validation", 0.5), ("validation", 1.0), ("test", 1.0)]
TUNING_SEEDS = 4
NO_SKILL = 0.5
"""The composite of a policy that ignores its input. A diverged test run counts as this."""
STRATEGIES = {
    "4 seeds": (TUNING_SEEDS, None),
    "1 seed": (1, None),
    "4 seeds, pruned by seeds": (TUNING_SEEDS, "seeds"),
    "4 seeds, pruned by steps": (TUNING_SEEDS, "steps"),
}
BUDGETS = (24, 48)
"""Whole runs that a study may train."""

Table = dict[tuple[tuple, str, float], np.ndarray]
"""The composite on each seed, by point, split and fraction of training."""


def train(workspace: str, seeds: int) -> Table:
    written = {"env": "trustlab/Advisor-v0", "agent": "adaptive", "train": {"steps": STEPS}}
    spec = load(written | {"name": "tuning-strategies", "seeds": seeds})
    sweep, table, seconds = prepare(spec, Folder(workspace)), {}, 0.0
    points = list(itertools.product(*GRID.values()))
    for pair in zip(points[::2], points[1::2], strict=True):  # Two points fill a pack.
        arms = {
            (point, split, fraction): spec.arm(
                "", dict(zip(GRID, point, strict=True)) | {"eval.split": split}, None, fraction
            )
            for point in pair
            for split, fraction in VIEWS
        }
        sweep.adopt([replace(arm, name=str(view)) for view, arm in arms.items()])
        train_here(sweep)
        table |= {view: np.array(list(sweep.scores(arm).values())) for view, arm in arms.items()}
        seconds += sum(sweep.record(run).cpu_seconds for point in pair for run in arms[point, "test", 1].runs)
    print(f"{len(points) * seeds:,} shared runs of {STEPS:,} steps took {seconds:.0f} CPU-s.\n")
    return table


def study(
    table: Table, draw: int, seeds: np.ndarray, pruning: str | None, runs: int
) -> tuple[tuple, int, float]:
    """A TPE study's winner, the points that it tried, and the runs that it spent, at most `runs`."""
    places = {key: {"low": 0, "high": len(values) - 1, "int": True} for key, values in GRID.items()}
    search = Search.model_validate(places | {"sampler_seed": draw, "batch": 4, "pruning": pruning})
    race = Leaderboard(search, [Goal("composite", "composite", None, True)], tuple(seeds))
    proposer, spent = Proposer(race, lambda _: True), 0.0

    def values(point):
        return tuple(GRID[key][place] for key, place in point.settings.items())

    # A batch begins only if it can be paid for even should none of it be pruned.
    while size := min(search.batch - len(race.points) % search.batch, int((runs - spent) // len(seeds))):
        race.enter(proposer.propose(size))
        paid = 0.0
        for rung in race.rungs:
            if running := race.running:
                spent += len(running) * (len(rung.seeds) * rung.fraction - paid)
                paid = len(rung.seeds) * rung.fraction
                race.judge(
                    [
                        table[values(p), "validation", rung.fraction][None, None, list(rung.seeds)]
                        for p in running
                    ]
                )
    return values(race.ranked()[0]), len(race.points), spent


def repeat(table: Table, seeds: int, studies: int, strategy: str, runs: int) -> np.ndarray:
    """For each study: points, runs spent, and its winner's tuning score, test score and diverged share."""
    (count, pruning), rows = STRATEGIES[strategy], []
    for draw in range(studies):
        order = stream(draw, "split").permutation(seeds)
        winner, points, spent = study(table, draw, order[:count], pruning, runs)
        tuning = table[winner, "validation", 1][order[:count]].mean()
        test = table[winner, "test", 1][order[TUNING_SEEDS:]]
        rows.append((points, spent, tuning, np.nan_to_num(test, nan=NO_SKILL).mean(), np.isnan(test).mean()))
    return np.array(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace")
    parser.add_argument("--seeds", type=int, default=16)
    parser.add_argument("--studies", type=int, default=100)
    options = parser.parse_args()
    table = train(options.workspace, options.seeds)
    tests = np.array([scores for (_, split, _), scores in table.items() if split == "test"])
    quartiles = np.quantile(np.nan_to_num(tests, nan=NO_SKILL).mean(1), [0, 0.25, 0.5, 0.75, 1])
    print(
        f"{np.isnan(tests).sum()} runs diverged. Quartiles of the points' test scores: {quartiles.round(3)}\n"
    )
    print("| Runs | Strategy | Points | Runs spent | Tuning | Test | Test, less that of 4 seeds | Diverged |")
    print("|---" * 8 + "|")
    for runs in BUDGETS:
        found = {name: repeat(table, options.seeds, options.studies, name, runs) for name in STRATEGIES}
        for name, rows in found.items():
            gap = student_interval(rows[:, 3] - found["4 seeds"][:, 3])
            against = "" if name == "4 seeds" else f"{gap.value:+.3f} ({gap.low:+.3f} to {gap.high:+.3f})"
            points, spent, tuning, test, diverged = rows.mean(0)
            cells = (
                f"{points:.0f}",
                f"{spent:.1f}",
                f"{tuning:.3f}",
                f"{test:.3f}",
                against,
                f"{diverged:.1%}",
            )
            print(f"| {runs} | {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
