"""A command line as it is now spelled, and the notes that tell the sweep what became of its settings."""

from __future__ import annotations

import json
import os
import sys
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, NoReturn

    from .probe import Probe

LINES, NOTES, OUTPUT = "lines.json", "notes.jsonl", "output.txt"


class Setting:
    """`key` is what the spec calls it, `name` what the program does, and `words` are the first guess.

    One that the spec's command has `placed` itself may be meant for no parser, and keeps its words unless it
    is true, false or null.
    """

    def __init__(self, key: str, name: str, value: Any, words: list[str], placed: bool = False) -> None:
        self.key, self.name, self.value, self.placed = key, name, value, placed
        self.fixed = placed and not (value is None or isinstance(value, bool))
        self.forms = [words]
        """All its spellings so far, the latest first: a program may have kept a copy of `sys.argv`."""
        self.state = "unseen"
        """It goes on to `left` over by a parser, `given` to one, or `understood`."""
        self.excused = False
        """Whether the program has it by another way than a parser."""
        self.default: list[str] = []
        """If its value is known not to be the script's default: the kind of parser, and that default."""

    def find(self, args: Sequence[str]) -> slice | None:
        for words in filter(None, self.forms):
            for start in range(len(args) - len(words), -1, -1):
                if list(args[start : start + len(words)]) == words:
                    return slice(start, start + len(words))
        return None


class Line:
    """If `for_wandb`, a program that uses W&B finds in `wandb.config` what no parser takes."""

    def __init__(self, index: int, words: list[str], settings: list[dict[str, Any]], for_wandb: bool) -> None:
        self.index, self.words, self.for_wandb = index, list(words), for_wandb
        self.settings = [Setting(**each) for each in settings]
        self.options: set[str] = set()
        """The names that those parsers knew which left a setting over."""
        self._noted = ""

    def respell(self, setting: Setting, words: list[str], args: list[str], first: bool = False) -> None:
        """Replaces its words in a parser's `args` and wherever else the line is kept, perhaps `first`."""
        for each in (self.words, sys.argv, args):
            place, start = setting.find(each), len(each) - len(args)
            ends_so = start >= 0 and each[start:] == args
            if first and ends_so and (place or not setting.forms[0]):
                del each[place or slice(0)]
                each[start:start] = words
            elif place:
                each[place] = words
            elif not setting.forms[0]:
                each += words
        setting.forms.insert(0, words)

    def excuse(self, settings: list[Setting]) -> None:
        for setting in settings:
            setting.excused = True
        self.note()

    def note(self, **more: Any) -> None:
        """Appends the line's state in one write, so that the notes of several processes don't mix."""
        for setting in self.settings if self.for_wandb and "wandb" in sys.modules else ():
            setting.excused = True
        states = {each.name: [each.state, each.excused, each.default] for each in self.settings}
        whole = {"lines": [self.index], "words": self.words, "settings": states}
        text = json.dumps({**whole, "options": sorted(self.options), **more}) + "\n"
        if text != self._noted:
            self._noted = text
            with suppress(OSError), open(f"{State.folder}/{NOTES}", "ab", 0) as file:
                file.write(text.encode())


class State:
    """What the hooks of this process share."""

    folder: str
    line: Line
    probe: Probe | None = None
    depth = 0
    """How many calls of parsers are under way."""
    muted = False
    """Set while a parser works through another, or is being tried. The hooks then leave it alone."""


def refuse(message: str) -> NoReturn:
    """Exits at once, since a parser or the program might catch an exception."""
    if State.probe:
        State.probe.end(refusal=message)
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    os.write(2, f"\n{message}\n".encode(errors="replace"))
    os._exit(2)
