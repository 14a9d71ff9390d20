"""The `parameters` of a Weights & Biases sweep file, as ranges."""

import math
import random
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from trustlab.spec.document import Document
from trustlab.spec.ranges import Range
from trustlab.spec.validation import validate
from trustlab.wording import shown, suggestion

MOST_VALUES = 10_000

_BOUNDS, _MOMENTS = ("min", "max"), ("mu", "sigma")
TAKES = {
    "constant": ("value",),
    "categorical": ("values",),
    "categorical_w_probabilities": ("values", "probabilities"),
    "int_uniform": _BOUNDS,
    "inv_log_uniform": _BOUNDS,
    "inv_log_uniform_values": _BOUNDS,
    **{
        f"{prefix}{name}": (*keys, *step)
        for name, keys in (
            *((each, _BOUNDS) for each in ("uniform", "log_uniform", "log_uniform_values")),
            *((each, _MOMENTS) for each in ("normal", "log_normal")),
            ("beta", ("a", "b")),
        )
        for prefix, step in (("", ()), ("q_", ("q",)))
    },
}
"""The keys of each distribution."""
_DEFAULTS = {"mu": 0, "sigma": 1, "q": 1, "a": 1, "b": 1}


@dataclass(frozen=True)
class Parameter:
    path: tuple[str, ...]
    """Its name, after those of the parameters that it is nested in."""
    range: dict[str, Any]
    """As a study's `search` writes it."""
    place: str
    spacing: tuple[float, float, float] | None = None
    """The `min`, `max` and `q` of a `q_uniform`."""

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def choices(self) -> list[Any] | None:
        return self.range.get("choices")

    @property
    def swept(self) -> bool:
        return self.choices is None or len(self.choices) > 1

    def middle(self) -> Any:
        bounds = Range.model_validate(self.range)
        if bounds.choices:
            return bounds.choices[(len(bounds.choices) - 1) // 2]
        assert bounds.low is not None and bounds.high is not None
        value = (
            math.sqrt(bounds.low) * math.sqrt(bounds.high) if bounds.log else (bounds.low + bounds.high) / 2
        )
        return (
            bounds.nearest(value) if bounds.round else round(value) if bounds.int else float(f"{value:.6g}")
        )

    def values(self) -> Sequence[Any] | None:
        """Those that a grid has. For `q_uniform`, W&B counts from `min` and stops before `max`."""
        if self.spacing and not self.choices:
            low, high, step = self.spacing
            count = min(math.ceil((high - low) / step), MOST_VALUES)
            return [round(low + index * step, 12) for index in range(count)]
        if self.range.get("int"):
            low, high = int(self.range["low"]), int(self.range["high"])
            return range(low, min(high, low + MOST_VALUES) + 1)
        return self.choices

    def draw(self, chance: random.Random) -> Any:
        bounds = Range.model_validate(self.range)
        if bounds.choices:
            return chance.choices(bounds.choices, bounds.weights)[0]
        assert bounds.low is not None and bounds.high is not None
        if bounds.int:
            return chance.randint(int(bounds.low), int(bounds.high))
        low, high = (math.log(end) if bounds.log else end for end in (bounds.low, bounds.high))
        if bounds.normal:
            value = min(max(chance.gauss(*bounds.normal), low), high)
        else:
            value = low + (high - low) * (
                chance.betavariate(*bounds.beta) if bounds.beta else chance.random()
            )
        value = math.exp(value) if bounds.log else value
        return bounds.nearest(value) if bounds.round else float(f"{value:.12g}")


def read_parameters(section: Document) -> list[Parameter]:
    return list(_leaves(section, ()))


def refuse_others(section: Document, known: Collection[str], prefix: str) -> None:
    for key in section.value:
        if key not in known:
            problem = f'"{prefix}{key}" can\'t be honoured here: remove it'
            raise section.refuse(
                (key,), problem + suggestion(key, known, prefix).replace("choose from", "there are")
            )


def _leaves(section: Document, above: tuple[str, ...]) -> Iterator[Parameter]:
    if not isinstance(section.value, dict):
        raise section.refuse((), f'"parameters" should hold names, not {shown(section.value)}')
    for name, keys in section.value.items():
        path, given = (*above, name), section[name]
        if not isinstance(keys, dict):
            raise given.refuse(
                (), f'write "{name}" as {{value: X}}, {{values: [X, Y]}} or {{min: X, max: Y}}'
            )
        if "parameters" in keys:
            refuse_others(given, ("parameters",), f"{name}.")
            yield from _leaves(given["parameters"], path)
        else:
            written = _range(given, ".".join(path))
            validate(Range, Document(written, {(): given.place(())}), f"parameters.{'.'.join(path)}")
            spaced = keys.get("distribution") == "q_uniform"
            spacing = (keys["min"], keys["max"], keys.get("q", 1)) if spaced else None
            yield Parameter(path, written, given.place(()), spacing)


def _range(given: Document, name: str) -> dict[str, Any]:
    keys = _DEFAULTS | given.value
    kind = keys.get("distribution") or _implied(given.value)
    kind = "categorical_w_probabilities" if kind == "categorical" and "probabilities" in keys else kind
    if not isinstance(kind, str) or kind not in TAKES:
        raise given.refuse(
            ("distribution",), f"unknown distribution {shown(kind)}{suggestion(str(kind), TAKES)}"
        )
    refuse_others(given, ("distribution", *TAKES[kind]), f"{name}.")
    for key in TAKES[kind]:
        if key not in keys:
            raise given.refuse((), f'"{name}" needs "{key}" for the distribution {kind}')
        listed = key in ("values", "probabilities")
        if key != "value" and not isinstance(keys[key], list if listed else int | float):
            raise given.refuse((key,), f'"{name}.{key}" should be a {"list" if listed else "number"}')
    if "value" in keys or "values" in keys:
        weights = {"weights": keys["probabilities"]} if "probabilities" in keys else {}
        return {"choices": keys["values"] if "values" in keys else [keys["value"]], **weights}
    log = {"log": True} if "log" in kind else {}
    rest = log | (
        {"round": keys["q"]} if kind.startswith("q_") else {"int": True} if kind == "int_uniform" else {}
    )
    if "min" not in keys:
        return (
            {"beta": [keys["a"], keys["b"]]} if "beta" in kind else {"normal": [keys["mu"], keys["sigma"]]}
        ) | rest
    low, high = keys["min"], keys["max"]
    if log and not kind.endswith("_values"):  # These bounds are exponents.
        if max(abs(low), abs(high)) > 700:
            raise given.refuse((), f"{kind} takes exponents as its bounds; did you mean {kind}_values?")
        low, high = (
            (math.exp(-high), math.exp(-low)) if kind.startswith("inv") else (math.exp(low), math.exp(high))
        )
    return {"choices": [low]} if low == high else {"low": low, "high": high} | rest


def _implied(keys: dict[str, Any]) -> str:
    if "value" in keys or "values" in keys:
        return "constant" if "value" in keys else "categorical"
    return "int_uniform" if all(isinstance(keys.get(end), int) for end in _BOUNDS) else "uniform"
