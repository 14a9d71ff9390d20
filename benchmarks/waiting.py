"""How long the terminal keeps people waiting: `python -m benchmarks.waiting`.

By the wall clock, on an otherwise idle machine. The contenders take turns, after a round that isn't counted.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.timing import race, spread, table

SCRIPT = """
import argparse, time
parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int)
parser.add_argument("--x", type=int)
given = parser.parse_args()
print("began", time.time())
for step in range(20):
    print(f"step={step} return={given.x * step + given.seed}")
"""
SPEC = "agent: {command: python train.py}\narms: {a: {agent.x: 1}, b: {agent.x: 2}}\nseeds: 3\n"
BARE_RAY = "import ray, time; ray.init(); print(ray.get(ray.remote(lambda: time.time()).remote()))"
IMPORTS = "from pydantic import BaseModel; import rich.console"
COMMANDS = (["status"], ["status", "sweep"], ["list"], ["logs", "sweep"])


def python(folder: Path, *arguments: str) -> str:
    """With a home whose file keeps Ray from asking cloud metadata addresses, and on loopback only."""
    own = {
        "HOME": str(folder.parent),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    variables = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"} | own
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    return subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=variables, check=True, capture_output=True, text=True
    ).stdout


def first_task(folder: Path) -> float:
    began = time.time()
    return float(python(folder, "-c", BARE_RAY).split()[-1]) - began


def first_run(folder: Path) -> float:
    """Each time in a new workspace, which is then the folder's `runs`."""
    if (runs := folder / "runs").exists():
        runs.rename(tempfile.mkdtemp(dir=folder.parent))
    began = time.time()
    python(folder, "-m", "trustlab", "run", "sweep.yaml", "--workspace", "runs")
    return min(float(log.read_text().split()[1]) for log in runs.glob("sweep/runs/*/log.txt")) - began


def whole(folder: Path, *arguments: str) -> float:
    began = time.monotonic()
    python(folder, *arguments)
    return time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        (folder := Path(home, "project")).mkdir()
        (folder / "train.py").write_text(SCRIPT)
        (folder / "sweep.yaml").write_text(SPEC)
        starts = {"Bare Ray's first task": first_task, "A script's first run": first_run}
        answers = {"Importing pydantic and rich": partial(whole, folder, "-c", IMPORTS)}
        for words in COMMANDS:
            shown = " ".join(words).replace("sweep", "NAME")
            answers[f"`{shown}`"] = partial(whole, folder, "-m", "trustlab", *words, "--workspace", "runs")
        rows = []
        for times in (
            race({name: partial(each, folder) for name, each in starts.items()}, repeats),
            race(answers, 3 * repeats),
        ):
            first = next(iter(times.values()))
            rows += [
                [n, spread(t, " s"), spread(t / first) if t is not first else ""] for n, t in times.items()
            ]
    table(["Measure", "Time", "Ratio"], rows)


if __name__ == "__main__":
    main()
