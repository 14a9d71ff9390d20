"""All that a function or a script has reported, over its attempts, and the results that follow from it."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, NamedTuple

import numpy as np

from trustlab.errors import InputError
from trustlab.plugin import Curves, Evaluation, Metrics, Snapshot, State
from trustlab.plugin.score import FEW_VALUES, FROM, SHORTEST_STRETCH, STRETCH, matches, short_name
from trustlab.trainers.metrics.series import Series
from trustlab.trainers.metrics.sources import KINDS, RANKED, Source, agree, labels, predecessor

JOURNAL = ".reports.jsonl"
NO_HORIZON = 'only "train.horizon" says that the code goes on from its folder, whatever "train.steps" is'
_POINTS, _MOST_CURVES = 50, 100
_FUNCTION = Source()
_RULES: dict[str, Callable[[Any], Any]] = {
    **{"max": np.fmax.reduce, "min": np.fmin.reduce, "mean": np.mean},
    **{"first": lambda values: values[0], "last": lambda values: values[-1]},
}
"""The summaries of W&B's `define_metric`."""


class Report(NamedTuple):
    values: dict[str, float]
    step: float | None
    source: Source
    how: Literal["", "automatic", "summary", "rewind", "rules"] = ""
    """`automatic`: a tracker counted the step. `summary`: the values are results, and no points of a curve.
    `rewind`: this attempt's values of those metrics are taken back. `rules`: they have those `rules`."""
    rules: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class ReportedMetric:
    """A metric at one moment."""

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
        """As W&B has it."""
        by_rule = self.rule and self.summary is None and _RULES[self.rule]
        return float(by_rule(self.points[:, 1])) if by_rule else self.latest

    @property
    def scoring(self) -> str:
        """`summary`, `summary RULE`, `stretch` or `last`."""
        if self.summary is not None or self.rule:
            return "summary" if self.summary is not None else f"summary {self.rule}"
        return "stretch" if len(self.points) > FEW_VALUES else "last"


class History:
    """Each report goes to a journal in the run's `folder` at once, so that a kill loses none.

    If its sources are `ranked`, they are those of `RANKED`, and the most exact one gives a name's values.
    """

    def __init__(self, folder: Path | None, ranked: bool = False) -> None:
        self._series: dict[str, dict[Source, Series]] = {}
        self._earlier: dict[Source, None] = {}
        """The sources that only earlier attempts have used."""
        self._heard: set[Source] = set()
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

    def add(self, values: dict[str, float], step: int | None, returned: bool = False) -> None:
        """A function's report. What it has `returned` is its result, however much it yielded before."""
        self.take(Report(values, step, _FUNCTION))
        if returned:
            self.take(Report(values, None, _FUNCTION, "summary"))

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
        """Of a function's metrics."""
        return {name: each.values[-1] for name, found in self._series.items() for each in found.values()}

    def steps(self, wanted: str) -> Sequence[float]:
        """Those of that metric so far, in the most exact of the sources that it may mean."""
        if not self._long_names:
            self._long_names = {
                _long(label, name): (source, found[source])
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
            meant = max(curves, key=_exactness) if self._ranked else _meant(sources, curves, finished)
            if meant and meant in named:
                found[name] = named[meant]
            alone = sum(bool(series.rules) for series in sources.values()) == 1
            for source, each in named.items():
                found[_long(each.source, name)] = each
                for rule in sources[source].rules:  # W&B has these as `return.max`.
                    point = [each.points[-1, 0], _RULES[rule](each.points[:, 1])]
                    one = replace(each, points=np.array([point]), summary=None, rule=rule)
                    found[_long(each.source, f"{name}.{rule}")] = one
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
            self._take(entry["values"], entry["step"], RANKED[entry["source"]] if self._ranked else _FUNCTION)
        elif "goes_on" in entry:
            self._goes_on = True
        elif "ended" in entry:
            self.ended = entry["ended"]
            for _, series in self._all():
                series.settle()
        else:
            self._goes_on, self._earlier, self._heard = False, {}, set()
            for source, series in self._all():
                self._earlier[source] = None
                series.expect_attempt()

    def _all(self) -> Iterator[tuple[Source, Series]]:
        return (item for found in self._series.values() for item in found.items())

    def _take(
        self, values: dict[str, float], step: Any, source: Source, how: str = "", rules: Sequence[str] = ()
    ) -> None:
        if source not in self._heard:
            self._first_heard(source)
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

    def _first_heard(self, source: Source) -> None:
        self._heard.add(source)
        if old := source if source in self._earlier else predecessor(source, self._earlier):
            del self._earlier[old]
            for found in (found for found in self._series.values() if old in found):
                found[source], self._long_names = found.pop(old), {}


def _long(label: str, name: str) -> str:
    return f"{label}{FROM}{name}" if label else name


def _exactness(source: Source) -> tuple[bool, int]:
    return not source.rank, KINDS.index(source.kind)


def _meant(series: dict[Source, Series], curves: dict[Source, np.ndarray], finished: bool) -> Source | None:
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
    report: Mapping[Any, Any], prefix: str = "", joint: str = "/"
) -> Iterator[tuple[str, float | None]]:
    """The leaves of nested mappings, named like `eval/return`, with None for what is not one number."""
    for name, value in report.items():
        if isinstance(value, Mapping):
            yield from numbers(value, f"{prefix}{name}{joint}", joint)
            continue
        while isinstance(value, list | tuple) and len(value) == 1:
            value = value[0]
        try:
            value = value.item() if hasattr(value, "item") else value
            yield f"{prefix}{name}", None if isinstance(value, str | bytes) else float(value)
        except (TypeError, ValueError, RuntimeError, OverflowError):
            yield f"{prefix}{name}", None


def summarise(history: dict[str, ReportedMetric], end: int, wanted: str = "") -> tuple[State, Curves]:
    """A snapshot's state and curves, for a run of `end` steps in a sweep whose metric is `wanted`."""
    shown = [name for name in history if short_name(name) == name or short_name(name) not in history]
    names: dict[ReportedMetric, list[str]] = {}
    for name, each in history.items():
        names.setdefault(each, []).append(name)
    # An ambiguous name must stay so, even if all but one of its sources ended as NaN.
    kept = [n for n, each in history.items() if math.isfinite(each.latest) or short_name(n) not in history]
    state = {
        "metrics": {name: history[name].latest for name in kept},
        "summaries": {
            name: each.summarised for name, each in history.items() if each.rule or each.summary is not None
        },
        "history": [
            {"name": name, "also": also, "points": each.points}
            for each, (name, *also) in names.items()
            if len(each.points) > 1
        ],
    }
    drawn = {name: history[name] for name in shown if len(history[name].points) > 1}
    drawn = dict(list(drawn.items())[: _MOST_CURVES if wanted else None])
    if len(found := matches(wanted, history)) == 1:
        drawn[wanted] = history[found[0]]
    curves = {name: _thinned(each.points, end) for name, each in drawn.items()}
    return state, {name: points for name, points in curves.items() if len(points) > 1}


def origins(history: dict[str, ReportedMetric]) -> dict[str, list[str]]:
    """For a snapshot."""
    return {name: [each.source, each.scoring] for name, each in history.items()}


def scores(snapshot: Snapshot, evaluation: Evaluation) -> Metrics:
    """By default the summary that the code gave of a metric, or else its last value or final stretch."""
    latest = {name: float(value) for name, value in snapshot.state["metrics"].items()}
    summaries, score = snapshot.state.get("summaries", {}), getattr(evaluation, "score", None)
    if score and score.last == 1:
        return {"clean": latest}
    if score and "history" not in snapshot.state and snapshot.curves:
        raise InputError("this run was stored without all its values, so eval.score needs a new sweep")
    curves = {name: np.array([(0, value)]) for name, value in latest.items()}
    for each in snapshot.state.get("history", ()):
        curves |= dict.fromkeys([each["name"], *each.get("also", ())], each["points"])
    if score:
        return {"clean": {name: fmean(score.values(curves, name)) for name in latest}}
    if getattr(evaluation, "final_stretch", False):
        long = (name for name, x in latest.items() if len(curves[name]) > FEW_VALUES and math.isfinite(x))
        latest |= {name: _final_stretch(curves[name]) for name in long if name not in summaries}
    return {"clean": {name: summaries.get(name, value) for name, value in latest.items()}}


def _final_stretch(points: np.ndarray) -> float:
    """By steps and not by count, since the many short episodes of early training would stretch it."""
    steps, values = points[np.isfinite(points[:, 1])].T
    inside = np.sum(steps > steps[-1] - STRETCH * (steps[-1] - steps[0]))
    return fmean(values[-max(inside, SHORTEST_STRETCH) :])


def _thinned(points: np.ndarray, end: int) -> list[tuple[int, float]]:
    """A curve's first points, then one in each fiftieth of training. More points only add to its end."""
    steps, values = np.ascontiguousarray(points[np.isfinite(points[:, 1])].T)
    kept: list[tuple[int, float]] = []
    place = 0
    while place < len(steps):
        kept.append((last := int(steps[place]), float(values[place])))
        gap = max(end / _POINTS, last / (_POINTS - 1)) if len(kept) >= _POINTS else 0
        place = max(place + 1, int(np.searchsorted(steps, last + max(gap, 1))))
    return kept
