"""Estimates as text, to as many digits as their intervals warrant."""

import math
from collections.abc import Iterable
from statistics import median

from trustlab.stats.intervals import Estimate

ABSENT = "-"


class Digits:
    """Writes the numbers of one column with the same decimals: enough for their size and their intervals."""

    def __init__(self, estimates: Iterable[Estimate] = (), decimals: int | None = None) -> None:
        estimates = list(estimates)
        size = _typical(max(abs(e.value), e.high - e.value) for e in estimates) or 1
        half = _typical(estimate.high - estimate.value for estimate in estimates) or size
        usual = 3 if 0.01 <= size < 1 else 3 - math.floor(math.log10(size))
        needed = min(-math.floor(math.log10(half)), usual + 3)
        self.decimals = max(usual, needed, 0) if decimals is None else decimals

    def number(self, value: float) -> str:
        if not math.isfinite(value):
            return ABSENT
        if abs(value) >= 1e7 or self.decimals > 7:
            return f"{value:.4g}"
        return f"{value:z.{self.decimals}f}"

    def interval(self, estimate: Estimate) -> str:
        if not math.isfinite(estimate.low):
            return ABSENT
        return f"[{self.number(estimate.low)}, {self.number(estimate.high)}]"

    def with_interval(self, estimate: Estimate) -> str:
        value = self.number(estimate.value)
        return f"{value} {self.interval(estimate)}" if math.isfinite(estimate.low) else value

    def margin(self, estimate: Estimate) -> str:
        """Half of a symmetric interval, such as `±0.012`. Empty if there is none."""
        return f"±{self.number(estimate.high - estimate.value)}" if math.isfinite(estimate.high) else ""

    def with_margin(self, estimate: Estimate) -> str:
        return f"{self.number(estimate.value)} {self.margin(estimate)}".strip()


def _typical(values: Iterable[float]) -> float:
    return median([abs(value) for value in values if math.isfinite(value) and value] or [0])
