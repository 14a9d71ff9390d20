"""What a program's parsers made of its settings, by the notes that the hooks inside it leave."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trustlab.errors import InputError
from trustlab.trainers.command.command_line import CommandLine, Flag
from trustlab.trainers.command.hooks.trustlab_hooks.parsers.line import LINES, NOTES
from trustlab.trainers.metrics.files import JsonLines
from trustlab.wording import suggestion

MOST_OPTIONS_LISTED = 12


@dataclass
class ParseResult:
    """What the parsers in all of a program's processes made of one command line. Sets hold flags' names."""

    line: CommandLine
    words: list[str]
    """The command line, spelled as the parsers take it."""
    understood: set[str] = field(default_factory=set)
    left: set[str] = field(default_factory=set)
    """The flags that some parser left over."""
    excused: set[str] = field(default_factory=set)
    """The flags whose values reach the program without a parser."""
    defaults: dict[str, list[str]] = field(default_factory=dict)
    """For a flag that isn't at the script's default: the kind of parser, and that default."""
    options: set[str] = field(default_factory=set)
    ending: dict[str, Any] | None = None
    """The last note of a probe, which says how it ended."""

    def ignored(self) -> list[Flag]:
        return [flag for flag in self.line.flags if flag.name in self.left - self.understood - self.excused]

    def unwritten(self) -> list[Flag]:
        """The false and null settings that no word on the command line stands for."""
        arrived = self.understood | self.excused
        return [flag for flag in self.line.flags if flag.words is None and flag.name not in arrived]

    def check(self) -> None:
        """Raises InputError if a setting didn't arrive. A sweep of format 1 goes on as it began."""
        if self.line.in_format_1:
            return
        for flag in self.ignored():
            raise InputError(self.no_option(flag))
        for flag in self.unwritten():
            value = json.dumps(flag.value)
            example = "--{key}=None" if flag.value is None else "--no-{key}"
            raise InputError(
                f'"{flag.key}" is {value}, and no parser was seen that could tell how to write that. Say it '
                f'in agent.script.if_{value}: "{example}", for example, or "" to leave the flag out'
            )

    def no_option(self, flag: Flag) -> str:
        if flag.key == "seeds":
            return (
                f'the script\'s parser has no option "{flag.name}" for the seed: name its own in '
                'agent.script.seed, or write "none" there'
            )
        options = {each.lstrip("-").replace("-", "_") for each in self.options}
        hint = suggestion(flag.name.lstrip("-").replace("-", "_"), options)
        if not hint.endswith("?"):
            hint = f"{hint * (len(options) <= MOST_OPTIONS_LISTED)}."
        return (
            f'"{flag.key}": the script\'s parser has no option "{flag.name}"{hint} If the script reads it by '
            "itself, list it in agent.script.unchecked"
        )


class ParserMonitor:
    """Reads the hooks' notes. The program must be started with the first of `lines`, and with `variables`."""

    def __init__(self, lines: Sequence[CommandLine], folder: Path) -> None:
        self._notes = JsonLines(folder / NOTES)
        self.parsed = [ParseResult(line, line.words) for line in lines]
        self.over = False
        """Whether a probe has no more to say."""
        self.variables = {"TRUSTLAB_PARSERS": str(folder)}
        (folder / LINES).write_text(json.dumps([*map(_for_hooks, lines)]))

    def final_command(self, status: int) -> str:
        """A run's command line as its parser had it. Raises InputError if it finished without a setting."""
        self.read()
        if status == 0:
            self.parsed[0].check()
        return shlex.join(self.parsed[0].words)

    def read(self) -> bool:
        """Takes in any new notes, and says whether there were some."""
        notes = list(self._notes.read())
        for note in notes:
            self.over |= bool(note.get("over"))
            for parsed in (self.parsed[index] for index in note["lines"]):
                _take(parsed, note)
        return bool(notes)


def _for_hooks(line: CommandLine) -> dict[str, Any]:
    settings = [
        {
            "key": flag.key,
            "name": flag.name,
            "value": flag.value,
            "words": flag.words or [],
            "placed": flag.placed,
        }
        for flag in line.flags
        if flag.checked
    ]
    return {"words": line.words, "settings": settings, "for_wandb": line.for_wandb}


def _take(parsed: ParseResult, note: dict[str, Any]) -> None:
    parsed.options.update(note["options"])
    for name, (state, excused, default) in note["settings"].items():
        if state == "given":  # Whatever an earlier parser said of it.
            parsed.left.discard(name)
        if state in ("understood", "left"):
            getattr(parsed, state).add(name)
        if state != "unseen":
            parsed.words = note["words"]
        if excused:
            parsed.excused.add(name)
        if default:
            parsed.defaults[name] = default
    if note.get("ended") and not parsed.ending:
        parsed.ending = note
