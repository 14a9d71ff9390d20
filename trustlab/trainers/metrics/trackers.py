"""Metrics in a program's calls to W&B and MLflow, which the hooks inside it record."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from trustlab.trainers.metrics.files import JsonLines
from trustlab.trainers.metrics.history import numbers
from trustlab.trainers.metrics.sources import Report, Source


class WandbRun:
    """Makes rows of a run's calls as W&B does. `separator` joins nested names: W&B shows a dot."""

    def __init__(self, source: Source, separator: str) -> None:
        self._source, self._separator, self._step, self._gives_steps = source, separator, 0, False
        self._row: dict[str, float] = {}
        self._latest: dict[str, float] = {}
        self._definitions: dict[str, tuple[str | None, list[str]]] = {}
        """A step metric and summaries, by a metric's name or by `prefix*`."""
        self._axes: dict[str, str | None] = {}

    def log(self, values: dict[str, Any], step: int | None, commit: bool | None) -> Iterator[Report]:
        if step is not None:
            if step < self._step:
                return
            if step > self._step:
                yield from self.commit()
            self._step, self._gives_steps = step, True
        self._row |= self._flat(values)
        if commit or (commit is None and step is None):
            yield from self.commit()
            self._step += 1

    def commit(self) -> Iterator[Report]:
        row, self._row = self._row, {}
        self._latest |= row
        by_axis: dict[str | None, dict[str, float]] = {}
        for name, value in row.items():
            if name not in self._axes:
                yield from self._look_up(name)
            axis = self._axes[name]
            known = axis and axis != name and 0 <= self._latest.get(axis, -1) < math.inf
            by_axis.setdefault(axis if known else None, {})[name] = value
        for axis, values in by_axis.items():
            step = self._latest[axis] if axis else self._step
            yield Report(values, step, self._source, "" if axis or self._gives_steps else "automatic")

    def define(self, name: str, axis: str | None, rules: list[str], overwrite: bool) -> Iterator[Report]:
        old_axis, old_rules = (None, []) if overwrite else self._definitions.get(name, (None, []))
        self._definitions[name] = axis or old_axis, list(dict.fromkeys(old_rules + rules))
        for each in [each for each in self._axes if _covers(name, each)]:
            yield from self._look_up(each)

    def summarise(self, values: dict[str, Any]) -> Iterator[Report]:
        values = self._flat(values)
        if values.keys() & self._row.keys():
            yield from self.commit()
        yield Report(values, None, self._source, "summary")

    def _flat(self, values: dict[str, Any]) -> dict[str, float]:
        return {
            name: value for name, value in numbers(values, separator=self._separator) if value is not None
        }

    def _look_up(self, name: str) -> Iterator[Report]:
        fitting = (each for each in self._definitions if _covers(each, name))
        best = max(fitting, key=lambda each: (each == name, len(each)), default="")
        self._axes[name], rules = self._definitions.get(best, (None, []))
        if best:
            yield Report({name: 0}, None, self._source, "rules", rules)


def _covers(definition: str, name: str) -> bool:
    return name.startswith(definition[:-1]) if definition.endswith("*") else name == definition


class TrackerReader:
    """Follows the events that the hooks record. `on_print` is told which process is about to print a line."""

    def __init__(self, path: Path, on_print: Callable[[int, str, str], None], separator: str) -> None:
        self._events, self._on_print, self._separator = JsonLines(path), on_print, separator
        self._sources: dict[tuple[str, str, int], Source] = {}
        self._runs = Counter[tuple[str, int]]()
        self._wandb: dict[Source, WandbRun] = {}
        self.interrupted = False
        """Whether the program caught SIGTERM."""

    def read(self, last: bool = False) -> Iterator[Report]:
        for event, rank, *details in self._events.read():
            if event == "prints":
                self._on_print(rank, *details)
            elif event == "sigterm":
                self.interrupted = True
            elif event == "mlflow":
                run, values, step = details
                yield Report(values, step, self._source("mlflow", run, rank))
            else:
                run, call, *arguments = details
                if (source := self._source("wandb", run, rank)) not in self._wandb:
                    self._wandb[source] = WandbRun(source, self._separator)
                yield from getattr(self._wandb[source], call)(*arguments)
        for each in self._wandb.values() if last else ():
            yield from each.commit()

    def _source(self, kind: str, run: str, rank: int) -> Source:
        """A tracker's runs are numbered, since their ids differ each time."""
        if (kind, run, rank) not in self._sources:
            self._runs[kind, rank] += 1
            number = self._runs[kind, rank]
            self._sources[kind, run, rank] = Source(kind, f"run {number}" * (number > 1), rank)
        return self._sources[kind, run, rank]
