"""Measures training's speed and memory, and prints the tables of docs/reference/speed.md."""

import argparse
import os
import platform
import shutil
import sys
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

PARTS = {
    "advisor": "speed",
    "control": "control",
    "capturing": "control",
    "recurrent": "networks",
    "pixels": "networks",
    "batches": "batches",
    "cheetah": "speed",
    "push": "speed",
    "kernel": "speed",
    "replay_checkpoints": "replay",
    "regulators": "regulators",
    "repair": "regulators",
    "memory": "memory",
    "reckoning": "memory",
    "gpu": "gpu",
}
"""Each is a function of that name in that module."""
PACKAGES = ("numpy", "torch", "ray", "mujoco")


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all of them if left out")
    parser.add_argument("--repeats", type=int, default=5, help="timed rounds of each comparison (5)")
    parser.add_argument("--peers", metavar="PYTHON", help="a Python with benchmarks/peers/requirements.txt")
    given = parser.parse_args()
    given.parts = given.parts or list(PARTS)
    if unknown := [part for part in given.parts if part not in PARTS]:
        parser.error(f'unknown part "{unknown[0]}"; choose from {", ".join(PARTS)}')
    if given.repeats < 1:
        parser.error("--repeats must be at least 1")
    if given.peers:
        if not (found := shutil.which(given.peers)):
            parser.error(f'--peers: "{given.peers}" is not a program')
        given.peers = str(Path(found).absolute())
    if {"advisor", "control", "cheetah", "recurrent", "pixels"} & set(given.parts) and not find_spec(
        "stable_baselines3"
    ):
        parser.error("Stable-Baselines3 is missing; pip install -e '.[dev]' brings it")
    return given


def keep_to_one_core() -> None:
    """Peers inherit this, so that nobody is charged for idle threads."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    if sys.platform == "linux":
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def main() -> None:
    given = arguments()
    keep_to_one_core()
    from trustlab.engine.native.library import instructions

    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    print(f"{platform.machine()} with {instructions()}; {versions}.")
    print(f"Medians of {given.repeats} rounds (least to greatest), by CPU time on one core.")
    print("" if given.peers else "rejax and Numba are left out: see --peers.\n")
    for name in given.parts:
        part = getattr(import_module(f"benchmarks.{PARTS[name]}"), name)
        print(f"## {part.__doc__}\n", flush=True)
        part(given.repeats, given.peers)


if __name__ == "__main__":
    main()
