"""How much each searched setting matters, and how the score moves with it."""

from typing import Any

import numpy as np

from trustlab.spec.ranges import Range
from trustlab.spec.sweep import label_for
from trustlab.stats.intervals import FloatArray
from trustlab.stats.response import Surface
from trustlab.sweep.study.points import Leaderboard, Point

FEWEST_POINTS = 6
MOST_POINTS = 400
CURVE_POINTS = 21
TRUSTED_ABOVE = 0.3


def measured(board: Leaderboard) -> list[Point]:
    """The points to fit, by their first rung: later rungs hold only those that did well."""
    points = [point for point in board.points if np.isfinite(point.values[0]).all()]
    return points[:: -(-len(points) // MOST_POINTS) or 1]


def sensitivity(board: Leaderboard) -> list[dict[str, Any]]:
    """For each objective, each setting's importance and its response curve."""
    points, ranges = measured(board), board.search.ranges
    if len(points) < FEWEST_POINTS:
        return []
    inputs = [_encode(values, [point.settings[key] for point in points]) for key, values in ranges.items()]
    axes = [_axis(values) for values in ranges.values()]
    grids = [_encode(values, axis) for values, axis in zip(ranges.values(), axes, strict=True)]
    found = []
    for index, goal in enumerate(board.goals):
        surface = Surface(inputs, np.array([point.values[0][index] for point in points]), grids)
        settings = {}
        for place, (key, importance) in enumerate(zip(ranges, surface.importances(), strict=True)):
            curve = surface.response(place)
            x = list(map(label_for, axes[place])) if ranges[key].choices else axes[place]
            settings[key] = {
                "importance": importance,
                "x": x,
                "mean": curve.value,
                "low": curve.low,
                "high": curve.high,
            }
        found.append({"objective": goal.name, "explained": surface.explained(), "settings": settings})
    return found


def cautions(board: Leaderboard, found: list[dict[str, Any]]) -> list[str]:
    if not found:
        return [
            f"Importances and response curves take at least {FEWEST_POINTS} points without a failed seed."
        ]
    warnings = [
        f"The settings explain little of {fit['objective']}, so its importances may be noise."
        for fit in found
        if (fit["explained"] or 0) < TRUSTED_ABOVE
    ]
    if len(board.rungs) > 1:
        seeds, fraction = board.rungs[0]
        rung = f"{fraction:.0%} of training" if fraction < 1 else f"{len(seeds)} of the tuning seeds"
        warnings.append(f"Importances and response curves are of the rung that every point reached: {rung}.")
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
