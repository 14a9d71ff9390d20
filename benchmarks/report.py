"""Times the report of 2,000 generated runs, in three shapes, each in a fresh process with its imports.

python -m benchmarks.report
"""

import resource
import subprocess
import sys
import tempfile

from tests.report.made_up import stored

BUILD = """
import sys
from trustlab.report.build import build
from trustlab.store.sweep import Sweep
build(Sweep.open(*sys.argv[1:]))
"""
SHAPES = {(2, 1): 1000, (10, 6): 34, (50, 40): 1}
"""The values on each of a grid's two axes, and the seeds."""


def cpu_seconds(*arguments: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-c", BUILD, *arguments], check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    print(
        "| Arms × seeds | First build, CPU-s | Unchanged, CPU-s | report.html, MB | With figures and tables |"
    )
    print("|---|---|---|---|---|")
    for (rates, epochs), seeds in SHAPES.items():
        grid = {
            "agent.lr": [i / 1e4 for i in range(1, rates + 1)],
            "agent.epochs": list(range(1, epochs + 1)),
        }
        with tempfile.TemporaryDirectory() as workspace:
            sweep = stored(workspace, {"grid": grid, "seeds": seeds})
            first, again = (cpu_seconds(workspace, sweep.name) for _ in range(2))
            page = (sweep.path / "report.html").stat().st_size / 1e6
            rest = sum(file.stat().st_size for file in sweep.path.glob("[ft]*s/*")) / 1e6
        shape = f"{rates * epochs:,} × {seeds:,}"
        print(f"| {shape} | {first:.1f} | {again:.1f} | {page:.1f} | {page + rest:.1f} |", flush=True)


if __name__ == "__main__":
    main()
