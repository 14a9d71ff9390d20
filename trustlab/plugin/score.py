"""Which of a curve's values make a run's score."""

import math
import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from trustlab.errors import InputError
from trustlab.plugin.defaults import Formerly
from trustlab.plugin.settings import Count, Evaluation, Number, Settings
from trustlab.wording import suggestion

FROM = "::"
"""Joins a source to a metric's short name, as in `eval.csv::return`."""
FEW_VALUES, STRETCH, SHORTEST_STRETCH = 100, 0.1, 10
"""Past `FEW_VALUES`, a reported metric is scored on the last `STRETCH` of its steps."""


def short_name(name: str) -> str:
    return name.rpartition(FROM)[2]


def matches(wanted: str, names: Collection[str]) -> list[str]:
    """Those of a run's metrics that `wanted` may mean. If there are several, it is ambiguous."""
    if wanted in names:
        return [wanted]
    source, _, short = wanted.rpartition(FROM)
    found = [name for name in names if fnmatchcase(name.rpartition(FROM)[0], source or "*")]
    return (
        [name for name in found if short_name(name) == short]
        or [name for name in names if _words(name) == _words(wanted)]
        or [name for name in found if _words(short_name(name)) == _words(short)]
    )


def ambiguity(wanted: str, found: Collection[str]) -> str:
    listed = " or ".join(f'"{name}"' for name in sorted(found)[:10]) + " and more" * (len(found) > 10)
    return f'"{wanted}" could mean {listed}. Name one as "metric": that trains nothing again'


def _words(name: str) -> list[str]:
    """W&B's `eval.reward` is others' `eval/reward`, and `printed mean::return` was printed `mean return`."""
    return re.split(rf"{FROM}|[./ ]", name.removeprefix("printed "))


class Score(Settings):
    """Which of a curve's values make a run's score. Exactly one of its keys is given.

    Example:
        >>> Score(last=2).values({"return": [(100, 1.0), (200, 5.0), (300, 3.0)]}, "return")
        [5.0, 3.0]
    """

    last: Count | None = None
    """The mean of that many last values."""
    share: Annotated[Number, Field(gt=0, le=1)] | None = None
    """The mean of that last share of the values, such as 0.2."""
    max: str | None = None
    """Each metric as it stood when this one was highest."""
    min: str | None = None
    """Each metric as it stood when this one was lowest."""

    @model_validator(mode="before")
    @classmethod
    def _from_word(cls, given: Any) -> Any:
        if isinstance(given, str) and given != "last":
            raise ValueError("write last, best, {last: 10} or {share: 0.2}")
        return {"last": 1} if given == "last" else given

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError("give one of last, share, max and min")
        return self

    def values(self, curves: Mapping[str, ArrayLike], name: str) -> list[float]:
        """Gives the values to average. Raises InputError if `max` or `min` names no one curve.

        Args:
            curves: A run's curves by name, each `[points, 2]` of steps and values.
            name: The curve to take the values from.
        """
        steps, values = np.reshape(curves.get(name, ()), (-1, 2)).T
        if not (judge := self.max or self.min) or not len(values):
            return values[-(self.last or math.ceil(round((self.share or 1) * len(values), 9))) :].tolist()
        if not (found := matches(judge, curves)):
            raise InputError(f'eval.score goes by "{judge}", which the run lacks{suggestion(judge, curves)}')
        if len(found) > 1:
            raise InputError(f"eval.score: {ambiguity(judge, found)}")
        [judge] = found
        at, judged = np.reshape(curves[judge], (-1, 2)).T
        best = np.argmax(np.nan_to_num(judged if self.max else -judged, nan=-np.inf))
        return [float(values[best if name == judge else max(np.sum(steps <= at[best]) - 1, 0)])]


class ScoredEvaluation(Evaluation):
    """The `eval` section of a task whose runs are scored by their curves.

    Example:
        >>> ScoredEvaluation(score="last").score.last
        1
    """

    score: Score | None = None
    """`last`, `best`, `{last: N}` or `{share: S}`, to score a run by those values of its curve."""
    final_stretch: Annotated[bool, Formerly(False)] = True
    """Without `score`, a script or function that reports over 100 values of a metric is scored by the mean of
    the last tenth. With `false` it is scored by the last."""
