"""The adapter to absl's flags, and to those of ml_collections."""

from __future__ import annotations

import sys

from .reading import Option, Parser, Reading, holds_settings, parsing, plain, spellings
from .values import UNKNOWN, coerce, python_text, value_at

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any


def absl_option(flag: Any, value: Any) -> Option:
    if flag.boolean and isinstance(value, bool):
        return Option(
            value, [[f"--{'' if value else 'no'}{flag.name}"]], lambda _: flag.value, None, flag.default
        )
    repeats = any(kind.__name__ == "MultiFlag" for kind in type(flag).__mro__)

    def trial(words: list[str]) -> Any:
        given = [word.partition("=")[2] for word in words]
        return flag._parse(given if repeats else given[0]) if given else flag.default

    ways = spellings(f"--{flag.name}", value, flag.default, False, repeats)
    return Option(value, ways, lambda _: flag.value, trial, flag.default)


class Absl(Parser):
    def __init__(self, flags: Any) -> None:
        self._flags = {plain(name): flags[name] for name in flags}

    def names(self) -> Iterable[str]:
        return self._flags

    def option(self, name: str, value: Any) -> Option | None:
        first, *path = name.split(".")
        config = self._flags.get(plain(first))
        if not any(kind.__name__ == "_ConfigFlag" for kind in type(config).__mro__):
            return absl_option(self._flags[plain(name)], value) if plain(name) in self._flags else None
        # ml_collections defines a field's flag only while it parses, so it can't be tried.
        assert config is not None
        if not path or (path == ["name"] and ".py" in str(value)):
            return Option(value, [[f"--{config.name}={value}"]], lambda _: UNKNOWN)
        word = python_text(coerce(value, [0] if isinstance(value, list) else 0))
        return Option(
            value, [[f"--{config.name}.{'.'.join(path)}={word}"]], lambda _: value_at(config.value, path)
        )


def hook_absl(module: Any) -> None:
    inner = module.FlagValues.__call__

    def parse(flags: Any, argv: Any, *more: Any, **keywords: Any) -> Any:
        if not holds_settings(argv[1:]):
            return inner(flags, argv, *more, **keywords)
        with parsing():
            reading = Reading(Absl(flags), argv[1:])
            leftovers = inner(flags, [argv[0], *reading.args], *more, **keywords)
            reading.confirm(flags, leftovers)
        return leftovers

    module.FlagValues.__call__ = parse


def hook_ml_collections(module: Any) -> None:
    """Where a config has a default, its flag looks at `sys.argv` as soon as it is defined."""
    inner = module._ConfigFlag._set_default

    def set_default(flag: Any, default: Any) -> None:
        if not holds_settings(sys.argv[1:]):
            return inner(flag, default)
        with parsing():
            Reading(Absl({flag.name: flag}), sys.argv[1:])
            return inner(flag, default)

    module._ConfigFlag._set_default = set_default
