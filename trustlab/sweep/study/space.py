"""A spec's ranges and a study's points in Optuna's terms."""

import json
import math
from bisect import bisect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, cast
from warnings import catch_warnings, simplefilter

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from trustlab.spec.ranges import Range
from trustlab.spec.search import Search
from trustlab.sweep.study.points import Goal, Overrides


class Space:
    """Optuna's samplers know only even distributions. So for `sampling`, a shaped range is its quantiles."""

    def __init__(self, search: Search, sampling: bool = False) -> None:
        self.ranges, self._applying = search.ranges, search.applying
        self._shaped = {
            key
            for key, values in self.ranges.items()
            if sampling and values.shaped and search.sampler != "grid"
        }
        self.distributions = {
            key: FloatDistribution(0, 1) if key in self._shaped else _distribution(values)
            for key, values in self.ranges.items()
        }

    def settings(self, params: dict[str, Any]) -> Overrides:
        """Every range is drawn from, and then those that don't apply are left out."""
        drawn = {
            key: (_at_quantile if key in self._shaped else _setting)(values, params[key])
            for key, values in self.ranges.items()
        }
        return self._applying(drawn)

    def nudged(self, key: str, setting: Any, share: float) -> Any:
        """A number moved by that signed `share` of its range, and at least to its neighbour if it has one."""
        values = self.ranges[key]
        if values.choices is not None:
            ordered = sorted(cast(tuple[float, ...], values.choices))
            place = ordered.index(setting) + round(math.copysign(max(1, abs(share) * len(ordered)), share))
            return ordered[min(max(place, 0), len(ordered) - 1)]
        assert values.low is not None and values.high is not None
        low, high, step = values.low, values.high, values.step or values.round or int(values.int)
        move = setting * ((high / low) ** share - 1) if values.log else share * (high - low)
        if step:
            move = math.copysign(max(1, round(abs(move) / step)) * step, share)
        return _setting(values, min(max(setting + move, low), high))

    def params(self, settings: Overrides) -> dict[str, Any]:
        """Optuna refuses a value outside its range, as a default may be."""
        return {
            key: (_quantile if key in self._shaped else _param)(values, settings[key])
            for key, values in self.ranges.items()
            if key in settings and values.holds(settings[key])
        }

    def trial(self, settings: Overrides, **fields: Any) -> optuna.trial.FrozenTrial:
        params = self.params(settings)
        distributions = {key: self.distributions[key] for key in params}
        return optuna.trial.create_trial(params=params, distributions=distributions, **fields)

    def grid(self) -> dict[str, list[Any]]:
        return {key: _every_param(values) for key, values in self.ranges.items()}


def directions(goals: Sequence[Goal]) -> list[Any]:
    return ["maximize" if goal.higher_is_better else "minimize" for goal in goals]


@contextmanager
def quiet() -> Iterator[None]:
    """Optuna announces each study and trial, and each use of a feature that it calls experimental."""
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with catch_warnings():
            simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(before)


def _distribution(values: Range) -> BaseDistribution:
    if values.choices is not None:
        return CategoricalDistribution(_every_param(values))
    assert values.low is not None and values.high is not None
    if values.int:
        return IntDistribution(round(values.low), round(values.high), values.log, round(values.step or 1))
    return FloatDistribution(values.low, values.high, values.log, values.step)


def _every_param(values: Range) -> list[Any]:
    if values.choices is not None:
        return [_param(values, choice) for choice in values.choices]
    assert values.low is not None
    return [_setting(values, values.low + index * (values.step or 1)) for index in range(int(values.size))]


def _param(values: Range, setting: Any) -> Any:
    """Optuna stores only numbers and words, so choices among lists or mappings become JSON text."""
    nested = any(isinstance(choice, list | dict) for choice in values.choices or ())
    return json.dumps(setting, sort_keys=True) if nested else setting


def _setting(values: Range, param: Any) -> Any:
    if values.choices is not None:
        return next(choice for choice in values.choices if _param(values, choice) == param)
    assert values.low is not None and values.high is not None
    if values.int or values.round:
        return values.nearest(param) if values.round else round(param)
    # Four digits of the range are plenty, and keep the winner's spec readable.
    narrowness = max(abs(values.low), abs(values.high)) / (values.high - values.low)
    digits = 14 if values.step else 4 + max(0, math.floor(math.log10(narrowness)))
    rounded = round(float(f"{param:.{digits}g}"), 14) if values.step else float(f"{param:.{digits}g}")
    return min(max(rounded, values.low), values.high)


def _law(values: Range) -> Any:
    """SciPy's distribution of a shaped range's values, or with `log` of their logarithms."""
    from scipy import stats

    assert values.low is not None and values.high is not None
    low, high = map(math.log if values.log else float, (values.low, values.high))
    if values.beta:
        return stats.beta(*values.beta, low, high - low)
    assert values.normal
    mean, deviation = values.normal
    return stats.truncnorm((low - mean) / deviation, (high - mean) / deviation, mean, deviation)


def _at_quantile(values: Range, quantile: float) -> Any:
    if values.choices and values.weights:
        ends = list(accumulate(values.weights))
        return values.choices[min(bisect(ends, quantile * ends[-1]), len(ends) - 1)]
    value = float(_law(values).ppf(quantile))
    return _setting(values, math.exp(value) if values.log else value)


def _quantile(values: Range, setting: Any) -> float:
    if values.choices and values.weights:
        place = values.choices.index(setting)
        return (sum(values.weights[:place]) + values.weights[place] / 2) / sum(values.weights)
    return float(_law(values).cdf(math.log(setting) if values.log else setting))
