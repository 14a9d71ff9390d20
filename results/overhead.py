"""Measures what self-diagnosis adds to PPO on HalfCheetah, and writes the summary `overhead`."""

import pandas as pd

from benchmarks import packs
from benchmarks.__main__ import keep_to_one_core
from benchmarks.regulators import time_in_loops, warmed_up
from benchmarks.timing import peer
from results import summary

PACK, ROUNDS = 32, 8


def main() -> None:
    """Each round times one update of our pack and one of Stable-Baselines3's, with a full window."""
    keep_to_one_core()
    runs = packs.cheetah(1, corruption="uniform", preset="sd-ppo").runs
    trainer, rows = packs.start(runs * PACK, snapshots=warmed_up(runs) * PACK), []
    ours = packs.stepping(trainer, packs.CHEETAH_BATCH, PACK)
    rollout = sum(getattr(x, "nbytes", 0) for x in vars(trainer.algorithm.runner.experiences).values()) / PACK
    with peer("baselines3", "cheetah") as baselines3, time_in_loops() as inside:
        baselines3()
        for number in range(ROUNDS):
            inside.clear()
            whole, added = ours(), inside.total() / (PACK * packs.CHEETAH_BATCH)
            kept = trainer.snapshot(0).state["trust"]
            shares = {
                "fused": added / (whole - added),
                "stable-baselines3": added / baselines3(),
                "descriptors": kept["estimator"]["recent"].nbytes / rollout,
                "actors": kept["monitor"]["actors"].nbytes / rollout,
            }
            rows += [(name, number, share) for name, share in shares.items()]
    summary.write("overhead", pd.DataFrame(rows, columns=["arm", "seed", "share"]))


if __name__ == "__main__":
    main()
