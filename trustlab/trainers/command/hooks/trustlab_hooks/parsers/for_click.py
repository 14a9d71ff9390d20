"""The adapter to click, and to typer's copy of it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .reading import Option, Parser, Reading, holds_settings, parsing, plain, spellings
from .values import UNKNOWN


class Click(Parser):
    def __init__(self, command: Any, context: Any) -> None:
        self._command, self._context, self.first = command, context, hasattr(command, "resolve_command")
        self._options = [each for each in command.params if each.param_type_name == "option"]

    def names(self) -> Iterable[str]:
        return [max(each.opts, key=len) for each in self._options]

    def option(self, name: str, value: Any) -> Option | None:
        key, meant = plain(name), value
        found = [each for each in self._options if each.name == key]
        found = found or [each for each in self._options if key in map(plain, each.opts)]
        if not found and isinstance(value, bool):
            meant = not value
            found = [
                each
                for each in self._options
                if key in map(plain, each.secondary_opts) or f"no_{key}" in map(plain, each.opts)
            ]
        if not found:
            return None
        first, ways = found[0], []
        for each in found:
            flag = max(each.opts, key=len)
            if each.is_flag:
                ways += [[flag], *([other] for other in each.secondary_opts), []]
            elif each.count:
                ways += [[flag] * min(value, 100)] if isinstance(value, int) else []
            else:
                ways += spellings(flag, meant, each.default, each.nargs != 1, each.multiple)

        def trial(words: list[str]) -> Any:
            context = type(self._context)(self._command, self._context.parent, obj=self._context.obj)
            context.default_map = self._context.default_map
            options, _, _ = self._command.make_parser(context).parse_args(list(words))
            return _set(first.handle_parse_result(context, options, [])[0])

        return Option(meant, ways, lambda parsed: _set(parsed.get(first.name, UNKNOWN)), trial, first.default)


def _set(value: Any) -> Any:
    """Until its parse ends, click has a sentinel for what is None."""
    return None if getattr(value, "name", None) == "UNSET" and type(value).__name__ == "Sentinel" else value


def hook_click(module: Any) -> None:
    inner = module.Command.parse_args

    def parse(command: Any, context: Any, args: list[str]) -> Any:
        if not holds_settings(args):
            return inner(command, context, args)
        with parsing():
            asked = Click(command, context)
            asked.withholds = context.allow_extra_args and context.ignore_unknown_options and not asked.first
            reading = Reading(asked, args)
            leftovers = inner(command, context, reading.args)
            reading.confirm(context.params, leftovers)
        leftovers += reading.withheld
        return leftovers

    module.Command.parse_args = parse
