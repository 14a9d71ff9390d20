"""The adapter to tyro."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from .reading import Option, Parser, Reading, holds_settings, parsing, plain
from .values import UNKNOWN, coerce, python_text, value_at


class Tyro(Parser):
    """It describes its options as an argparse parser, but is not tried: it may call what it parses for."""

    def __init__(self, parser: Any, args: list[str]) -> None:
        self._actions: dict[str, tuple[str, Any]] = {}
        waiting = [parser]
        while waiting:
            for action in waiting.pop()._actions:
                self._actions.update({plain(flag): (flag, action) for flag in action.option_strings})
                if action.nargs == "A...":
                    chosen = [
                        each for name, each in action.choices.items() if plain(name) in map(plain, args)
                    ]
                    waiting += chosen or action.choices.values()

    def names(self) -> Iterable[str]:
        return self._actions

    def option(self, name: str, value: Any) -> Option | None:
        if plain(name) not in self._actions:
            return None
        flag, action = self._actions[plain(name)]
        group, dot, last = plain(name).rpartition(".")
        value = coerce(value, 0)  # It makes a float of a whole number where it wants one.
        if action.nargs == 0 and isinstance(value, bool):
            opposite = self._actions.get(f"{group}{dot}no_{last}")
            words = [flag] if value else [opposite[0]] if opposite else []
        elif isinstance(value, list) and "Append" in type(action).__name__:
            words = [f"{flag}={each}" for each in _flat(value)]
        elif isinstance(value, (list, dict)):
            words = [flag, *_flat(value)]
        else:
            words = [f"{flag}={python_text(value)}"]
        return Option(value, [words], lambda parsed: value_at(parsed, name.split(".")))


def _flat(value: Any) -> list[str]:
    if isinstance(value, (list, tuple, dict)):
        items = value.items() if isinstance(value, dict) else value
        return [word for each in items for word in _flat(each)]
    return [python_text(value)]


def hook_tyro(module: Any) -> None:
    implementation, calling = module._cli_impl, module._calling
    calls: list[Any] = []

    def parse(function: Any, **keywords: Any) -> Any:
        args = sys.argv[1:] if keywords.get("args") is None else keywords["args"]
        if keywords.get("return_parser") or not holds_settings(args):
            return implementation(function, **keywords)
        with parsing():
            with parsing(muted=True):
                described = implementation(function, **{**keywords, "args": [], "return_parser": True})
            asked = Tyro(described, args)
            asked.withholds = bool(keywords.get("return_unknown_args"))
            reading = Reading(asked, args)
            with parsing(muted=True):
                parsed = implementation(function, **{**keywords, "args": reading.args})
            leftovers = parsed[1] if asked.withholds else []
            reading.confirm(getattr(calls[-1], "keywords", UNKNOWN) if calls else UNKNOWN, leftovers)
        calls.clear()
        return (parsed[0], leftovers + reading.withheld) if asked.withholds else parsed

    def prepare(*arguments: Any, **keywords: Any) -> Any:
        """The last call to return is the outermost, whose result holds all that was parsed."""
        result = prepared(*arguments, **keywords)
        calls[:] = [result[0]]
        return result

    module._cli_impl = parse
    prepared: Any = getattr(calling, "callable_with_args", None)
    if prepared:
        calling.callable_with_args = prepare
