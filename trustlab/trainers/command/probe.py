"""Starts a program only to have its parsers read each arm's settings, and stops it before it trains."""

import os
import re
import shlex
import shutil
import tempfile
import time
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import cast

from trustlab.errors import InputError, Notice
from trustlab.plugin import Run, RunSettings
from trustlab.secrets import scrub
from trustlab.trainers.command.command_line import NO_FOLDER, CommandLine, Flag, search_path
from trustlab.trainers.command.hooks.trustlab_hooks.parsers.line import OUTPUT
from trustlab.trainers.command.parsing import ParseResult, ParserMonitor
from trustlab.trainers.command.process import Process
from trustlab.trainers.command.settings import CommandSettings
from trustlab.trainers.metrics.stdout import ANSI_ESCAPES

MOST_ASKED = 100
"""Beyond this many arms, only those with a new value are probed. Each run also checks its own flags."""
LONGEST_START, LONGEST_SILENCE = 30.0, 300.0
"""Seconds until the hooks first speak, and between their notes."""

_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_PYTHON_SCRIPT = re.compile(r"#!(/bin/sh\n'''exec')?.*\bpython[\d.]* *(?P<options>.*)")
"""pip writes the longer form for an interpreter with a long path."""
_WITHOUT_HOOKS = re.compile(r"(-[XW] \S+ |-[^cm ]\S* )*-[bBdOPqsuv]*[IES]")
_LAUNCHERS = (
    *("env", "nice", "taskset", "timeout", "xvfb-run"),
    *("uv", "poetry", "pdm", "pipenv", "pixi", "conda", "mamba", "micromamba"),
)
"""They start the program here, and leave it our variables."""


def confirm(runs: Sequence[Run]) -> list[str]:
    """Each run's command line. Raises InputError for a setting that wouldn't arrive as the spec means it."""
    lines = [CommandLine(run) for run in runs]
    words = [line.words for line in lines]
    new = _covering(range(len(runs)), lines, lambda flag: repr(flag.value))
    waiting = []
    for index in sorted({*range(len(runs))[:MOST_ASKED], *new}):
        if any(flag.checked for flag in lines[index].flags) and _is_python(runs[index], words[index]):
            waiting.append(index)
        else:
            _check_result(ParseResult(lines[index], words[index]), "")
    while waiting:
        answers, output = _ask([runs[index] for index in waiting])
        asked = [(index, parsed) for index, parsed in zip(waiting, answers, strict=True) if parsed.ending]
        for index, parsed in asked:
            _check_result(parsed, output)
            words[index] = parsed.words
        done = [index for index, _ in asked]
        if any(flag.checked and flag.name not in p.understood for _, p in asked for flag in p.line.flags):
            # Each further answer would be waited for as long, and would say as little.
            waiting = _covering([*done, *waiting], lines, lambda flag: flag.words is None)
        waiting = [index for index in waiting if index not in done]
    return [shlex.join(each) for each in words]


def _covering(
    indices: Iterable[int], lines: Sequence[CommandLine], kind: Callable[[Flag], Hashable]
) -> list[int]:
    """Those lines that are the first to have some flag of some `kind`."""
    first: dict[Hashable, int] = {}
    for index in indices:
        for flag in lines[index].flags:
            first.setdefault((flag.name, kind(flag)), index)
    return sorted({*first.values()})


def _is_python(run: Run, words: list[str]) -> bool:
    """Whether the hooks will run in the program. No other program can be stopped before it trains."""
    assert run.project
    for place, word in enumerate(words if Path(words[0]).name in _LAUNCHERS else words[:1]):
        if _PYTHON.fullmatch(Path(word).name):
            return not _WITHOUT_HOOKS.match(" ".join(words[place + 1 :]))
        if words[place - 1 : place] == ["env"] and word in ("-i", "-", "--ignore-environment"):
            return False
        if Path(word).name in _LAUNCHERS:
            continue
        if words[place - 1 : place] == ["run"] and word.endswith(".py"):
            return True
        local = run.project.path(os.path.expanduser(word))  # noqa: PTH111
        file = run.project.copy_of(local) or local if "/" in word else shutil.which(word, path=search_path())
        with suppress(OSError, ValueError), Path(file or "").open("rb") as program:
            first = _PYTHON_SCRIPT.match(program.read(1000).decode(errors="replace"))
            return bool(first and not _WITHOUT_HOOKS.match(first["options"]))
    return False


def _ask(runs: Sequence[Run]) -> tuple[list[ParseResult], str]:
    """Starts the program once, for the first run and as many others as it can. Also returns its output."""
    with tempfile.TemporaryDirectory(prefix="trustlab-", ignore_cleanup_errors=True) as temporary:
        scratch = Path(temporary).resolve()
        for name in ("run", "tmp"):
            (scratch / name).mkdir()
        lines = [CommandLine(replace(run, folder=scratch / "run")) for run in runs]
        parsing = ParserMonitor(lines, scratch)
        run = replace(runs[0], folder=scratch / "run", settings=_without_shared(runs[0]))
        variables = parsing.variables | {"TMPDIR": str(scratch / "tmp"), "TRUSTLAB_PROBE": "1"}
        process = Process(lines[0], run, scratch, **variables)
        try:
            process.start()
            try:
                deadline = time.monotonic() + LONGEST_START
                while process.poll() is None and not parsing.over and time.monotonic() < deadline:
                    list(process.lines(0.02))
                    deadline = time.monotonic() + LONGEST_SILENCE if parsing.read() else deadline
            finally:
                process.end()
                list(process.last_lines())
        finally:
            process.sandbox.close()
        parsing.read()
        output = (scratch / OUTPUT).read_bytes()[-10_000:] if (scratch / OUTPUT).exists() else b""
    if not parsing.parsed[0].ending:
        parsing.parsed[0].ending = {"ended": True}
    for parsed in parsing.parsed:
        parsed.words = [word.replace(str(scratch / "run"), NO_FOLDER) for word in parsed.words]
    return parsing.parsed, output.decode(errors="replace")


def _without_shared(run: Run) -> RunSettings:
    agent = cast(CommandSettings, run.settings.agent)
    script = agent.script.model_copy(update={"shared": ()})
    return run.settings.replacing(agent=agent.model_copy(update={"script": script}))


def _check_result(parsed: ParseResult, output: str) -> None:
    ending = parsed.ending or {}
    if "refusal" in ending:
        raise InputError(ending["refusal"])
    if ending.get("rejected"):
        raise InputError(_rejection(parsed, _error_text(output)))
    if ending.get("crashed") and not (parsed.understood or parsed.left):
        message = f"{shlex.join(parsed.words)}\nIt failed before reading its flags:\n{_error_text(output)}"
        if parsed.unwritten() and not parsed.line.in_format_1:
            raise InputError(message)
        warnings.warn(scrub(message), Notice, stacklevel=1)  # It may work on the machine that trains it.
    parsed.check()
    if parsed.line.in_format_1:
        _compare_with_stored(parsed)


def _error_text(output: str) -> str:
    """The error at the end of the output, without the usage or the traceback before it."""
    lines = [line for line in ANSI_ESCAPES.sub("", output).splitlines() if line.strip()]
    starts = [
        n
        for n, line in enumerate(lines)
        if re.match(r"(?i)\S*( \w+)?:? ?(error|fatal)|[\w.]+Exception", line)
    ]
    return "\n".join(lines[starts[-1] :][:12] if starts else lines[-8:])


def _rejection(parsed: ParseResult, error: str) -> str:
    """The parser's own words, under the key of the first flag that they name."""

    def place(flag: Flag) -> int:
        name = flag.name.removesuffix(".name").lstrip("+-").replace("-", "_")
        # ml_collections names a field without its config.
        names = "|".join(map(re.escape, {name, name.partition(".")[2] or name}))
        found = re.search(rf"(?<![A-Za-z0-9.])(?<![A-Za-z0-9]_)({names})(?!\.?\w)", error.replace("-", "_"))
        return found.start() if found else len(error)

    flag = min(parsed.line.flags, key=place)
    if place(flag) == len(error):
        return f"the script refuses its command line:\n{shlex.join(parsed.words)}\n{error}"
    if flag.name in parsed.left - parsed.understood:
        return parsed.no_option(flag)
    seed = '\nName the script\'s own option for the seed in agent.script.seed, or write "none" there.'
    return (
        f'the script refuses "{flag.key}":\n{shlex.join(parsed.words)}\n{error}{seed * (flag.key == "seeds")}'
    )


def _compare_with_stored(parsed: ParseResult) -> None:
    """Format 1 gave no word for null, nor for false unless an `add_argument` call named its flag."""
    for flag in parsed.ignored():
        warnings.warn(parsed.no_option(flag), Notice, stacklevel=1)
    for flag in (flag for flag in parsed.line.flags if flag.words is None and flag.name in parsed.defaults):
        parser, default = parsed.defaults[flag.name]
        certain = flag.value is None or parser != "Argparse"
        had = "had" if certain else "may have had"
        message = (
            f"\"{flag.key}\" now reaches the script, but this sweep's stored runs {had} the script's "
            f"default, {default}. To train them again, give the sweep a new name"
        )
        if certain:
            raise InputError(message)
        warnings.warn(f"{message}.", Notice, stacklevel=1)
