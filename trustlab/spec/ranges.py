"""The values that a study may give one setting."""

import math
from contextlib import suppress
from typing import Any, Self

from pydantic import JsonValue, model_serializer, model_validator

from trustlab.plugin import Number, Positive, Settings

RANGE_FORMS = "a list of choices, or bounds such as {low: 1e-5, high: 1e-3, log: true}"
DEVIATIONS = 4
"""Where a normal distribution is cut off, unless bounds are given."""
_OPTIONAL = ("normal", "beta", "weights", "round", "when")


def satisfies(value: Any, wanted: Any) -> bool:
    """Whether a setting's `value` is what a condition asks for."""
    return bool(value == wanted or (isinstance(wanted, list) and value in wanted))


class Range(Settings):
    """The values that a study may give one setting: bounds, or a list of choices."""

    low: Number | None = None
    """The least value."""
    high: Number | None = None
    """The greatest value."""
    log: bool = False
    """Sample evenly in the logarithm."""
    int: bool = False
    """Whole numbers only."""
    step: Positive | None = None
    """Only `low`, `low + step` and so on."""
    choices: tuple[JsonValue, ...] | None = None
    """The values to choose from, of any kind. A bare list means this."""
    weights: tuple[Positive, ...] | None = None
    """How likely each choice is."""
    normal: tuple[Number, Positive] | None = None
    """Sample with this mean and deviation, of the logarithm if `log`. Bounds default to four deviations."""
    beta: tuple[Positive, Positive] | None = None
    """Sample from a beta distribution with these parameters. Bounds default to 0 and 1."""
    round: Positive | None = None
    """Round each value to the nearest multiple of this within the bounds."""
    when: dict[str, JsonValue] | None = None
    """It applies only where these keys have these values, or one of a list. `arm` is the arm's name."""

    @model_validator(mode="before")
    @classmethod
    def _list_means_choices(cls, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return {"choices": given}
        if not isinstance(given, dict | cls):
            raise ValueError(f"expected {RANGE_FORMS}")
        if isinstance(given, dict) and given.get("beta"):
            return {"low": 0, "high": 1} | given
        if isinstance(given, dict) and given.get("normal"):
            with suppress(TypeError, ValueError, OverflowError):  # Its own field says what is wrong.
                mean, deviation = map(float, given["normal"])
                ends = [mean + side * DEVIATIONS * deviation for side in (-1, 1)]
                return (
                    dict(zip(("low", "high"), map(math.exp, ends) if given.get("log") else ends, strict=True))
                    | given
                )
        return given

    @model_serializer(mode="wrap")
    def _without_unused(self, dump: Any) -> dict[str, Any]:
        """Stored studies hold digests of their ranges, which later keys must not change."""
        return {key: value for key, value in dump(self).items() if value is not None or key not in _OPTIONAL}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.choices is not None:
            if (
                self.low is not None
                or self.high is not None
                or self.log
                or self.int
                or self.step
                or self.round
            ):
                raise ValueError("give choices or bounds, not both")
            if not self.choices:
                raise ValueError("give at least one choice")
            if any(choice in self.choices[:place] for place, choice in enumerate(self.choices)):
                raise ValueError("a choice is listed twice")
            if self.weights and len(self.weights) != len(self.choices):
                raise ValueError("give one weight for each choice")
            return self
        if self.low is None or self.high is None:
            raise ValueError(f"expected {RANGE_FORMS}")
        if self.low >= self.high:
            raise ValueError(f"low ({self.low:g}) must be less than high ({self.high:g})")
        if math.isinf(self.high - self.low):
            raise ValueError("this range is too wide to sample")
        if self.log and (self.low <= 0 or self.step):
            raise ValueError("a log range needs a low above 0, and takes no step")
        if self.int and any(number % 1 for number in (self.low, self.high, self.step or 1)):
            raise ValueError("with int: true, low, high and step must be whole numbers")
        if (
            self.weights
            or (self.normal and self.beta)
            or ((self.shaped or self.round) and (self.int or self.step))
        ):
            raise ValueError(
                "weights go with choices; normal or beta, and round, go with plain or log bounds"
            )
        if self.round and not self.low <= self.nearest(self.low) <= self.high:
            raise ValueError(f"no multiple of {self.round:g} lies between {self.low:g} and {self.high:g}")
        steps = (self.high - self.low) / self.step if self.step else 1
        if not math.isfinite(steps) or not math.isclose(steps, round(steps)):
            raise ValueError(f"steps of {self.step:g} from {self.low:g} never land on {self.high:g}")
        return self

    @property
    def shaped(self) -> bool:
        """Whether some values are likelier than others."""
        return bool(self.normal or self.beta or self.weights)

    def holds(self, value: Any) -> bool:
        if self.choices is not None:
            return value in self.choices
        assert self.low is not None and self.high is not None
        if isinstance(value, bool) or not isinstance(value, int | float):
            return False
        steps = (value - self.low) / (self.step or 1) if self.int or self.step else 0
        return self.low <= value <= self.high and abs(steps - round(steps)) < 1e-9

    def nearest(self, value: float) -> float:
        """The nearest multiple of `round` within the bounds: a whole number if `round` is one."""
        assert self.round and self.low is not None and self.high is not None
        least, most = math.ceil(self.low / self.round - 1e-9), math.floor(self.high / self.round + 1e-9)
        multiple = max(min(round(value / self.round), most), least) * self.round
        return round(multiple, 12) if self.round % 1 else round(multiple)

    @property
    def size(self) -> float:
        """How many values there are, which may be infinite."""
        if self.choices is not None:
            return len(self.choices)
        assert self.low is not None and self.high is not None
        return round((self.high - self.low) / (self.step or 1)) + 1 if self.int or self.step else math.inf

    def extremes(self) -> list[Any]:
        """A few values. A setting that accepts them should accept the whole range.

        They are every choice; or both bounds and a value between them, which a whole-number setting refuses.
        """
        if self.choices is not None:
            return list(self.choices)
        assert self.low is not None and self.high is not None
        if self.round:
            return [self.nearest(self.low), self.nearest(self.high)]
        if self.int:
            return [round(self.low), round(self.high)]
        return [self.low, self.high, self.low + (self.step or (self.high - self.low) / math.pi)]
