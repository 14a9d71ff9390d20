"""A metric's values from one source, as one curve over a run's attempts."""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence

import numpy as np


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
        """Takes what seemed a repetition as new."""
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
