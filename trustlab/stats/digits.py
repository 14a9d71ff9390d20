"""Estimates as text, to as many digits as their intervals warrant."""

import math
from collections.abc import Iterable
from statistics import median

from trustlab.stats.intervals import Estimate

ABSENT = "-"


class Digits:
    """Writes the numbers of one column with the same decimals: enough for their size and their intervals.

    Args:
        estimates: Those of the column.
        decimals: A fixed number of decimals instead.

    Example:
        >>> from trustlab.plugin.figures import Estimate
        >>> score = Estimate(0.6371, 0.6251, 0.6491, n=10)
        >>> digits = Digits([score])
        >>> digits.with_margin(score), digits.with_interval(score)
        ('0.637 ±0.012', '0.637 [0.625, 0.649]')
    """

    def __init__(self, estimates: Iterable[Estimate] = (), decimals: int | None = None) -> None:
        estimates = list(estimates)
        size = _typical(max(abs(e.value), e.high - e.value) for e in estimates) or 1
        half = _typical(estimate.high - estimate.value for estimate in estimates) or size
        usual = 3 if 0.01 <= size < 1 else 3 - math.floor(math.log10(size))
        needed = min(-math.floor(math.log10(half)), usual + 3)
        self.decimals = max(usual, needed, 0) if decimals is None else decimals

    def number(self, value: float) -> str:
        """Writes one number, or `-` if it is not finite.

        Args:
            value: The number.
        """
        if not math.isfinite(value):
            return ABSENT
        if abs(value) >= 1e7 or self.decimals > 7:
            return f"{value:.4g}"
        return f"{value:z.{self.decimals}f}"

    def interval(self, estimate: Estimate) -> str:
        """Writes `[low, high]`, or `-` if there is no interval.

        Args:
            estimate: An estimate of one number.
        """
        if not math.isfinite(estimate.low):
            return ABSENT
        return f"[{self.number(estimate.low)}, {self.number(estimate.high)}]"

    def with_interval(self, estimate: Estimate) -> str:
        """Writes the value, and after it any interval.

        Args:
            estimate: An estimate of one number.
        """
        value = self.number(estimate.value)
        return f"{value} {self.interval(estimate)}" if math.isfinite(estimate.low) else value

    def margin(self, estimate: Estimate) -> str:
        """Writes half of a symmetric interval, such as `±0.012`, or nothing if there is none.

        Args:
            estimate: An estimate of one number.
        """
        return f"±{self.number(estimate.high - estimate.value)}" if math.isfinite(estimate.high) else ""

    def with_margin(self, estimate: Estimate) -> str:
        """Writes the value, and after it any margin.

        Args:
            estimate: An estimate of one number.
        """
        return f"{self.number(estimate.value)} {self.margin(estimate)}".strip()


def _typical(values: Iterable[float]) -> float:
    return median([abs(value) for value in values if math.isfinite(value) and value] or [0])
