"""Trains each preset, with no key set, and Stable-Baselines3 on 20 seeds, and prints the table of
docs/guides/algorithms.md. That takes three CPU-hours, and goes on from the results that FILE holds."""

import argparse
import json
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

from benchmarks.learning import EPISODES
from trustlab.plugin import Engine, trainer_of
from trustlab.rllib.training_loop import Evaluations
from trustlab.spec.load import load
from trustlab.stats.intervals import student_interval
from trustlab.tasks.gym.settings import GymEvaluation


class Case(NamedTuple):
    preset: str
    task: str
    steps: int


CASES = [
    Case("ppo", "CartPole-v1", 40_960),
    Case("ppo", "Acrobot-v1", 81_920),
    Case("dqn", "CartPole-v1", 50_000),
    Case("dqn", "Acrobot-v1", 60_000),
    Case("sac", "Pendulum-v1", 10_000),
    Case("td3", "Pendulum-v1", 16_000),
]
SEEDS, PACK = range(20), 10
LEARNT = {"CartPole-v1": 475, "Acrobot-v1": -100, "Pendulum-v1": -200}
"""Gymnasium's reward thresholds. Pendulum has none, and its best policies average about -150."""


def name(side: str, case: Case, seed: int) -> str:
    return "-".join(map(str, (side, *case, seed)))


def stored(file: Path) -> dict[str, dict[str, Any]]:
    lines = file.read_text().splitlines() if file.exists() else []
    return {each["run"]: each for each in map(json.loads, lines)}


def keep(file: Path, run: str, **result: Any) -> None:
    with file.open("a") as lines:
        print(json.dumps({"run": run, **result}), file=lines)


def timed(function: Callable, seconds: list[float]) -> Callable:
    def call(*arguments: Any) -> Any:
        began = time.process_time()
        result = function(*arguments)
        seconds.append(time.process_time() - began)
        return result

    return call


def train_pack(file: Path, case: Case, seeds: list[int]) -> None:
    """Scores the runs after three quarters of the steps and at the end, and times a sweep's evaluations."""
    spec = {"env": case.task, "agent": {"preset": case.preset}, "train": {"steps": case.steps}}
    (arm,), returns = load({"name": "learning", "seeds": seeds, **spec}).arms, []
    trainer, in_training, in_curve, in_tests = trainer_of(arm.settings), [], [], []
    with (
        patch.object(Evaluations, "returns", timed(Evaluations.returns, in_curve)),
        closing(trainer.start(arm.runs, None, Engine())) as training,
    ):
        for until in (case.steps * 3 // 4, case.steps):
            while training.steps < until:
                timed(training.advance, in_training)(until)
            trained = [(run, training.snapshot(index)) for index, run in enumerate(arm.runs)]
            returns.append([trainer.evaluate(*each, GymEvaluation(episodes=EPISODES)) for each in trained])
    for each in trained:
        timed(trainer.evaluate, in_tests)(*each, arm.evaluation)
    final = np.mean(in_tests)
    for seed, *scores in zip(seeds, *returns, strict=True):
        keep(
            file,
            name("trustlab", case, seed),
            returns=[score["clean"]["return"] for score in scores],
            cpu_seconds=sum(in_training) / len(seeds) + final,
            evaluating=sum(in_curve) / len(seeds) + final,
        )


def train_ours(file: Path, cases: list[Case], seeds: list[int]) -> None:
    for first in range(0, len(seeds), PACK):
        for case in cases:
            pack = seeds[first : first + PACK]
            if lacking := [seed for seed in pack if name("trustlab", case, seed) not in stored(file)]:
                train_pack(file, case, lacking)


def train_theirs(file: Path, cases: list[Case], seeds: list[int]) -> None:
    """Seed by seed, so that a partial result has every case."""
    from benchmarks.learning.baselines3 import train

    for seed in seeds:
        for case in (case for case in cases if name("sb3", case, seed) not in stored(file)):
            returns = timed(train, seconds := [])(*case, seed)
            keep(file, name("sb3", case, seed), returns=returns, cpu_seconds=seconds[0])


def results(file: Path, side: str, case: Case) -> list[dict[str, Any]]:
    found = stored(file)
    return [found[run] for seed in SEEDS if (run := name(side, case, seed)) in found]


def cells(runs: list[dict[str, Any]], learnt: float) -> list[str]:
    if len(runs) < 2:
        return ["", "", ""]
    earlier, last = np.array([run["returns"][-2:] for run in runs]).T
    final = student_interval(last)
    interval = f" [{final.low:.0f}, {final.high:.0f}]" if np.ptp(last) else ""
    return [f"{earlier.mean():.0f}", f"{final.value:.0f}{interval}", f"{sum(last >= learnt)} of {len(runs)}"]


def main() -> None:
    sides = {"trustlab": train_ours, "sb3": train_theirs}
    parser = argparse.ArgumentParser("python -m benchmarks.learning", description=__doc__)
    parser.add_argument("file", type=Path, metavar="FILE", help="a line for each run; it is added to")
    parser.add_argument("--train", nargs="*", choices=sides, default=[*sides], help="with none, only prints")
    parser.add_argument("--presets", nargs="+", default=[case.preset for case in CASES], help="to train")
    parser.add_argument("--seeds", nargs="+", type=int, default=[*SEEDS], help="to train")
    given = parser.parse_args()
    for side in given.train:
        sides[side](given.file, [case for case in CASES if case.preset in given.presets], given.seeds)
    print("| | Steps | trustlab at ¾ | At the end | Learnt | Stable-Baselines3 at ¾ | At the end | Learnt |")
    print("|---" * 8 + "|")
    for case in CASES:
        found = (cells(results(given.file, side, case), LEARNT[case.task]) for side in sides)
        row = " | ".join(cell for side in found for cell in side).replace("-", "−")
        print(f"| `{case.preset}`, {case.task} | {case.steps:,} | {row} |")
    for case in CASES:
        if runs := results(given.file, "trustlab", case):
            share = sum(run["evaluating"] for run in runs) / sum(run["cpu_seconds"] for run in runs)
            print(f"{case.preset}, {case.task}: evaluation took {share:.0%} of the time")


if __name__ == "__main__":
    main()
