"""A spec's ranges and a study's points in Optuna's terms."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from warnings import catch_warnings, simplefilter

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from trustlab.spec.search import Range, Search
from trustlab.sweep.study.points import Goal, Overrides


class Space:
    def __init__(self, search: Search) -> None:
        self.ranges = search.ranges
        self.distributions = {key: _distribution(values) for key, values in self.ranges.items()}

    def settings(self, params: dict[str, Any]) -> Overrides:
        return {key: _setting(values, params[key]) for key, values in self.ranges.items()}

    def params(self, settings: Overrides) -> dict[str, Any]:
        return {key: _param(values, settings[key]) for key, values in self.ranges.items()}

    def trial(self, settings: Overrides, **fields: Any) -> optuna.trial.FrozenTrial:
        params = self.params(settings)
        return optuna.trial.create_trial(params=params, distributions=self.distributions, **fields)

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
    if values.int:
        return round(param)
    # Four digits of the range are plenty, and keep the winner's spec readable.
    narrowness = max(abs(values.low), abs(values.high)) / (values.high - values.low)
    digits = 14 if values.step else 4 + max(0, math.floor(math.log10(narrowness)))
    rounded = round(float(f"{param:.{digits}g}"), 14) if values.step else float(f"{param:.{digits}g}")
    return min(max(rounded, values.low), values.high)
