"""`trustlab logs`: what a run printed."""

import sys
import time

from trustlab.plugin import Run
from trustlab.store.claim import holder
from trustlab.store.sweep import Sweep


def show_log(sweep: Sweep, arm_name: str | None, seed: int | None, follow: bool) -> None:
    """Without an arm or a seed: the first run that failed, or else the first under way, or the first."""
    arms = (
        [sweep.arm(arm_name)]
        if arm_name
        else [a for a in sweep.arms if seed in (None, *a.seeds)] or sweep.arms[:1]
    )
    runs = [
        (arm, Run(arm.settings, arm.pick(each)))
        for arm in arms
        for each in (arm.seeds if seed is None else [seed])
    ]
    order = ["training", "pending"] if follow else ["failed", "training"]
    arm, run = min(runs, key=lambda pair: [*order, outcome := sweep.outcome(*pair)].index(outcome))
    print(f"{arm.name} seed {run.seed}:", file=sys.stderr)
    shown = 0
    while True:
        sweep.forget()
        driven = follow and holder(sweep.folder) is not None
        more_to_come = driven and sweep.outcome(arm, run) in ("pending", "training")
        log = sweep.runs.log(run.id)
        sys.stdout.buffer.write(log.since(shown).encode())
        sys.stdout.flush()
        shown = log.length
        if not more_to_come:
            break
        time.sleep(0.5)
    if not shown:
        print("It has printed nothing.", file=sys.stderr)
