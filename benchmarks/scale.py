"""What a sweep costs for each run when the runs themselves cost nothing, by the real command.

    python -m benchmarks.scale [functions] [scripts] [nodes]

Times are by the wall clock, so nothing else should be running.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks.timing import figure, table

TRIVIAL = "def train(settings, seed):\n    return {'return': seed * settings['x']}\n"
SCRIPT = "import sys, time\ntime.sleep(1)\nprint('return=' + sys.argv[1].partition('=')[2])\n"
GATED = """
import os, pathlib, time
here = pathlib.Path(__file__).parent
(here / "up" / str(os.getpid())).touch()

def train(settings, seed):
    while not (here / "go").exists():
        time.sleep(1)
    return {"return": seed * settings["x"]}
"""
TRUSTLAB = [sys.executable, "-m", "trustlab"]


@dataclass
class Cost:
    seconds: float = 0.0
    cpu: float = 0.0
    """Of the driver's process, with its mirror."""
    memory: list[float] = field(default_factory=list)
    """The driver's resident MB, ten times a second."""


def sweep(folder: Path, spec: str, workers: int, watch: Callable[[Cost], None] = lambda cost: None) -> Cost:
    """Leaves the sweep `sweep` in a new workspace."""
    subprocess.run(["rm", "-rf", folder / "runs"], check=True)
    (folder / "sweep.yaml").write_text(spec)
    variables = {"TRUSTLAB_CPUS": str(workers), "RAY_worker_register_timeout_seconds": "600"}
    cost, began = Cost(), time.monotonic()
    with (folder / "log").open("w") as log:
        command = [*TRUSTLAB, "run", "sweep.yaml"]
        driver = psutil.Popen(command, cwd=folder, env=os.environ | variables, stdout=log, stderr=log)
    while driver.poll() is None:
        with suppress(psutil.Error):
            cost.cpu = sum(driver.cpu_times()[:2])
            cost.memory.append(driver.memory_info().rss / 2**20)
        cost.seconds = time.monotonic() - began
        watch(cost)
        time.sleep(0.1)
    if driver.returncode:
        raise SystemExit((folder / "log").read_text())
    return cost


def timed(command: list[str], folder: Path, given: str = "") -> float:
    began = time.monotonic()
    subprocess.run(command, cwd=folder, input=given, text=True, check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - began


def function_spec(runs: int) -> str:
    return f"agent: {{function: 'own:train'}}\ngrid: {{agent.x: [1, 2]}}\nseeds: {runs // 2}\n"


def functions(folder: Path, given: argparse.Namespace) -> None:
    """Trivial functions on two workers. Start-up is the time of a sweep of four."""
    (folder / "own.py").write_text(TRIVIAL)
    start_up, rows = sweep(folder, function_spec(4), 2).seconds, []
    for runs in given.runs:
        cost = sweep(folder, function_spec(runs), 2)
        commands = [timed([*TRUSTLAB, name, "sweep"], folder) for name in ("status", "compare")]
        each = 1000 * (cost.seconds - start_up) / (runs - 4)
        rows.append([f"{runs:,}", *map(figure, [cost.seconds, start_up, each, max(cost.memory), *commands])])
    table(["Runs", "Whole, s", "Start-up, s", "A run, ms", "Driver, MB", "status, s", "compare, s"], rows)


def scripts(folder: Path, given: argparse.Namespace) -> None:
    """One-second scripts, beside xargs. Start-up is the time of a sweep of one script for each worker."""
    (folder / "sleeper.py").write_text(SCRIPT)
    spec, workers = f"agent: {{command: '{sys.executable} sleeper.py'}}\nseeds: %d\n", given.workers
    start_up = sweep(folder, spec % workers, workers).seconds
    held: list[float] = []

    def while_training(cost: Cost) -> None:
        stored = folder / "runs/sweep/runs"
        if stored.is_dir() and 0.1 < len(list(stored.iterdir())) / given.scripts < 1:
            held.append(cost.memory[-1])

    own = sweep(folder, spec % (given.scripts + workers), workers, while_training).seconds - start_up
    flags = "".join(f"--seed={seed}\n" for seed in range(given.scripts))
    plain = timed(["xargs", "-n", "1", "-P", str(workers), sys.executable, "sleeper.py"], folder, flags)
    table(
        ["Scripts", "At once", "xargs, s", "trustlab, s", "Ratio", "Driver at 10%, MB", "At the end, MB"],
        [[str(given.scripts), str(workers), *map(figure, [plain, own, own / plain, held[0], held[-1]])]],
    )


def nodes(folder: Path, given: argparse.Namespace) -> None:
    """Trivial functions on real workers that stand for one-core nodes. Counted once all have started."""
    (folder / "own.py").write_text(GATED)
    (folder / "up").mkdir()
    marks: list[tuple[float, float]] = []

    def open_gate(cost: Cost) -> None:
        if not marks and len(list((folder / "up").iterdir())) > given.nodes:  # The driver imports it too.
            (folder / "go").touch()
            marks.append((cost.seconds, cost.cpu))
        if len(marks) == 1 and (folder / "runs/sweep/results.csv").exists():
            marks.append((cost.seconds, cost.cpu))

    runs = 20 * given.nodes
    cost = sweep(folder, function_spec(runs), given.nodes, open_gate)
    each = [1000 * (after - before) / runs for before, after in zip(*marks, strict=True)]
    table(
        ["Workers", "Runs", "A run, ms", "Of the driver's CPU, ms", "Driver, MB"],
        [[str(given.nodes), f"{runs:,}", *map(figure, [*each, max(cost.memory)])]],
    )


def main() -> None:
    parts = {part.__name__: part for part in (functions, scripts, nodes)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help="by default all")
    parser.add_argument("--runs", type=int, nargs="+", default=[1000, 10_000], help="of the functions")
    parser.add_argument("--scripts", type=int, default=200)
    parser.add_argument("--workers", type=int, default=4, help="for the scripts")
    parser.add_argument("--nodes", type=int, default=100, help="each takes about 100 MB")
    given = parser.parse_args()
    if unknown := set(given.parts) - parts.keys():
        parser.error(f'unknown part "{unknown.pop()}"; choose from {", ".join(parts)}')
    with tempfile.TemporaryDirectory() as scratch:  # Fills the caches.
        Path(scratch, "own.py").write_text(TRIVIAL)
        sweep(Path(scratch), function_spec(4), 2)
    for name in given.parts or parts:
        print(f"## {parts[name].__doc__}\n", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            (folder := Path(scratch, "up/above/project")).mkdir(parents=True)
            parts[name](folder, given)


if __name__ == "__main__":
    main()
