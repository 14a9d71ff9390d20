"""Which of a curve's values make a run's score."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from trustlab.errors import InputError
from trustlab.plugin.settings import Count, Evaluation, Number, Settings
from trustlab.wording import suggestion


class Score(Settings):
    """One of these keys."""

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
        """Those to average of the curve `name`. Each of `curves` is `[points, 2]` of steps and values."""
        steps, values = np.reshape(curves.get(name, ()), (-1, 2)).T
        if not (judge := self.max or self.min) or not len(values):
            return values[-(self.last or math.ceil(round((self.share or 1) * len(values), 9))) :].tolist()
        if judge not in curves:
            raise InputError(f'eval.score goes by "{judge}", which the run lacks{suggestion(judge, curves)}')
        at, judged = np.reshape(curves[judge], (-1, 2)).T
        best = np.argmax(np.nan_to_num(judged if self.max else -judged, nan=-np.inf))
        return [float(values[best if name == judge else max(np.sum(steps <= at[best]) - 1, 0)])]


class ScoredEvaluation(Evaluation):
    """The `eval` section of a task whose runs are scored by their curves."""

    score: Score | None = None
    """`last`, `best`, `{last: N}` or `{share: S}`. By default the last ten evaluations of a run, or the last
    value that a script or a function gave."""
