"""Packs to measure, trained in this process just as a sweep's worker trains them."""

import time
from collections.abc import Sequence
from typing import Any, Literal

from benchmarks.timing import Clock, Slice, timed
from trustlab.plugin import Engine, Trainer, trainer_of
from trustlab.plugin.run import Arm, Run
from trustlab.plugin.state import Snapshot
from trustlab.spec.load import load

Path = Literal["fused", "torch", "cuda"]
ENDLESS = 10**8
ADVISOR_STEPS = 400_000
ADVISOR_BATCH, CHEETAH_BATCH = 160, 2048


def arm(env: dict[str, Any], agent: dict[str, Any], seeds: int, steps: int) -> Arm:
    spec = {"name": "benchmark", "env": env, "agent": agent, "train": {"steps": steps}, "seeds": seeds}
    return load(spec).arms[0]


def advisor(seeds: int, steps: int = ENDLESS) -> Arm:
    """Adaptive, the dearer of the two agents: its forced actions have to be priced again."""
    return arm({"id": "trustlab/Advisor-v0"}, {"preset": "adaptive"}, seeds, steps)


def cheetah(seeds: int, steps: int = ENDLESS, corruption: str | None = None, **agent: Any) -> Arm:
    """Evaluated only at the end, since the peers don't evaluate either."""
    env = {"id": "HalfCheetah-v4", "corruption": corruption}
    return arm(env, {"preset": "ppo", "eval_every": ENDLESS} | agent, seeds, steps)


def start(runs: Sequence[Run], path: Path = "fused", snapshots: Sequence[Snapshot] | None = None) -> Trainer:
    engine = Engine("torch", "cuda") if path == "cuda" else Engine(path)
    trainer = trainer_of(runs[0].settings).start(runs, snapshots, engine)
    if trainer.update != engine.update:
        raise SystemExit(f"the {path} path isn't available here")
    return trainer


def train(trainer: Trainer, steps: int) -> None:
    until = trainer.steps + steps
    while trainer.steps < until:
        trainer.advance(until)


def stepping(trainer: Trainer, steps: int, runs: int, clock: Clock = time.process_time) -> Slice:
    """Seconds for each environment step, over `steps` more steps of every run."""

    def work() -> int:
        train(trainer, steps)
        return steps * runs

    return timed(work, clock)


def training(runs: Sequence[Run], path: Path, steps: int, clock: Clock = time.process_time) -> Slice:
    return stepping(start(runs, path), steps, len(runs), clock)
