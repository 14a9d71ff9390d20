"""Trains each preset, with no key set, and Stable-Baselines3 on 20 seeds, and prints the table of
docs/algorithms.md. That takes over a CPU-hour, and goes on from the results that FOLDER holds."""

import argparse
import json
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from trustlab.plugin import Engine, trainer_of
from trustlab.spec.load import load
from trustlab.stats.intervals import student_interval

SEEDS = range(20)
CASES = [
    ("ppo", "CartPole-v1", 40_960),
    ("ppo", "Acrobot-v1", 81_920),
    ("dqn", "CartPole-v1", 50_000),
    ("dqn", "Acrobot-v1", 25_000),
    ("sac", "Pendulum-v1", 6000),
    ("td3", "Pendulum-v1", 12_000),
]
LEARNT = {"CartPole-v1": 475, "Acrobot-v1": -100, "Pendulum-v1": -200}
"""Gymnasium's reward thresholds. Pendulum has none, and its best policies average about -150."""


def path(folder: Path, side: str, case: tuple[str, str, int], seed: int) -> Path:
    return folder / side / f"{'-'.join(map(str, case))}-{seed}.json"


def keep(file: Path, returns: list[float], seconds: float) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps({"returns": returns, "cpu_seconds": seconds}))


def train_ours(folder: Path) -> None:
    """All seeds in one pack, scored as a sweep would score them after each quarter of the steps."""
    for case in CASES:
        preset, task, steps = case
        if not (seeds := [seed for seed in SEEDS if not path(folder, "trustlab", case, seed).exists()]):
            continue
        spec = {"env": task, "agent": {"preset": preset}, "train": {"steps": steps}, "seeds": seeds}
        (arm,), began, returns = load({"name": "learning", **spec}).arms, time.process_time(), []
        trainer = trainer_of(arm.settings)
        with closing(trainer.start(arm.runs, None, Engine())) as training:
            for until in (steps * quarter // 4 for quarter in (1, 2, 3, 4)):
                while training.steps < until:
                    training.advance(until)
                tests = (
                    trainer.evaluate(run, training.snapshot(index), arm.evaluation)
                    for index, run in enumerate(arm.runs)
                )
                returns.append([test["clean"]["return"] for test in tests])
        for seed, own in zip(seeds, zip(*returns, strict=True), strict=True):
            keep(path(folder, "trustlab", case, seed), list(own), (time.process_time() - began) / len(seeds))


def train_theirs(folder: Path) -> None:
    """Seed by seed, so that a partial result has every case."""
    from benchmarks.learning.baselines3 import train

    for seed in SEEDS:
        for case in (case for case in CASES if not path(folder, "sb3", case, seed).exists()):
            began = time.process_time()
            keep(path(folder, "sb3", case, seed), train(*case, seed), time.process_time() - began)


def cells(folder: Path, side: str, case: tuple[str, str, int]) -> list[str]:
    files = [file for seed in SEEDS if (file := path(folder, side, case, seed)).exists()]
    if len(files) < 2:
        return ["", "", ""]
    returns = np.array([json.loads(file.read_text())["returns"] for file in files])
    final = student_interval(returns[:, -1])
    return [
        f"{returns[:, -2].mean():.0f}",
        f"{final.value:.0f} [{final.low:.0f}, {final.high:.0f}]",
        f"{(returns[:, -1] >= LEARNT[case[1]]).sum()} of {len(files)}",
    ]


def main() -> None:
    sides = {"trustlab": train_ours, "sb3": train_theirs}
    parser = argparse.ArgumentParser("python -m benchmarks.learning", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument(
        "--train", nargs="*", choices=sides, default=list(sides), help="with none, only prints"
    )
    given = parser.parse_args()
    for side in given.train:
        sides[side](given.folder)
    print("| | Steps | trustlab at ¾ | At the end | Learnt | Stable-Baselines3 at ¾ | At the end | Learnt |")
    print("|---" * 8 + "|")
    for case in CASES:
        found = (cell.replace("-", "−") for side in sides for cell in cells(given.folder, side, case))
        print(f"| `{case[0]}`, {case[1]} | {case[2]:,} | {' | '.join(found)} |")


if __name__ == "__main__":
    main()
