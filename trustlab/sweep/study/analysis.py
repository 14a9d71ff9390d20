"""What a study's points show: whether they differ, which settings matter, and what less tuning finds."""

import json
import math
from typing import Any, NamedTuple

import numpy as np

from trustlab.spec.ranges import Range
from trustlab.spec.sweep import label_for
from trustlab.stats.intervals import LEVEL, FloatArray
from trustlab.stats.response import Surface
from trustlab.sweep.study.points import Leaderboard, Point

MIN_FITTED_POINTS = 6
MAX_FITTED_POINTS = 400
CURVE_POINTS = 21
TRUSTED_ABOVE = 0.3
MAX_BUDGETS = 100


class Spread(NamedTuple):
    p: float
    """The chance of points this far apart if all were equally good; NaN if nothing shows the noise."""
    gap: float
    """Between the best point's mean and the worst's."""
    bound: float
    """No two points' true means are further apart, at 95% confidence for all pairs together (Tukey)."""


def spread(scores: FloatArray, repeated: FloatArray | None = None) -> Spread:
    """A two-way analysis of variance of `[points, seeds]`, whose seeds are shared.

    With one seed a point, the noise is taken from `repeated`: some of the points on more seeds.
    """
    from scipy import stats

    points, seeds = scores.shape
    means = scores.mean(1)
    if not np.ptp(scores, axis=0).any():
        return Spread(1, 0, 0)
    noisy = scores if seeds > 1 or repeated is None else repeated
    if not (df := (len(noisy) - 1) * (noisy.shape[1] - 1)):
        return Spread(math.nan, float(np.ptp(means)), math.nan)
    residuals = noisy - noisy.mean(0) - noisy.mean(1, keepdims=True) + noisy.mean()
    variance = (residuals**2).sum() / df / seeds
    p = stats.f.sf(means.var(ddof=1) / variance, points - 1, df) if variance else 0
    margin = stats.studentized_range.ppf(LEVEL, points, df) * math.sqrt(variance)
    return Spread(float(p), float(np.ptp(means)), float(np.ptp(means) + margin))


def fitted_points(board: Leaderboard) -> list[Point]:
    """The points to fit, by their first rung: later rungs hold only those that did well."""
    points = [point for point in board.points if np.isfinite(point.values[0]).all()]
    points = [point for point in points if board.search.holds(point.settings)]
    return points[:: -(-len(points) // MAX_FITTED_POINTS) or 1]


def spreads(board: Leaderboard) -> list[dict[str, Any]]:
    """For each objective, whether the points differ beyond seed noise: `differ` is None if nothing tells."""
    points, found = fitted_points(board), []
    again = [point for point in points if len(point.values) > 1 and np.isfinite(point.values[1]).all()]
    for index, goal in enumerate(board.goals if len(points) > 1 else ()):
        repeated = np.array([point.values[1][index] for point in again]) if again else None
        each = spread(np.array([point.values[0][index] for point in points]), repeated)
        differ = None if math.isnan(each.p) else each.p < 1 - LEVEL
        if len(board.rungs[0].seeds) == 1:  # One seed gives no means, and nothing to bound them by.
            each = each._replace(gap=each.gap and math.nan, bound=math.nan)
        found.append({"objective": goal.name, "points": len(points), "differ": differ, **each._asdict()})
    return found


def sensitivity(board: Leaderboard, spreads: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """For each objective in which the points differ, each setting's importance and its response curve.

    Ranges with a condition get a fit of their own, to the points that they apply to.
    """
    everywhere, found = board.search.ranges, []
    conditions = sorted((values.when for values in everywhere.values()), key=bool)
    for when in {json.dumps(when): when for when in conditions}.values():
        own = next(key for key, values in everywhere.items() if values.when == when)
        points = [point for point in fitted_points(board) if own in point.settings]
        ranges = {
            key: values
            for key, values in everywhere.items()
            if all(key in point.settings for point in points) and key not in (when or ())
        }
        where = " and ".join(f"{key} is {label_for(value)}" for key, value in (when or {}).items())
        for index, goal in enumerate(board.goals if len(points) >= MIN_FITTED_POINTS else ()):
            scores = np.array([point.values[0][index] for point in points])
            if spreads[index]["differ"] is not False and not (when and spread(scores).p >= 1 - LEVEL):
                name = f"{goal.name}, where {where}" if when else goal.name
                found.append({"objective": name, **_fit(ranges, points, scores)})
    return found


def _fit(ranges: dict[str, Range], points: list[Point], scores: FloatArray) -> dict[str, Any]:
    inputs = [_encode(values, [point.settings[key] for point in points]) for key, values in ranges.items()]
    axes = [_axis(values) for values in ranges.values()]
    grids = [_encode(values, axis) for values, axis in zip(ranges.values(), axes, strict=True)]
    surface, settings = Surface(inputs, scores, grids), {}
    for place, (key, importance) in enumerate(zip(ranges, surface.importances(), strict=True)):
        curve = surface.response(place)
        if scores.shape[1] == 1:  # A band would leave out the luck of that seed.
            curve = curve._replace(low=curve.low * np.nan, high=curve.high * np.nan)
        x = list(map(label_for, axes[place])) if ranges[key].choices else axes[place]
        settings[key] = {
            "importance": importance,
            "x": x,
            "mean": curve.value,
            "low": curve.low,
            "high": curve.high,
        }
    return {"explained": surface.explained(), "settings": settings}


def fit_warnings(board: Leaderboard, found: list[dict[str, Any]]) -> list[str]:
    if len(fitted_points(board)) < MIN_FITTED_POINTS:
        return [
            f"Importances and response curves take at least {MIN_FITTED_POINTS} points without a failed seed."
        ]
    warnings = [
        f"The settings explain little of {fit['objective']}, so its importances may be noise."
        for fit in found
        if (fit["explained"] or 0) < TRUSTED_ABOVE
    ]
    if len(board.rungs) > 1:
        seeds, fraction = board.rungs[0]
        rung = f"{fraction:.0%} of training" if fraction < 1 else f"{len(seeds)} of the tuning seeds"
        warnings.append(f"The settings' effects are judged at the rung that every point reached: {rung}.")
    return warnings


def _axis(values: Range) -> list[Any]:
    if values.choices is not None:
        return list(values.choices)
    assert values.low is not None and values.high is not None
    spaced = (np.geomspace if values.log else np.linspace)(
        values.low, values.high, int(min(CURVE_POINTS, values.size))
    )
    return (np.unique(spaced.round()).astype(int) if values.int else spaced).tolist()


def _encode(values: Range, settings: list[Any]) -> FloatArray:
    """`[settings, columns]` from 0 to 1. Numeric choices keep their order; others get a column each."""
    if values.choices is None:
        scale = np.log if values.log else np.asarray
        low, high = scale(np.array([values.low, values.high]))
        return ((scale(settings) - low) / (high - low))[:, None]
    choices: list[Any] = list(values.choices)
    if len(choices) > 1 and all(isinstance(choice, int | float) for choice in choices):
        return np.array([[sorted(choices).index(setting) / (len(choices) - 1)] for setting in settings])
    return np.eye(len(choices))[[choices.index(setting) for setting in settings]] / np.sqrt(2)


def expected_best(board: Leaderboard) -> list[dict[str, Any]]:
    """For each objective and budget n: the mean and the 95% range of the best of n points drawn at random.

    This follows Dodge et al., "Show Your Work". A point counts with its latest score, and a failed one with
    the worst of the others.
    """
    count = len(board.points)
    budgets = np.unique(np.geomspace(1, count, MAX_BUDGETS).round().astype(int))
    at_most = (np.arange(count + 1) / count) ** budgets[:, None]
    found = []
    for index, goal in enumerate(board.goals):
        scores = [point.scores[-1][index] for point in board.points if point.state != "failed"]
        scores.sort(reverse=not goal.higher_is_better)
        rising = np.array([scores[0] if scores else np.nan] * (count - len(scores)) + scores)
        ends = [rising[(at_most[:, 1:] < share).sum(1)] for share in ((1 - LEVEL) / 2, (1 + LEVEL) / 2)]
        low, high = np.sort(ends, axis=0)
        found.append({"budgets": budgets, "mean": np.diff(at_most) @ rising, "low": low, "high": high})
    return found
