"""Whether clean PPO falls short of CleanRL's published returns.

trustlab run ppo-soundness
python benchmarks/soundness.py [WORKSPACE]
"""

import sys

import numpy as np
from scipy.stats import ttest_ind_from_stats

from trustlab.api import open_stored
from trustlab.stats.intervals import student_interval

CLEANRL = {"HalfCheetah-v4": (1443, 46), "Walker2d-v4": (2288, 572)}
"""Its ppo_continuous_action.py at 1M steps: the mean and population deviation over seeds of each run's
last 100 training episodes."""
CLEANRL_SEEDS = 3
LAST_POINTS = 5
"""Of the 50 in `train_return`: the last tenth of training, which is 100 episodes of full length."""


def with_interval(values: list[float]) -> str:
    estimate = student_interval(np.array(values))
    return f"{estimate.value:.0f} [{estimate.low:.0f}, {estimate.high:.0f}]"


def main(workspace: str | None = None) -> None:
    sweep = open_stored("ppo-soundness", workspace)
    print("| Task | Training episodes | CleanRL | p (ours is lower) | Deterministic |\n|---|---|---|---|---|")
    for arm in sweep.arms:
        task = arm.settings.env.id
        if any(sweep.outcome(arm, run) != "done" for run in arm.runs):
            print(f"| {task} | not every run is done | | | |")
            continue
        curves = [sweep.runs.curves(run.id)["train_return"] for run in arm.runs]
        ours = [np.mean([value for _, value in curve[-LAST_POINTS:]]) for curve in curves]
        mean, deviation = CLEANRL[task]
        theirs = mean, deviation * np.sqrt(CLEANRL_SEEDS / (CLEANRL_SEEDS - 1)), CLEANRL_SEEDS
        summary = np.mean(ours), np.std(ours, ddof=1), len(ours)
        test = ttest_ind_from_stats(*summary, *theirs, equal_var=False, alternative="less")
        greedy = with_interval(list(sweep.scores(arm, "return", "clean").values()))
        print(f"| {task} | {with_interval(ours)} | {mean} ± {deviation} | {test.pvalue:.2f} | {greedy} |")
        print(f"{task}, training episodes by seed: {np.round(ours)}", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
