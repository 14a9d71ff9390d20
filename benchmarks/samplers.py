"""Population-based training against TPE and random search, at equal compute.

    python benchmarks/samplers.py WORKSPACE [--repeats 10] [--task TASK]

Each sampler gets the steps of 16 whole runs. Its winner, a schedule for PBT, is then trained from scratch on
test seeds. In a repeat all samplers have the same tuning seed and test seeds, so their differences are
paired; every repeat has new ones. It resumes if it is stopped.
"""

import argparse
from itertools import zip_longest

import numpy as np

from trustlab.spec.load import load
from trustlab.spec.sweep import Spec
from trustlab.stats.intervals import student_interval
from trustlab.store.files import Folder
from trustlab.store.findings import STUDY
from trustlab.store.sweep import Sweep
from trustlab.sweep.driver import plan
from trustlab.sweep.pack import train_here
from trustlab.sweep.prepare import prepare

TASKS = {"CartPole-v1": 16_384, "Pendulum-v1": 65_536}
RUNS, TEST_SEEDS = 16, 4
RANGES = {
    "agent.lr": {"low": 1e-4, "high": 1e-2, "log": True},
    "agent.gamma": {"low": 0.8, "high": 0.999},
    "agent.gae_lambda": {"low": 0.5, "high": 1},
    "agent.clip": {"low": 0.05, "high": 0.4},
}
SAMPLERS = {"random": {"batch": RUNS}, "tpe": {"batch": 4}, "pbt": {}}


def spec_for(task: str, repeat: int, sampler: str) -> Spec:
    steps, first = TASKS[task], 1000 + TEST_SEEDS * repeat
    search = {"sampler": sampler, "sampler_seed": repeat, "budget": RUNS, "finalists": 1}
    return load(
        {
            "name": f"{task}-{sampler}-{repeat}",
            "env": task,
            "agent": {"num_envs": 4, "rollout": 128, "scale_actions": False, "critic_gain": 1}
            | {"eval_every": steps // 16, "eval_episodes": 5},
            "train": {"steps": steps},
            "eval": {"score": {"last": 2}},
            "seeds": [repeat],
            "search": RANGES | search | SAMPLERS[sampler] | {"test_seeds": range(first, first + TEST_SEEDS)},
        }
    )


def studies(workspace: str, task: str, repeats: int) -> dict[str, np.ndarray]:
    """By sampler, `[repeats, 3]`: the winner's tuning score and test score, and the defaults' test score.

    The studies advance together and keep their runs in one sweep, so that those fill packs.
    """
    specs = [spec_for(task, repeat, sampler) for sampler in SAMPLERS for repeat in range(repeats)]
    pool = prepare(load({"name": task, "env": task, "train": {"steps": 1}}), Folder(workspace))
    sweeps = [prepare(spec, Folder(workspace)) for spec in specs]
    for sweep in sweeps:
        sweep.runs = pool.runs
    for waves in zip_longest(*map(plan, specs, sweeps), fillvalue=[]):
        pool.adopt([arm for arms in waves for arm in arms])
        if failed := train_here(pool):
            raise RuntimeError(next(iter(failed.values())))
        for sweep in sweeps:
            sweep.forget()
    scores = np.array([outcome(sweep) for sweep in sweeps])
    return dict(zip(SAMPLERS, scores.reshape(len(SAMPLERS), repeats, 3), strict=True))


def outcome(sweep: Sweep) -> list[float]:
    winner, defaults = sweep.read(STUDY)["confirmation"]["rows"]
    assert winner["test"][0]["n"] == defaults["test"][0]["n"] == TEST_SEEDS, "a test run diverged"
    return [score[0]["value"] for score in (winner["tuning"], winner["test"], defaults["test"])]


def cell(values: np.ndarray, sign: str = "") -> str:
    mean = student_interval(values)
    return f"{mean.value:{sign}.0f} ({mean.low:{sign}.0f} to {mean.high:{sign}.0f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace")
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--task", choices=TASKS, action="append")
    options = parser.parse_args()
    print("| Task | Sampler | Tuning | Test | Test, less that of random search | Less that of TPE |")
    print("|---" * 6 + "|")
    for task in options.task or TASKS:
        scores = studies(options.workspace, task, options.repeats)
        print(f"| {task} | defaults | | {cell(scores['random'][:, 2])} | | |")
        for place, (sampler, own) in enumerate(scores.items()):
            gaps = [cell(own[:, 1] - scores[other][:, 1], "+") for other in list(SAMPLERS)[:place]]
            cells = [f"{own[:, 0].mean():.0f}", cell(own[:, 1]), *gaps, *[""] * (2 - place)]
            print(f"| {task} | `{sampler}` |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
