"""Metrics in the lines that a program prints."""

import json
import re
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress

from trustlab.plugin.score import FROM, short_name
from trustlab.trainers.metrics.history import numbers
from trustlab.trainers.metrics.sources import Report, Source

STEP_NAMES = (
    *("steps", "step", "global_step", "time/total_timesteps", "timesteps", "num_timesteps", "timestep"),
    *("total_steps", "total_timesteps", "env_steps", "iteration", "iter", "update", "epoch", "episode"),
)
"""The first of these that a report has is its step."""
_MOST_EXPECTED = 100_000

_NUMBER = r"[+-]?(?:\d{1,3}(?:,\d{3})+(?:\.\d+)?|(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|nan|inf(?:inity)?)"
_WRAPPED = (
    rf"(?:[\w.]{{1,20}}\()?\[ *({_NUMBER}) *\]"  # [1.5] and array([1.5])
    rf"|[\w.]{{1,20}}\(({_NUMBER})(?:\)|, \w+=)"  # tensor(1.5) and np.float64(1.5)
)
_PAIR = re.compile(
    r"""(?<![\w./-])([^\W\d][\w./-]{0,200}+)['"]?[ \t]{0,40}+([=:])[ \t]*+"""
    rf"(?:{_WRAPPED}|({_NUMBER})(/\d+)?(?![\w/-]|[.,]\d|:\S))",
    re.IGNORECASE,
)
_ALONE = re.compile(rf"{_WRAPPED}|({_NUMBER}) ?%?$", re.IGNORECASE)
_WORD_BEFORE = re.compile(r"(?<![^\s\[(|])(?<![=:] )[A-Za-z]{2,40}(?= $)")
_NO_NAME = re.compile(r"cuda|DEBUG|INFO|WARNING|ERROR|.*\.py")
ANSI_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_PHASES = "train|training|eval|evaluation|test|testing|val|valid|validation"
_PHASE = re.compile(rf"(?<![\w/.-])({_PHASES})(?![\w/-]|\.\w)", re.I)
_PHASE_AFTER = re.compile(rf"""[=:] ?['"]?({_PHASES})(?![\w/.-])""", re.I)
_STATISTIC = re.compile(r"(?<![\w/.<-])(?:mean|avg|average|median|std|min|max|best|worst|final)\b", re.I)
_RANK = re.compile(r"(?:^\W*rank[ =:_]*|^\[default|\[rank[ =:]*)(\d{1,6})\b", re.I)
_BAR = re.compile(r"(?:\d+%\|[^|]*\| *)?\S{1,40} \[\d[\d:]+(?:<[\d:?]+)?, +[^,\]]*/[^,\]]*(?:, (.*))?\]")
_CELLS = re.compile(r"\| ( *+)([^|]+)\|([^|]*)\|")


def take_step(values: dict[str, float], metric: str, chosen: str | None) -> int | None:
    """Removes and gives the value that counts steps: the `chosen` one, or else one with a usual name."""
    keys = {short_name(key).lower(): key for key in values if key != metric} if len(values) > 1 else {}
    for name in STEP_NAMES if chosen is None else (chosen.lower(),):
        if name in keys and 0 <= values[keys[name]] < 2**53:
            return int(values.pop(keys[name]))
    return None


class StdoutReader:
    def __init__(self, pattern: str | None, ranked: bool = False) -> None:
        """With `ranked`, all lines are one source, and a colon makes no pair."""
        self._pattern, self._ranked = pattern, ranked
        self._authors: dict[str, deque[tuple[int, str]]] = {}
        self._shown: dict[tuple[Source, str], float] = {}
        self._tables: dict[Source, dict[str, float]] = {}
        self._section = ""

    def expect(self, rank: int, process: str, line: str) -> None:
        """Notes which of several processes is about to print that line."""
        if len(self._authors) > _MOST_EXPECTED:  # Their output goes elsewhere.
            self._authors.clear()
        self._authors.setdefault(line, deque(maxlen=_MOST_EXPECTED)).append((rank, process))

    def read(self, line: str) -> Iterator[Report]:
        rank, process = 0, ""
        if authors := self._authors.get(line):
            rank, process = authors.popleft()
            if not authors:
                del self._authors[line]
        line = ANSI_ESCAPES.sub("", line).strip()
        if self._ranked:
            yield Report(parse(line, self._pattern, "="), None, Source("printed"))
            return
        if not rank and (said := _RANK.search(line)):
            rank = int(said[1])
        if not self._pattern and (cells := _CELLS.fullmatch(line)):
            self._add_row(Source("printed", process, rank), *cells.groups())
            return
        if self._tables:
            yield from (Report(values, None, source) for source, values in self._tables.items())
            self._tables, self._section = {}, ""
        if "/" in line and (bar := _BAR.search(line)):
            text = line[: bar.end()] if self._pattern else f"{line[: bar.start()]} | {bar[1] or ''}"
            yield self._bar_report(parse(text, self._pattern), Source("tqdm", process, rank))
            line = line[bar.end() :]  # What is printed while a bar shows lands behind it.
        yield Report(parse(line, self._pattern), None, Source("printed", process, rank))

    def _add_row(self, source: Source, indent: str, name: str, text: str) -> None:
        """Adds a row to a table such as Stable-Baselines3 prints, which becomes one report when it ends."""
        if (value := lone_number(text)) is not None:
            self._tables.setdefault(source, {})[self._section * bool(indent) + name.strip()] = value
        elif name.strip().endswith("/"):
            self._section = name.strip()

    def _bar_report(self, values: dict[str, float], source: Source) -> Report:
        """Only the values that have changed, since a progress bar shows each many times over."""
        new = {name: x for name, x in values.items() if repr(self._shown.get((source, name))) != repr(x)}
        self._shown |= {(source, name): x for name, x in new.items()}
        steps = {name: x for name, x in values.items() if name in STEP_NAMES}
        return Report(steps | new if new.keys() - steps.keys() else {}, None, source)


def parse(line: str, pattern: str | None, signs: str = "=:") -> dict[str, float]:
    """The numbers in a line of JSON, in pairs such as `a=1` and `a: 1`, or in the groups of `pattern`.

    Words that set a value apart from others of its name come before that: `std return=1` is `std::return`.
    """
    line = line.replace("\N{MINUS SIGN}", "-")
    if pattern:
        groups = (item for found in re.finditer(pattern, line) for item in found.groupdict().items())
        texts = ((name, (text or "").strip().removesuffix("%")) for name, text in groups)
        return {name: _number(text) for name, text in texts if re.fullmatch(_NUMBER, text, re.I)}
    if line.startswith("{"):
        with suppress(ValueError, RecursionError):
            found = json.loads(line)
            phases = (x for x in found.values() if isinstance(x, str) and _PHASE.fullmatch(x))
            phase = next(phases, "").lower()
            return {_qualified(name, phase): value for name, value in numbers(found) if value is not None}
    return _pairs(line, signs) if "=" in line or ":" in line else {}


def lone_number(text: str) -> float | None:
    """The value of a text that is one number, in any of the ways that Python prints one."""
    found = _ALONE.match(text.replace("\N{MINUS SIGN}", "-").strip())
    return _number(found[1] or found[2] or found[3]) if found else None


def _pairs(line: str, signs: str) -> dict[str, float]:
    pairs, end, phase = [], 0, ""
    for found in _PAIR.finditer(line):
        name, sign, listed, wrapped, bare, total = found.groups()
        if sign not in signs or _NO_NAME.fullmatch(name) or (total and name.lower() not in STEP_NAMES):
            continue
        words, before = [], line[end : found.start()]
        if before.strip(" ,|"):
            phase = [phase, *_PHASE.findall(before)][-1]
            words = _STATISTIC.findall(before)
            nearest = _WORD_BEFORE.findall(before[-50:])
            words += [
                word for word in nearest if word not in (phase, *words) and not _NO_NAME.fullmatch(word)
            ]
        pairs.append((name, phase, " ".join(words), before, _number(listed or wrapped or bare)))
        end = found.end()
    after = late[1] if end < len(line) and (late := _PHASE_AFTER.search(line, end)) else ""
    keys = [_qualified(name, f"{phase or after} {words}".strip().lower()) for name, phase, words, *_ in pairs]
    if len(set(keys)) < len(keys):
        times, seen = Counter(keys), Counter[tuple[str, str]]()
        for index, (name, _, _, before, _) in enumerate(pairs):
            if times[keys[index]] > 1:
                word = " ".join(re.findall(r"\w+", before)[-2:])
                seen[name, word] += 1
                keys[index] = _qualified(name, f"{word} #{seen[name, word]}".removesuffix(" #1").strip())
    return {key: pair[-1] for key, pair in zip(keys, pairs, strict=True)}


def _qualified(name: str, words: str) -> str:
    return f"{words}{FROM}{name}" if words else name


def _number(text: str) -> float:
    return float(text.replace(",", ""))
