"""All that a function or a script has reported, over its attempts, as one curve a metric and source."""

import json
import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from trustlab.plugin.score import FEW_VALUES, FROM, matches
from trustlab.trainers.metrics.sources import KINDS, RANKED, Report, Source, agree, labels, predecessor

JOURNAL = ".reports.jsonl"
_RULES: dict[str, Callable[[Any], Any]] = {
    **{"max": np.fmax.reduce, "min": np.fmin.reduce, "mean": np.mean},
    **{"first": lambda values: values[0], "last": lambda values: values[-1]},
}
"""The summaries of W&B's `define_metric`."""


@dataclass(frozen=True, eq=False)
class ReportedMetric:
    """One source's curve of a metric, up to some step."""

    points: np.ndarray
    """`[points, 2]` of steps and values."""
    source: str
    counted: bool
    summary: float | None = None
    rule: str | None = None
    """How W&B was told to summarise it."""

    @property
    def latest(self) -> float:
        return float(self.points[-1, 1]) if self.summary is None else self.summary

    @property
    def summarised(self) -> float:
        """The value that W&B would show as its summary."""
        by_rule = self.rule and self.summary is None and _RULES[self.rule]
        return float(by_rule(self.points[:, 1])) if by_rule else self.latest

    @property
    def scoring(self) -> str:
        """The rule that scores it by default: `summary`, `summary RULE`, `stretch` or `last`."""
        if self.summary is not None or self.rule:
            return "summary" if self.summary is not None else f"summary {self.rule}"
        return "stretch" if len(self.points) > FEW_VALUES else "last"


class Series:
    """One source's values of one metric.

    An attempt's first value replaces those from its step on. So code that goes on from a checkpoint of its
    own, or starts again, leaves one curve. Values without steps follow the earlier ones, unless they repeat
    them or the code has started over.
    """

    def __init__(self, kind: str) -> None:
        self.values, self._steps, self._kind = array("d"), array("d"), kind
        self.summary: float | None = None
        self.rules: Sequence[str] = ()
        self._start: int | None = None
        """Where this attempt's values begin, once it has any."""
        self._repeated: list[tuple[float | None, float]] | None = None
        """This attempt's values, for as long as they are the earlier ones over again."""
        self._offset, self._stepless = 0.0, False

    @property
    def counted(self) -> bool:
        """Whether it has no steps. TensorBoard and MLflow make 0 of one that is left out."""
        left_out = self._stepless or (self._kind in ("tensorboard", "mlflow") and len(self.values) > 1)
        return not self.values or (left_out and not self._steps[-1])

    @property
    def steps(self) -> Sequence[float]:
        return range(1, len(self.values) + 1) if self.counted else self._steps

    def points(self) -> np.ndarray:
        if not self.values:
            return np.array([] if self.summary is None else [[0, self.summary]]).reshape(-1, 2)
        steps = np.arange(1, len(self.values) + 1) if self.counted else self._steps
        return np.column_stack([steps, self.values])

    def add(self, step: float | None, value: float, automatic: bool, may_go_on: bool) -> None:
        self.summary = None
        if self._start is None:
            if may_go_on and self.values and (automatic or step is None or (self.counted and not step)):
                self._repeated, self._offset = [], (self._steps[-1] + 1) * automatic
            else:
                self._cut(bisect_left(self._steps, step or 0))
            self._start = len(self.values)
        if self._repeated is None:
            self._append(step, value)
            return
        self._repeated.append((step, value))
        earlier = self.values[len(self._repeated) - 1]
        if value != earlier and not (math.isnan(value) and math.isnan(earlier)):
            self.settle()
        elif len(self._repeated) == len(self.values):
            self._repeated, self._offset, self._start = None, 0, 0

    def settle(self) -> None:
        """Appends the values that were held back because they seemed to repeat the earlier ones."""
        repeated, self._repeated = self._repeated or [], None
        for step, value in repeated:
            self._append(step, value)

    def expect_attempt(self) -> None:
        self._start, self._repeated, self._offset = None, None, 0

    def rewind(self) -> None:
        if self._start is not None:
            self._cut(self._start)
        self.expect_attempt()

    def _cut(self, length: int) -> None:
        del self._steps[length:], self.values[length:]

    def _append(self, step: float | None, value: float) -> None:
        last, place = self._steps[-1] if self._steps else 0, len(self._steps)
        if step is None:
            step, self._stepless = last and last + 1, True
        elif (step := step + self._offset) < last and self._steps:
            if self._kind == "mlflow":  # Its latest value is that of the highest step.
                place = bisect_right(self._steps, step)
            else:
                step = last + 1
        self._steps.insert(place, step)
        self.values.insert(place, value)


class History:
    """A run's reports. Each goes to a journal in the run's `folder` at once, so that a kill loses none.

    If its sources are `ranked`, they are those of `RANKED`, and the most exact one gives a name's values.
    """

    def __init__(self, folder: Path | None, ranked: bool = False) -> None:
        self._series: dict[str, dict[Source, Series]] = {}
        self._earlier: dict[Source, None] = {}
        """The sources that only earlier attempts have used."""
        self._seen: set[Source] = set()
        self._long_names: dict[str, tuple[Source, Series]] = {}
        self._ranked, self._goes_on = ranked, False
        self.ended: int | None = None
        self._path = folder and folder / JOURNAL
        self._journal: Any = None
        if self._path and self._path.exists():
            with self._path.open("rb") as file:
                for line in file:
                    with suppress(ValueError):  # A line that a kill cut short.
                        self._apply(json.loads(line))

    def take(self, report: Report) -> None:
        """Without a step, each metric counts its own."""
        self._record(report if report.how else report[:3])

    def go_on(self) -> None:
        """Notes that this attempt goes on from a checkpoint, and doesn't start over."""
        self._record({"goes_on": True})

    def end(self, steps: int) -> None:
        """Notes that a run of that many `steps` has finished. A longer one may go on from its folder."""
        self._record({"ended": steps})

    def close(self) -> None:
        """Any further report begins a new attempt."""
        if self._journal:
            self._journal.close()
        self._journal = None

    @property
    def names(self) -> list[str]:
        return list(self._series)

    def latest(self) -> dict[str, float]:
        """The latest value of each of a function's metrics."""
        return {name: each.values[-1] for name, found in self._series.items() for each in found.values()}

    def steps(self, wanted: str) -> Sequence[float]:
        """That metric's steps so far, in the most exact of the sources that it may mean."""
        if not self._long_names:
            self._long_names = {
                _long_name(label, name): (source, found[source])
                for name, found in self._series.items()
                for source, label in labels(found).items()
            }
        names, (stem, _, rule) = self._long_names, wanted.rpartition(".")
        meant = matches(wanted, names) or (matches(stem, names) if rule in _RULES else [])
        curves = [names[name] for name in meant if names[name][1].values]
        return max(curves, key=lambda curve: _exactness(curve[0]))[1].steps if curves else ()

    def until(self, step: float = math.inf) -> dict[str, ReportedMetric]:
        """Each metric up to that step, under its long names, and under its short one if that is clear."""
        found, finished = {}, self.ended is not None and step == math.inf
        for name, sources in self._series.items():
            curves = {source: points for source, each in sources.items() if len(points := each.points())}
            named = {}
            for source, label in labels(curves).items():
                series, points = sources[source], curves[source]
                points = points[: np.searchsorted(points[:, 0], step, "right")]
                summary = series.summary if step == math.inf or not series.values else None
                rule = series.rules[0] if len(series.rules) == 1 else None
                if len(points):
                    named[source] = ReportedMetric(points, label, series.counted, summary, rule)
            if not named:
                continue
            meant = max(curves, key=_exactness) if self._ranked else _main_source(sources, curves, finished)
            if meant and meant in named:
                found[name] = named[meant]
            alone = sum(bool(series.rules) for series in sources.values()) == 1
            for source, each in named.items():
                found[_long_name(each.source, name)] = each
                for rule in sources[source].rules:  # W&B has these as `return.max`.
                    point = [each.points[-1, 0], _RULES[rule](each.points[:, 1])]
                    one = replace(each, points=np.array([point]), summary=None, rule=rule)
                    found[_long_name(each.source, f"{name}.{rule}")] = one
                    found |= {f"{name}.{rule}": one} if alone else {}
        return found

    def _record(self, entry: Any) -> None:
        if self._path and not self._journal:
            self._journal = self._path.open("a", buffering=1)
            self._journal.write("\n")
            self._record({"attempt": True})
        if self._journal:
            self._journal.write(json.dumps(entry) + "\n")
        self._apply(entry)

    def _apply(self, entry: Any) -> None:
        self.ended = None
        if not isinstance(entry, dict):
            self._take(entry[0], entry[1], Source(*entry[2]), *entry[3:])
        elif "values" in entry:  # Format 1.
            self._take(entry["values"], entry["step"], RANKED[entry["source"]] if self._ranked else Source())
        elif "goes_on" in entry:
            self._goes_on = True
        elif "ended" in entry:
            self.ended = entry["ended"]
            for _, series in self._all():
                series.settle()
        else:
            self._goes_on, self._earlier, self._seen = False, {}, set()
            for source, series in self._all():
                self._earlier[source] = None
                series.expect_attempt()

    def _all(self) -> Iterator[tuple[Source, Series]]:
        return (item for found in self._series.values() for item in found.items())

    def _take(
        self, values: dict[str, float], step: Any, source: Source, how: str = "", rules: Sequence[str] = ()
    ) -> None:
        if source not in self._seen:
            self._adopt_predecessor(source)
        for name, value in values.items():
            found = self._series.setdefault(name, {})
            if source not in found:
                found[source], self._long_names = Series(source.kind), {}
            series = found[source]
            if how == "rewind":
                series.rewind()
            elif how == "rules":
                series.rules = [rule for rule in rules if rule in _RULES]
            elif how == "summary":
                series.summary = value
            else:
                series.add(step, value, how == "automatic", self._goes_on)

    def _adopt_predecessor(self, source: Source) -> None:
        self._seen.add(source)
        if old := source if source in self._earlier else predecessor(source, self._earlier):
            del self._earlier[old]
            for found in (found for found in self._series.values() if old in found):
                found[source], self._long_names = found.pop(old), {}


def _long_name(label: str, name: str) -> str:
    return f"{label}{FROM}{name}" if label else name


def _exactness(source: Source) -> tuple[bool, int]:
    return not source.rank, KINDS.index(source.kind)


def _main_source(
    series: dict[Source, Series], curves: dict[Source, np.ndarray], finished: bool
) -> Source | None:
    """The source that a metric's short name stands for, if all of rank 0 say the same."""
    rivals = [source for source in curves if not source.rank] or list(curves)
    longest = max(rivals, key=lambda source: len(curves[source]))
    others = ((source, curves[source]) for source in rivals if source != longest)
    if not all(agree(other, (longest, curves[longest]), finished) for other in others):
        return None

    def merit(source: Source) -> tuple[Any, ...]:
        declared = series[source].summary is not None or bool(series[source].rules)
        points, end = curves[source], (longest, curves[longest][-1:])
        whole = len(points) > 1, agree((source, points[-1:]), end, finished)
        return (declared, source.kind != "tqdm", *whole) * finished + (*_exactness(source), len(points))

    return max(rivals, key=merit)


def numbers(
    report: Mapping[Any, Any], prefix: str = "", separator: str = "/"
) -> Iterator[tuple[str, float | None]]:
    """The leaves of nested mappings, named like `eval/return`, with None for what is not one number."""
    for name, value in report.items():
        if isinstance(value, Mapping):
            yield from numbers(value, f"{prefix}{name}{separator}", separator)
            continue
        while isinstance(value, list | tuple) and len(value) == 1:
            value = value[0]
        try:
            value = value.item() if hasattr(value, "item") else value
            yield f"{prefix}{name}", None if isinstance(value, str | bytes) else float(value)
        except (TypeError, ValueError, RuntimeError, OverflowError):
            yield f"{prefix}{name}", None
