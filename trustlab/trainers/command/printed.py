"""Metrics in the lines that a program prints."""

import json
import re
from contextlib import suppress

from trustlab.trainers.history import numbers

_NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|nan|inf(?:inity)?)"
_PAIR = re.compile(
    r"(?<![\w./-])([^\W\d][\w./-]{0,200}) ?= ?"
    rf"(?:(?:[\w.]{{1,20}}\()?\[({_NUMBER})\]"  # [1.5] and array([1.5])
    rf"|[\w.]{{1,20}}\(({_NUMBER})(?:\)|, \w+=)"  # tensor(1.5) and np.float64(1.5)
    rf"|({_NUMBER})(?![\w/%:-]|[.,]\d))",
    re.IGNORECASE,
)
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def parse(line: str, pattern: str | None) -> dict[str, float]:
    """From a line of JSON, `name=value` pairs, or the named groups of `pattern`."""
    line = _ESCAPES.sub("", line).strip()
    if pattern:
        groups = (item for found in re.finditer(pattern, line) for item in found.groupdict().items())
        return {
            name: float(text) for name, text in groups if re.fullmatch(_NUMBER, (text or "").strip(), re.I)
        }
    if line.startswith("{"):
        with suppress(ValueError, RecursionError):
            return {name: value for name, value in numbers(json.loads(line)) if value is not None}
    return {name: float("".join(texts)) for name, *texts in _PAIR.findall(line)} if "=" in line else {}
