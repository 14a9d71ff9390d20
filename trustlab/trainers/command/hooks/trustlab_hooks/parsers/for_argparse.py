"""The adapter to argparse, and so to all that is built on it."""

from __future__ import annotations

import copy
import functools
from contextlib import suppress

from .for_absl import absl_option
from .line import Setting, State
from .reading import Option, Parser, Reading, holds_settings, parsing, plain, spellings
from .values import UNKNOWN, coerce, hydra_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any


_FOR_HYDRA = ("config_name", "config_path", "config_dir")
"""Those options of Hydra's own argparse that a spec may mean. `run` or `version` are keys of a config."""


class Argparse(Parser):
    """`parse` is the parser's own method, and `blank` makes its namespace.

    A `strict` parser fails on what it doesn't know.
    """

    def __init__(
        self, parser: Any, parse: Callable[[list[str], Any], Any], blank: Any, strict: bool, args: list[str]
    ) -> None:
        self._parser, self._parse, self._blank = parser, parse, blank
        kinds = {action.nargs for action in parser._actions if not action.option_strings}
        self._collects = strict and "A..." not in kinds and bool(kinds & {"*", "..."})
        self.first, self.withholds = self._collects or "A..." in kinds, "A..." not in kinds
        # A subcommand's default would replace what this parser reads for an option that both have.
        later = {
            action.dest
            for commands in parser._actions
            if commands.nargs == "A..." and isinstance(commands.choices, dict)
            for name in [word for word in args if word in commands.choices][:1]
            for action in commands.choices[name]._actions
        }
        self._actions = [
            action
            for action in parser._actions
            if action.option_strings
            and action.dest not in later
            and type(action).__name__ not in ("_HelpAction", "_VersionAction")
            and (parser.description != "Hydra" or action.dest in _FOR_HYDRA)
        ]

    def names(self) -> Iterable[str]:
        return [max(action.option_strings, key=len) for action in self._actions]

    def passed_on(self, setting: Setting) -> list[str] | None:
        return [f"{setting.name}={hydra_text(coerce(setting.value))}"] if self._collects else None

    def option(self, name: str, value: Any) -> Option | None:
        """Finds it by the name of a flag, or of what that sets, or of a flag that says the opposite."""
        key, meant = plain(name), value
        named = self._called(key)
        if named and hasattr(named[0], "_flag_instance"):  # absl keeps the value itself.
            return absl_option(named[0]._flag_instance, value)
        actions = [action for action in self._actions if action.dest == key]
        if not named and not actions and isinstance(value, bool):
            named, meant = self._called(f"no_{key}") or self._called(f"no{key}"), not value
        if named and named[0] not in actions:
            actions = [action for action in self._actions if action.dest == named[0].dest]
            if isinstance(value, bool) and named[0].nargs == 0 and named[0].const is False:
                meant = not meant
        if not actions:
            return None
        actions.sort(key=lambda action: action not in named)
        dest, default = actions[0].dest, min(actions, key=self._actions.index).default
        if isinstance(value, bool) and named and _is_opaque_switch(named[0]):
            return Option(value, [named[0].option_strings[-1:] if meant else []], lambda _: UNKNOWN)
        return Option(
            meant,
            self._spellings(key, actions, meant, default),
            lambda namespace: getattr(namespace, dest, UNKNOWN),
            lambda words: getattr(self.trial(words, {dest: default}), dest, UNKNOWN),
            default,
        )

    def trial(self, words: list[str], defaults: dict[str, Any]) -> Any:
        """Parses only those words, so nothing is required meanwhile."""
        parser = self._parser
        required = [each for each in (*parser._actions, *parser._mutually_exclusive_groups) if each.required]
        for each in required:
            each.required = False
        try:
            namespace = self._blank()
            for name, default in defaults.items():
                setattr(namespace, name, copy.copy(default) if isinstance(default, (list, dict)) else default)
            return self._parse(words, namespace)[0]
        finally:
            for each in required:
                each.required = True

    def _called(self, key: str) -> list[Any]:
        return [action for action in self._actions if key in map(plain, action.option_strings)]

    def _spellings(self, key: str, actions: list[Any], value: Any, default: Any) -> Iterator[list[str]]:
        switches = [
            flag
            for action in actions
            if action.nargs == 0
            for flag in sorted(action.option_strings, key=len, reverse=True)
        ]
        yield from ([flag] for flag in switches)
        for action in actions:
            flag = min(action.option_strings, key=lambda each: (plain(each) != key, -len(each)))
            kind = type(action).__name__
            if action.nargs != 0:
                several, repeats = action.nargs not in (None, "?"), kind in ("_AppendAction", "_ExtendAction")
                yield from spellings(flag, value, default, several, repeats)
                yield from [[flag]] * (action.nargs == "?" and not isinstance(value, str))
            elif kind == "_CountAction" and isinstance(value, int):
                yield [flag] * min(value, 100)
        if switches:
            yield []


def _is_opaque_switch(action: Any) -> bool:
    """One that counts, or stores something else than a boolean, is only given or not."""
    has_opposite = len([flag for flag in action.option_strings if flag.startswith("--")]) > 1
    return action.nargs == 0 and type(action.const) is not bool and bool(action.const or not has_opposite)


def hook_argparse(argparse: Any) -> None:
    owner, strict = argparse.ArgumentParser, [False]
    inner = owner._parse_known_args

    def whole(method: Any) -> Any:
        @functools.wraps(method)
        def parse(*arguments: Any, **keywords: Any) -> Any:
            strict.append(True)
            try:
                with parsing():
                    return method(*arguments, **keywords)
            finally:
                strict.pop()

        return parse

    def known(parser: Any, args: list[str], namespace: Any, *more: Any, **keywords: Any) -> Any:
        def parse(words: list[str], into: Any) -> Any:
            return inner(parser, words, into, *more, **keywords)

        if not holds_settings(args):
            return parse(args, namespace)
        blank = type(namespace) if type(namespace).__name__ == "Namespace" else argparse.Namespace
        asked = Argparse(parser, parse, blank, strict[-1], args)
        if _launches(asked, parser, args):
            with parsing(muted=True):
                return parse(args, namespace)
        with parsing():
            reading = Reading(asked, args)
            namespace, leftovers = parse(reading.args, namespace)
            reading.confirm(namespace, leftovers)
        return namespace, leftovers + reading.withheld

    owner._parse_known_args = known
    owner.parse_args, owner.parse_intermixed_args = (
        whole(owner.parse_args),
        whole(owner.parse_intermixed_args),
    )


def _launches(asked: Argparse, parser: Any, args: list[str]) -> bool:
    """Whether the parser hands all settings on as they are, as torchrun's does."""
    for action in (action for action in parser._actions if action.nargs == "..."):
        with suppress(Exception, SystemExit), parsing(muted=True):
            rest = getattr(asked.trial(list(args), {}), action.dest)
            present = [each for each in State.line.settings if each.find(args) and not each.placed]
            return any(each.find(rest) for each in present or State.line.settings)
    return False
