"""What a thinned window costs, and how close its weights are to the whole window's, on one HalfCheetah run.

python -m benchmarks.thinned_window
"""

import time
from dataclasses import replace

import numpy as np

from benchmarks import packs
from benchmarks.timing import table
from trustlab.papers.mtr.trust.loop import TrustLoop
from trustlab.papers.mtr.trust.parts import Context, Descriptors, Experience, Monitor
from trustlab.papers.mtr.trust.settings import TrustSettings

THINS = (None, 16, 8, 6, 4)
UPDATES, FULL_WINDOW = 100, 50


class SideBySide(Monitor):
    """Shows the same run of plain PPO to a loop for each thinning, and keeps their weights and times."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.loops = [TrustLoop(replace(context, settings=TrustSettings(thin=thin))) for thin in THINS]
        self.weights, self.seconds = [], []

    def describe(self, experience: Experience) -> Descriptors:
        for loop in self.loops:
            began = time.process_time()
            self.weights.append(loop.review(experience, np.zeros(len(experience.rewards))).policy_weights)
            self.seconds.append(time.process_time() - began)
        return {}

    def watch(self, actor: np.ndarray) -> None:
        for loop in self.loops:
            loop.watch(actor)

    def get_state(self) -> dict:
        return {"weights": np.array(self.weights), "seconds": np.array(self.seconds)}


def main() -> None:
    batch = packs.CHEETAH_BATCH
    trust = {"monitor": "benchmarks.thinned_window:SideBySide", "estimator": "always"}
    trainer = packs.start(packs.cheetah(1, UPDATES * batch, trust=trust).runs, "fused")
    packs.train(trainer, UPDATES * batch)
    kept = trainer.snapshot(0).state["trust"]["monitor"]
    weights = kept["weights"].reshape(UPDATES, len(THINS), batch)[FULL_WINDOW:].swapaxes(0, 1)
    seconds = kept["seconds"].reshape(UPDATES, len(THINS))[FULL_WINDOW:].mean(axis=0)
    plain = packs.training(packs.cheetah(32).runs, "fused", 2 * batch)() * batch

    print(f"An update of PPO, in a pack of 32: {plain * 1000:.0f} ms a run\n")
    rows = [
        [
            str(thin or "all 50"),
            f"{cost * 1000:.1f} ms ({cost / plain:.0%})",
            f"{np.corrcoef(ours.ravel(), weights[0].ravel())[0, 1]:.2f}",
            f"{np.abs(ours - weights[0]).mean():.2f}",
            f"{((ours > 0.5) == (weights[0] > 0.5)).mean():.0%}",
            f"{ours.mean():.2f}",
        ]
        for thin, cost, ours in zip(THINS, seconds, weights, strict=True)
    ]
    table(["thin", "CPU an update", "correlation", "mean difference", "same side of ½", "mean weight"], rows)


if __name__ == "__main__":
    main()
