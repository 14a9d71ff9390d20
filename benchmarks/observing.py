"""What a run's own view of the project costs. Both parts go by wall time, and need an idle machine.

python -m benchmarks.observing start
python -m benchmarks.observing script FOLDER METRIC "python ppo.py --total-timesteps 100000"
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, nullcontext, redirect_stderr
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmarks.timing import figure, race, spread, table
from trustlab.project.sandbox import Sandbox
from trustlab.spec.load import load
from trustlab.store.files import Folder
from trustlab.sweep.planning.jobs import missing
from trustlab.sweep.planning.prepare import prepare
from trustlab.sweep.worker.pack import train_here

GB = 10**9
MECHANISMS = {
    "Overlay": nullcontext,
    "Copies": partial(patch.object, Sandbox, "_can_overlay", lambda self: False),
}


def large_project(folder: Path) -> None:
    """100,000 files and 20 GB, nearly all of it in sparse checkpoints and data."""
    sizes = {f"src/package{n % 20}/module{n}.py": 8000 for n in range(400)}
    sizes |= {f"configs/{n}.yaml": 500 for n in range(50)}
    sizes |= {f"checkpoints/{n}.pt": GB // 2 for n in range(20)}
    sizes |= {f"logs/run{n // 10}/{n}.txt": 2000 for n in range(9530)}
    sizes |= {f"data/class{n % 100}/{n}.npy": 10 * GB // 90_000 for n in range(90_000)}
    for name, size in sizes.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("wb") as file:
            file.truncate(size)


def wall(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


class Swept:
    """Each call trains one more seed of a command, in this process."""

    def __init__(self, command: str, metric: str, workspace: Path, runs: int) -> None:
        written = {"name": "timed", "agent": {"command": command}, "metric": metric, "seeds": runs}
        began = time.perf_counter()
        self.sweep = prepare(load(written), Folder(workspace))
        self.snapshot_seconds = time.perf_counter() - began
        self.sweep.update()
        self.jobs = missing(self.sweep)

    def __call__(self) -> None:
        for error in train_here(self.sweep, [self.jobs.pop(0)]).values():
            raise SystemExit(error)


def start(repeats: int) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for label in ("One script", "100,000 files, 20 GB"):
            (project := Path(scratch, str(len(rows)), "code", "project")).mkdir(parents=True)
            (project / "train.py").write_text("print('return=1')")
            if "GB" in label:
                large_project(project)
            for name, mechanism in MECHANISMS.items():
                with chdir(project), mechanism():
                    swept = Swept("python train.py", "return", Path(scratch, f"runs{len(rows)}"), repeats + 1)
                    bare = partial(subprocess.run, [sys.executable, "train.py"], stdout=subprocess.DEVNULL)
                    times = race({"bare": partial(wall, bare), "swept": partial(wall, swept)}, repeats)
                copied = [
                    path.stat().st_size for path in swept.sweep.project.copies.rglob("*") if path.is_file()
                ]
                snapshot = f"{figure(swept.snapshot_seconds)} s"
                kept = f"{len(copied):,} files, {sum(copied) / 1e6:.0f} MB"
                rows.append([label, name, spread(times["swept"] - times["bare"], " s"), snapshot, kept])
    table(["Project", "View", "Added to a whole run", "Snapshot, once", "In it"], rows)


def script(repeats: int, folder: Path, metric: str, command: str) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as scratch, chdir(folder), redirect_stderr(sys.stdout):
        swept, seeds = Swept(command, metric, Path(scratch), repeats + 1), iter(range(repeats + 1))

        def bare() -> None:
            words = [*shlex.split(command), f"--seed={next(seeds)}"]
            subprocess.run(words, stdout=subprocess.DEVNULL, check=True)

        times = race({"bare": partial(wall, bare), "swept": partial(wall, swept)}, repeats)
    cells = [
        spread(times["bare"], " s"),
        spread(times["swept"], " s"),
        spread(times["swept"] / times["bare"]),
    ]
    table(["Bare", "Observed", "Ratio"], [cells])


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.observing", description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parts = parser.add_subparsers(required=True)
    parts.add_parser("start").set_defaults(part=start)
    (own := parts.add_parser("script")).set_defaults(part=script)
    for argument, kind in (("folder", Path), ("metric", str), ("command", str)):
        own.add_argument(argument, type=kind)
    given = vars(parser.parse_args())
    given.pop("part")(**given)
