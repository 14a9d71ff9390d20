"""All that a function or a script has reported, over its attempts, and the results that follow from it."""

import json
import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from trustlab.errors import InputError
from trustlab.plugin import Curves, Evaluation, Metrics, Snapshot, State

JOURNAL = ".reports.jsonl"
NO_HORIZON = 'only "train.horizon" says that the code goes on from its folder, whatever "train.steps" is'
_POINTS = 50


class History:
    """Each report goes to a journal in the run's `folder` at once, so that a kill loses none.

    An attempt's first value of a metric replaces those from its step on. So code that goes on from a
    checkpoint of its own, or starts again, leaves one curve.
    """

    def __init__(self, folder: Path | None) -> None:
        self._series: dict[str, dict[int, tuple[array, array]]] = {}
        """For each name and source, steps and values."""
        self._heard: set[tuple[str, int]] = set()
        self.ended: int | None = None
        self._path = folder and folder / JOURNAL
        self._journal: Any = None
        if self._path and self._path.exists():
            with self._path.open("rb") as file:
                for line in file:
                    with suppress(ValueError):  # A line that a kill cut short.
                        self._apply(json.loads(line))
        self._heard.clear()

    def add(self, values: Mapping[str, float], step: int | None, source: int = 0) -> None:
        """Without a `step`, each metric counts its own. Of the sources of one name, the highest counts."""
        self._record({"values": values, "step": step, "source": source})

    def end(self, steps: int) -> None:
        """Notes that a run of that many `steps` has finished. A longer one may go on from its folder."""
        self._record({"ended": steps})

    def close(self) -> None:
        if self._journal:
            self._journal.close()

    @property
    def names(self) -> list[str]:
        return list(self._series)

    def steps(self, name: str) -> array:
        return self._counting(name)[0] if name in self._series else array("d")

    def latest(self) -> dict[str, float]:
        return {name: self._counting(name)[1][-1] for name in self._series}

    def until(self, step: float = math.inf) -> dict[str, np.ndarray]:
        """For each metric, `[points, 2]` of steps and values up to that step."""
        found = {name: np.array(self._counting(name)).T for name in self._series}
        kept = {name: points[: bisect_right(self.steps(name), step)] for name, points in found.items()}
        return {name: points for name, points in kept.items() if len(points)}

    def _counting(self, name: str) -> tuple[array, array]:
        return self._series[name][max(self._series[name])]

    def _record(self, entry: dict[str, Any]) -> None:
        if self._path and not self._journal:
            self._journal = self._path.open("a", buffering=1)
            self._journal.write('\n{"attempt": true}\n')
        if self._journal:
            self._journal.write(json.dumps(entry) + "\n")
        self._apply(entry)

    def _apply(self, entry: dict[str, Any]) -> None:
        self.ended = entry.get("ended")
        if "attempt" in entry:
            self._heard.clear()
        for name, value in entry.get("values", {}).items():
            step, source = entry["step"], entry["source"]
            steps, values = self._series.setdefault(name, {}).setdefault(source, (array("d"), array("d")))
            if (name, source) not in self._heard:
                self._heard.add((name, source))
                kept = 0 if step is None else bisect_left(steps, step)
                del steps[kept:], values[kept:]
            last = steps[-1] if steps else 0
            steps.append(last + 1 if step is None or (steps and step < last) else step)
            values.append(value)


def numbers(report: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, float | None]]:
    """The leaves of nested mappings, named like `eval/return`, with None for what is not one number."""
    for name, value in report.items():
        if isinstance(value, Mapping):
            yield from numbers(value, f"{prefix}{name}/")
            continue
        while isinstance(value, list | tuple) and len(value) == 1:
            value = value[0]
        try:
            value = value.item() if hasattr(value, "item") else value
            yield f"{prefix}{name}", None if isinstance(value, str | bytes) else float(value)
        except (TypeError, ValueError, RuntimeError, OverflowError):
            yield f"{prefix}{name}", None


def summarise(history: dict[str, np.ndarray], end: int) -> tuple[State, Curves]:
    """A snapshot's state and curves, for a run of `end` steps."""
    latest = {name: float(points[-1, 1]) for name, points in history.items()}
    state = {
        "metrics": {name: value for name, value in latest.items() if math.isfinite(value)},
        "history": [{"name": name, "points": points} for name, points in history.items() if len(points) > 1],
    }
    curves = {name: _thinned(points, end) for name, points in history.items()}
    return state, {name: points for name, points in curves.items() if len(points) > 1}


def scores(snapshot: Snapshot, evaluation: Evaluation) -> Metrics:
    """By default the latest value of each metric."""
    latest = snapshot.state["metrics"]
    if not (score := getattr(evaluation, "score", None)):
        return {"clean": {name: float(value) for name, value in latest.items()}}
    if "history" not in snapshot.state and snapshot.curves:
        raise InputError("this run was stored without all its values, so eval.score needs a new sweep")
    curves = {name: [(0, value)] for name, value in latest.items()}
    curves |= {each["name"]: each["points"] for each in snapshot.state.get("history", ())}
    return {"clean": {name: fmean(score.values(curves, name)) for name in latest}}


def _thinned(points: np.ndarray, end: int) -> list[tuple[int, float]]:
    """A curve's first points, then one in each fiftieth of training. More points only add to its end."""
    kept: list[tuple[int, float]] = []
    for step, value in points[np.isfinite(points[:, 1])].tolist():
        gap = step - kept[-1][0] if kept else math.inf
        if gap > 0 and (len(kept) < _POINTS or gap >= max(end, step) / _POINTS):
            kept.append((int(step), value))
    return kept
