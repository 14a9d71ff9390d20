"""One parser's turn at the command line: the words that it is given, and what it made of them."""

from __future__ import annotations

import io
import json
import sys
from contextlib import contextmanager, redirect_stderr, suppress

from .line import Setting, State, refuse
from .values import UNKNOWN, python_text, same, texts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Sequence
    from typing import Any, NoReturn


class Option:
    """How a parser takes one setting, which it should read as `meant`.

    `result` finds that in what the parser gave. `trial` parses some words alone; without it, the first of
    the `spellings` is used.
    """

    def __init__(
        self,
        meant: Any,
        spellings: Iterable[list[str]],
        result: Callable[[Any], Any],
        trial: Callable[[list[str]], Any] | None = None,
        default: Any = UNKNOWN,
    ) -> None:
        self.meant, self.result, self._trial, self.default = meant, result, trial, default
        self._spellings = list(spellings)

    def choose(self) -> tuple[list[str] | None, Any]:
        """The spelling that is read best; or else None, and what one was read as."""
        if not self._trial or len(self._spellings) == 1:
            return next(iter(self._spellings), None), UNKNOWN
        read = []
        for words in self._spellings:
            with suppress(Exception, SystemExit), redirect_stderr(io.StringIO()):
                if (got := self._trial(words)) is not UNKNOWN:
                    if same(self.meant, got, self.default, exactly=True):
                        return words, got
                    read.append((words, got))
        right = [(words, got) for words, got in read if self.accepts(got)]
        return right[0] if right else (None, min(read, key=lambda each: not each[0])[1] if read else UNKNOWN)

    def accepts(self, got: Any) -> bool:
        return got is UNKNOWN or same(self.meant, got, self.default)


def spellings(flag: str, value: Any, default: Any, several: bool, repeats: bool) -> Iterator[list[str]]:
    """For an option that takes a value: perhaps `several` words, or one each time that it `repeats`."""
    if value is None:
        yield []
    if isinstance(value, (list, dict)):
        if isinstance(value, dict):
            ways = [[f"{key}:{each!r}" for key, each in value.items()]]
            ways += [[f"{key}={python_text(each)}" for key, each in value.items()]]
        else:
            ways = [[python_text(each) for each in value], [texts(each, 0)[0] for each in value]]
        yield from ([flag, *items] for items in ways if several)
        yield from ([f"{flag}={item}" for item in items] for items in ways if repeats)
    for word in texts(value, default):
        yield [f"{flag}={word}"] if flag.startswith("--") else [flag, word]
    if value == [] or isinstance(value, bool):
        yield []


def plain(name: str) -> str:
    return name.lstrip("-").replace("-", "_")


class Parser:
    """The base class of the adapters to each library's parser."""

    dashes = True
    """Whether it reads `--key`. It then has no claim on words that the spec has written as `key=value`."""
    first = False
    """Whether its options must come first, before a subcommand."""
    withholds = False
    """Whether words that it doesn't know are kept from it, since it might take them for something else."""

    def option(self, name: str, value: Any) -> Option | None:
        raise NotImplementedError

    def names(self) -> Iterable[str]:
        return ()

    def passed_on(self, setting: Setting) -> list[str] | None:
        """Other words for a setting that it doesn't know, if it hands those to another parser."""
        return None


@contextmanager
def parsing(muted: bool = False) -> Iterator[None]:
    """Goes around a parser's call. A probe ends after the outermost one that leaves nothing to learn."""
    before, State.muted, failed = State.muted, State.muted or muted, True
    State.depth += 1
    try:
        yield
        failed = False
    finally:
        State.depth -= 1
        State.muted = before
        if State.probe and not State.depth:
            State.probe.parsed(failed)


def holds_settings(args: Sequence[str]) -> bool:
    """Whether a parser that is given `args` is reading the sweep's command line."""
    line = State.line
    if State.muted or not all(isinstance(word, str) for word in args):
        return False
    whole = list(args) == sys.argv[1:] == line.words[len(line.words) - len(args) :]
    return any(each.find(args) or (whole and not each.forms[0]) for each in line.settings)


class Reading:
    """`args` are those to give to the parser, and `withheld` those to add to what it leaves over."""

    def __init__(self, parser: Parser, args: Sequence[str]) -> None:
        self.args = State.probe.branch(list(args)) if State.probe else list(args)
        self.withheld: list[str] = []
        self._parser, self._line = parser, State.line
        self._given: list[tuple[Setting, Option]] = []
        self._kept: list[Setting] = []
        unknown, settings = [], self._line.settings
        # A setting without words is not for another program, which is handed only some of the others.
        complete = all(
            s.placed or s.state != "unseen" or not s.forms[0] or s.find(self.args) for s in settings
        )
        with parsing(muted=True):
            for setting in settings:
                place = setting.find(self.args)
                if not place and (
                    setting.forms[0] or setting.state in ("given", "understood") or not complete
                ):
                    continue
                if setting.fixed or (place and parser.dashes and not self.args[place][0].startswith("-")):
                    self._kept.append(setting)
                elif not self._give(setting, setting.name):
                    unknown.append(setting)
            for setting in self._give_whole(unknown):
                self._leave(setting)
        self._line.note()

    def confirm(self, result: Any, leftovers: Sequence[str] = ()) -> None:
        for setting, option in self._given:
            if not option.accepts(got := option.result(result)):
                _refuse_value(setting, got)
            setting.state = "understood"
        for setting in self._kept:
            if setting.state != "understood" and setting.forms[0][0] in leftovers:
                setting.state = "left"
                self._line.options.update(self._parser.names())
            elif setting.placed:
                setting.state = "understood"
        self._line.note()

    def _give(self, setting: Setting, name: str) -> bool:
        if not (option := self._parser.option(name, setting.value)):
            return False
        words, got = option.choose()
        if words is None:
            _refuse_value(setting, got)
        self._line.respell(setting, words, self.args, self._parser.first)
        setting.state = "given"
        if isinstance(option.default, (int, float, str)) and not option.accepts(option.default):
            setting.default = [type(self._parser).__name__, repr(option.default)]
        self._given.append((setting, option))
        return True

    def _give_whole(self, unknown: list[Setting]) -> list[Setting]:
        """`opt.lr` and `opt.name` may be the keys of one option `opt`. Gives the settings that aren't.

        `opt.name` alone is `opt`: a spec's `opt: sgd` becomes that beside `opt.lr`.
        """
        rest = list(unknown)
        for setting in unknown:
            path = setting.name.split(".")
            for depth in range(len(path) - 1, 0, -1) if setting in rest else ():
                name = ".".join(path[:depth])
                members = [each for each in rest if each.name.startswith(f"{name}.")]
                if members == [setting] and path[depth:] == ["name"] and self._give(setting, name):
                    rest.remove(setting)
                    break
                value: dict[str, Any] = {}
                for member in members:
                    *above, last = member.name.split(".")[depth:]
                    place = value
                    for part in above:
                        place = place.setdefault(part, {})
                    place[last] = member.value
                option = self._parser.option(name, value)
                if option and option.choose()[0] is not None:
                    for member in members:
                        self._line.respell(member, [], self.args)
                        member.state = "understood"
                        rest.remove(member)
                    whole = Setting(setting.key.rsplit(".", len(path) - depth)[0], name, value, [])
                    self._line.settings.append(whole)
                    self._give(whole, name)
                    break
        return rest

    def _leave(self, setting: Setting) -> None:
        place = setting.find(self.args)
        if setting.placed:
            self._kept.append(setting)
            return
        if setting.state in ("unseen", "left"):
            setting.state = "left"
            self._line.options.update(self._parser.names())
        if (words := self._parser.passed_on(setting)) is not None:
            self._line.respell(setting, words, self.args)
        elif place and self._parser.withholds:
            self.withheld += self.args[place]
            del self.args[place]


def _refuse_value(setting: Setting, got: Any) -> NoReturn:
    outcome = "takes no spelling of it" if got is UNKNOWN else f"makes {got!r} of it"
    refuse(
        f"\"{setting.key}\" can't be {json.dumps(setting.value)}: the script's parser {outcome}. Change the "
        "value, or the type of the script's option; or if the script converts it later, list the key in "
        "agent.script.unchecked"
    )
