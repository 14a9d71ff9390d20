"""The ways to write a value, and whether a parser's result is that value."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

UNKNOWN: Any = object()
"""A default or a result that a parser doesn't show."""
TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0", ""), False),
}


def is_whole(value: Any) -> bool:
    return isinstance(value, float) and value.is_integer() and abs(value) < 1e15


def coerce(value: Any, default: Any = UNKNOWN) -> Any:
    """YAML reads 5e2 as a float. It is a whole number if the `default` is, or without one from 100 up."""
    if isinstance(value, list):
        first = default[0] if isinstance(default, (list, tuple)) and default else UNKNOWN
        return [coerce(each, first) for each in value]
    if isinstance(value, dict):
        return {key: coerce(each, value_at(default, [key])) for key, each in value.items()}
    whole = is_whole(value) and (type(default) is int or (abs(value) >= 100 and type(default) is not float))
    return int(value) if whole else value


def text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(coerce(value))


def python_text(value: Any) -> str:
    return value if isinstance(value, str) else repr(coerce(value))


def hydra_text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(hydra_text, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{hydra_text(each)}" for key, each in value.items()) + "}"
    if not isinstance(value, str):
        return json.dumps(value)
    if re.fullmatch(r"(?!(true|false|null|inf|nan)$)[a-z_/][\w./-]*", value, re.I | re.A):
        return value
    return "'" + re.sub(r"(\\*)('|\Z)", lambda found: 2 * found[1] + "\\'" * bool(found[2]), value) + "'"


def texts(value: Any, default: Any) -> list[str]:
    """The single words that may stand for `value`, the likeliest first."""
    if value is None:
        return ["None", "null", "none", ""]
    if isinstance(value, bool):
        words = [str(value), str(value).lower(), str(int(value)), "yes" if value else "no"]
        return words + (["on"] if value else ["off", ""])  # Only the empty word is false to `type=bool`.
    if isinstance(value, list):
        items = [text(each) for each in value]
        return [text(value), python_text(value), ",".join(items), " ".join(items)]
    if isinstance(value, dict):
        return [text(value), python_text(value)]
    if is_whole(value):
        return list(dict.fromkeys([json.dumps(coerce(value, default)), str(int(value)), str(value)]))
    return [text(value)]


def same(meant: Any, got: Any, default: Any = UNKNOWN, exactly: bool = False) -> bool:
    """Unless `exactly`, what a parser's own type makes of a text, such as a path, is its business."""
    got = got.tolist() if hasattr(got, "tolist") else got
    if got is UNKNOWN:
        return not exactly
    if meant is None or got is None:
        return got is meant or (isinstance(meant, str) and meant.lower() in ("none", "null", ""))
    if isinstance(meant, (bool, list, dict)) and isinstance(got, str):
        return not exactly and got == _as_text(meant, default)
    if isinstance(meant, bool):
        return isinstance(got, (int, float)) and got == meant
    if isinstance(meant, list):
        if isinstance(got, (set, frozenset)):
            return all(any(same(each, other, exactly=exactly) for other in got) for each in meant)
        if isinstance(got, (list, tuple)):
            return len(got) == len(meant) and all(same(*pair, exactly=exactly) for pair in zip(meant, got))  # noqa: B905
        return not exactly and not isinstance(got, (int, float))
    if isinstance(meant, dict):
        return not isinstance(got, (int, float, list, tuple)) and all(
            same(each, value_at(got, [key]), exactly=exactly) for key, each in meant.items()
        )
    if isinstance(meant, str):
        if isinstance(got, bool):
            return got is TRUTHS.get(meant.lower())
        return not exactly or str(got) == meant
    if isinstance(got, (list, tuple)):
        return len(got) == 1 and same(meant, got[0])
    try:
        return bool(float(got) == meant or abs(float(got) - meant) <= 1e-7 * abs(meant) * (meant % 1 != 0))
    except (TypeError, ValueError):
        return not exactly and not isinstance(got, str)


def _as_text(value: Any, default: Any) -> str | None:
    """For an option that stays text, which the program converts later: written as its `default` is."""
    if isinstance(value, bool):
        pairs = (("False", "True"), ("false", "true"), ("no", "yes"), ("off", "on"), ("0", "1"))
        return next((pair[value] for pair in pairs if isinstance(default, str) and default in pair), None)
    if not isinstance(default, (str, type(None))):
        return None
    if isinstance(value, list) and default and default[0] not in "[(":
        return (" " if " " in default and "," not in default else ",").join(map(text, value))
    return text(value)


def value_at(value: Any, path: list[str]) -> Any:
    """What lies at that `path` of keys, attributes or places."""
    for part in path:
        if isinstance(value, (list, tuple)) and part.isdigit() and int(part) < len(value):
            value = value[int(part)]
        elif isinstance(value, Mapping):
            value = value.get(part, value.get(part.replace("-", "_"), UNKNOWN))
        else:
            value = getattr(value, part.replace("-", "_"), UNKNOWN)
    return value
