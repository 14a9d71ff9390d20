"""Builds the report of 1,000 generated runs in two shapes, and times how soon Chromium has it open.

    python -m benchmarks.report

Each run has seven curves and a log of 30 kB. Builds are in a fresh process, imports included. A page is open
when it has loaded and been painted; the figure is the slowest of two tries at each of two widths.
"""

import resource
import subprocess
import sys
import tempfile
import time

from tests import browser
from tests.report.made_up import stored
from trustlab.store.run.records import Log

BUILD = """
import sys
from trustlab.report.build import build
from trustlab.store.sweep import Sweep
build(Sweep.open(*sys.argv[1:]))
"""
PAINTED = "requestAnimationFrame(() => requestAnimationFrame(arguments[0]))"
SHAPES = {(10, 5): 20, (40, 25): 1}
"""The values on each of a grid's two axes, and the seeds."""
LOG = Log(0, b"".join(b"step=%d return=123.45 loss=0.1234 fps=5678 elapsed=12.3\n" % n for n in range(520)))


def cpu_seconds(*arguments: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-c", BUILD, *arguments], check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def opening(address: str) -> tuple[float, float]:
    """The most seconds until the page is open, and then until its worst seed is."""
    times = []
    with browser.start(logs=False) as chromium:
        for width in (1280, 390) * 2:
            chromium.get("about:blank")
            browser.resize(chromium, width, 900)
            began = time.perf_counter()
            chromium.get(address)
            chromium.execute_async_script(PAINTED)
            opened = time.perf_counter()
            chromium.execute_async_script(f"document.querySelector('.worst a').click(); {PAINTED}")
            times.append((opened - began, time.perf_counter() - opened))
            assert chromium.find_elements("css selector", "#run[open] .own")
    return max(page for page, _ in times), max(seed for _, seed in times)


def main() -> None:
    print("| Arms × seeds | First build, CPU-s | Unchanged, CPU-s | Size, MB | Opening, s | A seed, s |")
    print("|---|---|---|---|---|---|")
    for (rates, epochs), seeds in SHAPES.items():
        grid = {
            "agent.lr": [i / 1e4 for i in range(1, rates + 1)],
            "agent.epochs": list(range(1, epochs + 1)),
        }
        with tempfile.TemporaryDirectory() as workspace:
            sweep = stored(workspace, {"grid": grid, "seeds": seeds})
            for run in (run for arm in sweep.arms for run in arm.runs):
                sweep.runs.add_to_log(run.id, LOG)
            first, again = (cpu_seconds(workspace, sweep.name) for _ in range(2))
            page = sweep.path / "report.html"
            size, (opened, seed) = page.stat().st_size / 1e6, opening(page.as_uri())
        shape = f"{rates * epochs:,} × {seeds:,}"
        print(f"| {shape} | {first:.1f} | {again:.1f} | {size:.1f} | {opened:.2f} | {seed:.2f} |", flush=True)


if __name__ == "__main__":
    main()
