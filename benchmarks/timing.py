"""Interleaved timing by CPU time, and tables of the results."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent
ANSWER = "slice:"

Clock = Callable[[], float]
Slice = Callable[[], float]
"""Does a short stretch of work, and gives its CPU-seconds for each unit of that work."""


def timed(work: Callable[[], float], clock: Clock = time.process_time) -> Slice:
    """`work` returns how many units it did."""

    def measure() -> float:
        began = clock()
        units = work()
        return (clock() - began) / units

    return measure


def race(contenders: Mapping[str, Slice], repeats: int) -> dict[str, np.ndarray]:
    """Each contender's time in each round. A first round, which warms up and compiles, is left out."""
    rounds = np.array([[measure() for measure in contenders.values()] for _ in range(repeats + 1)])
    return dict(zip(contenders, rounds[1:].T, strict=True))


@contextmanager
def peer(module: str, *arguments: str, python: str = sys.executable) -> Iterator[Slice]:
    """A module of `benchmarks.peers` that calls `serve`. It is idle between its slices."""
    command = [python, "-m", f"benchmarks.peers.{module}", *arguments]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=ROOT
    ) as child:

        def answer() -> str:
            for line in child.stdout:
                if line.startswith(ANSWER):
                    return line.removeprefix(ANSWER)
            raise SystemExit(f"{' '.join(command)} stopped: see its message above")

        def measure() -> float:
            print(file=child.stdin, flush=True)
            return float(answer())

        answer()  # Peers start one at a time: Ray gives up if its start is slow.
        yield measure


def serve(work: Callable[[], float]) -> None:
    """In a peer's process: times one slice for each line of input."""
    print(ANSWER, "ready", flush=True)
    for _ in sys.stdin:
        print(ANSWER, timed(work)(), flush=True)


def figure(value: float) -> str:
    """Three significant digits."""
    return f"{float(f'{value:.3g}'):,.0f}" if abs(value) >= 100 else f"{value:#.3g}"


def spread(values: np.ndarray, unit: str = "") -> str:
    """The median, then the least and the greatest."""
    return f"{figure(np.median(values))}{unit} ({figure(values.min())} to {figure(values.max())})"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)
