"""Whether the fused and torch paths give the same distribution of results over seeds."""

import numpy as np
from scipy.stats import ks_2samp

from benchmarks import packs
from benchmarks.timing import table
from trustlab.plugin.arm import Arm
from trustlab.plugin.settings import UpdatePath
from trustlab.stats.intervals import student_interval
from trustlab.trainers.packed import PPOTrainer

SEEDS = 30
ADVISOR_STEPS, CHEETAH_STEPS = 500 * packs.ADVISOR_BATCH, 5 * packs.CHEETAH_BATCH


def results(arm: Arm, path: UpdatePath, condition: str, metrics: tuple[str, ...]) -> np.ndarray:
    """`[metrics, seeds]`."""
    trainer = packs.start(arm.runs, path)
    packs.train(trainer, arm.steps)
    found = [
        PPOTrainer().evaluate(run, trainer.snapshot(index), arm.evaluation)
        for index, run in enumerate(arm.runs)
    ]
    trainer.close()
    return np.array([[own[condition][metric] for own in found] for metric in metrics])


def row(name: str, fused: np.ndarray, torch: np.ndarray) -> list[str]:
    gap = student_interval(fused - torch)
    digits = 1 if abs(fused).max() > 10 else 4
    return [
        name,
        *(f"{values.mean():.{digits}f} ({values.std(ddof=1):.{digits}f})" for values in (fused, torch)),
        f"{gap.value:.{digits}f} [{gap.low:.{digits}f}, {gap.high:.{digits}f}]",
        f"{ks_2samp(fused, torch).pvalue:.2f}",
    ]


def agreement(repeats: int, jax_python: str | None) -> None:
    """Both paths' results over 30 seeds: 500 updates of the advisor task and 5 of HalfCheetah."""
    works = {
        "Advisor": (packs.advisor(SEEDS, ADVISOR_STEPS), "r=0.8", ("composite", "step_accuracy")),
        "HalfCheetah": (packs.cheetah(SEEDS, CHEETAH_STEPS), "clean", ("return",)),
    }
    rows = []
    for name, (arm, condition, metrics) in works.items():
        both = [results(arm, path, condition, metrics) for path in ("fused", "torch")]
        rows += [row(f"{name}, `{metric}`", *pair) for metric, *pair in zip(metrics, *both, strict=True)]
    table(
        [f"{SEEDS} seeds", "Fused: mean (sd)", "Torch: mean (sd)", "Paired difference, 95%", "KS test's p"],
        rows,
    )
