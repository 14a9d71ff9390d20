"""From a run's reported metrics to its snapshot, and from that to its scores."""

import math
from statistics import fmean
from typing import Any

import numpy as np

from trustlab.errors import InputError
from trustlab.plugin import Curves, Evaluation, Metrics, Run, RunSettings, Snapshot, State, Trainer
from trustlab.plugin.score import FEW_VALUES, SHORTEST_STRETCH, STRETCH, matches, short_name
from trustlab.trainers.metrics.history import ReportedMetric

_POINTS, _MOST_CURVES = 50, 100


class ReportingTrainer(Trainer):
    """A trainer whose runs are the user's own code, scored by what that reports."""

    selected_by_key, needs_task = True, False

    def cannot_continue(self, settings: RunSettings) -> str | None:
        if settings.train.horizon:
            return None
        return 'only "train.horizon" says that the code goes on from its folder, whatever "train.steps" is'

    def evaluate(self, run: Run, snapshot: Snapshot, evaluation: Evaluation) -> Metrics:
        return scores(snapshot, evaluation)


def make_snapshot(
    history: dict[str, ReportedMetric], steps: int, end: int, metric: str = "", **fields: Any
) -> Snapshot:
    """The snapshot at `steps` of a run of `end` steps, in a sweep that compares `metric`."""
    origins = {name: [each.source, each.scoring] for name, each in history.items()}
    return Snapshot(steps, _state(history), _curves(history, end, metric), origins=origins, **fields)


def divergence_note(metric: str) -> str:
    return f'Diverged: "{metric}" ended as NaN or infinity.'


def _state(history: dict[str, ReportedMetric]) -> State:
    """All that `scores` needs, whichever rule it is asked for."""
    names: dict[ReportedMetric, list[str]] = {}
    for name, each in history.items():
        names.setdefault(each, []).append(name)
    # An ambiguous name must stay so, even if all but one of its sources ended as NaN.
    kept = [n for n, each in history.items() if math.isfinite(each.latest) or short_name(n) not in history]
    return {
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


def _curves(history: dict[str, ReportedMetric], end: int, metric: str) -> Curves:
    """Each metric's curve for the report, under its short name if that is unambiguous."""
    names = [name for name in history if short_name(name) == name or short_name(name) not in history]
    drawn = {name: history[name] for name in names if len(history[name].points) > 1}
    drawn = dict(list(drawn.items())[: _MOST_CURVES if metric else None])
    if len(found := matches(metric, history)) == 1:
        drawn[metric] = history[found[0]]
    curves = {name: _thinned(each.points, end) for name, each in drawn.items()}
    return {name: points for name, points in curves.items() if len(points) > 1}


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
    """Measured in steps and not in values, since early training has many short episodes."""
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
