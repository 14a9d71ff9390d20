"""The peak resident memory of a fresh process that trains a pack of 64 and encodes its checkpoints."""

import resource
import subprocess
import sys
from functools import partial

from benchmarks import control, packs
from benchmarks.timing import ROOT, figure, table
from trustlab.store import checkpoint

RUNS = 64


WORKS = {
    "Advisor, fused": (packs.advisor, "fused", 130 * packs.ADVISOR_BATCH),
    "HalfCheetah, fused": (packs.cheetah, "fused", packs.CHEETAH_BATCH),
    "HalfCheetah, 2×256, minibatch 256": (
        lambda seeds: packs.cheetah(seeds, hidden=[256, 256], minibatch=256, epochs=1),
        "fused",
        packs.CHEETAH_BATCH,
    ),
    "CartPole, own loss and network": (
        partial(control.arm_of, **control.AGENTS["PPO, own loss and network"]),
        "fused",
        2048,
    ),
}


def peak_megabytes() -> float:
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    )


def measure(name: str) -> tuple[float, float]:
    """The peak once everything is imported, and after the work."""
    import trustlab.rllib  # noqa: F401

    imported, (make, path, steps) = peak_megabytes(), WORKS[name]
    trainer = packs.start(make(RUNS).runs, path)
    packs.train(trainer, steps)
    for snapshot in [trainer.snapshot(index) for index in range(RUNS)]:
        checkpoint.encode(snapshot)
    return imported, peak_megabytes()


def memory(repeats: int, jax_python: str | None) -> None:
    """A worker's memory at 64 runs."""
    rows = []
    for name in WORKS:
        # A child inherits its parent's peak on Linux, so a shell forks the one that is measured.
        command = ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, "-m", "benchmarks.memory", name]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, cwd=ROOT).stdout
        rows.append([name, *(figure(float(peak)) for peak in printed.split()[-2:])])
    table([f"Pack of {RUNS}", "MB after imports", "Peak MB"], rows)


if __name__ == "__main__":
    print(*measure(sys.argv[1]))
