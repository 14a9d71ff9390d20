"""The adapter to Python Fire."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from .line import State
from .reading import Option, Parser, Reading, holds_settings, parsing, plain
from .values import UNKNOWN, coerce


def _literal(value: Any, default: Any, read: Callable[[str], Any]) -> str:
    """The value as a Python literal. Text stays text, unless the default is something else."""
    if isinstance(value, str) and (
        read(value) == value or not isinstance(default, (str, type(None), type(UNKNOWN)))
    ):
        return value
    return repr(coerce(value, default))


class Fire(Parser):
    withholds = True

    def __init__(self, core: Any, function: Any) -> None:
        self._spec = spec = core.inspectutils.GetFullArgSpec(function)
        self._read, self._names = core.parser.DefaultParseValue, [*spec.args, *spec.kwonlyargs]
        self._defaults = {**dict(zip(spec.args[::-1], spec.defaults[::-1])), **spec.kwonlydefaults}  # noqa: B905

    def names(self) -> Iterable[str]:
        return self._names

    def option(self, name: str, value: Any) -> Option | None:
        key, spec = plain(name), self._spec
        if key not in self._names and (not spec.varkw or key.partition(".")[0] in self._names):
            return None
        own = self._defaults.get(key, UNKNOWN)
        default = {int: 0, float: 0.0}.get(spec.annotations.get(key), own)
        default = UNKNOWN if type(default) is object else default
        return Option(
            value,
            [[f"--{key}={_literal(value, default, self._read)}"]],
            lambda parsed: (
                parsed[0][spec.args.index(key)] if key in spec.args else parsed[1].get(key, UNKNOWN)
            ),
            default=own,
        )


def hook_fire(core: Any) -> None:
    make = core._MakeParseFn

    def make_parse(function: Any, *more: Any) -> Any:
        inner = make(function, *more)

        def parse(args: list[str]) -> Any:
            if not holds_settings(args):
                return inner(args)
            with parsing():
                reading = Reading(Fire(core, function), args)
                parsed, consumed, leftovers, capacity = inner(reading.args)
                reading.confirm(parsed, leftovers)
            if State.probe and not isinstance(function, type):  # Fire would call it, and only then complain.
                State.probe.end()
            return parsed, consumed, leftovers + reading.withheld, capacity

        return parse

    core._MakeParseFn = make_parse
