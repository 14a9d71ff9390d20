"""What the columns of a table of runs mean: which runs crashed, and which settings tell arms apart."""

import json
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from trustlab.csvfile import CsvFile, plain
from trustlab.errors import InputError

State = Literal["finished", "failed", "unfinished"]

_STATE_WORDS: dict[State, str] = {
    "finished": "finished complete completed done success succeeded ok terminated",
    "failed": "failed fail failure crashed killed error errored preempted stopped interrupted aborted "
    "cancelled canceled timeout diverged pruned",
    "unfinished": "running scheduled pending queued waiting paused preempting",
}
STATES = {word: state for state, words in _STATE_WORDS.items() for word in words.split()}
_SETTING = re.compile(
    r"(actor|critic|policy|q)?(lr|learningrate)|(mini)?batchsize|buffersize|optimi[sz]er|weightdecay|dropout"
    r"|gamma|discount|gaelambda|ent(ropy)?coef|vfcoef|clip(range|coef|param)|hidden(size|dim)s?"
    r"|(n|num)(envs|layers)"
)
_BOOKKEEPING = re.compile(
    r"(run)?(name|id)|created|updated|(start|end|wall)?time(stamp)?|date|runtime|duration|user|host(name)?"
)
_MEASURED = re.compile(r"_|(metrics|summary|tags)\.|(?!params/|config/).*/")
_PREFIX = re.compile(r"(params|config|metrics|summary)[./]")
NEEDED = "compare needs one final score for each run; make a sweep of such logs with trustlab import"


def refuse_logs(path: Path) -> None:
    """Stable-Baselines3's files each hold one run's progress, and no table of runs."""
    if not path.is_file():
        return
    try:
        with path.open("rb") as file:
            start = file.readline(10_000)
        if start.startswith(b"#{") and "t_start" in json.loads(start[1:]):
            raise InputError(f"{path} is a Stable-Baselines3 monitor file: one run's episodes. {NEEDED}")
        if start.startswith(b"PK"):
            with zipfile.ZipFile(path) as archive:
                names = set(archive.namelist())
            if {"timesteps.npy", "results.npy"} <= names:
                raise InputError(f"{path} holds one run's evaluations by Stable-Baselines3. {NEEDED}")
    except (OSError, json.JSONDecodeError, UnicodeDecodeError, zipfile.BadZipFile):
        return  # Reading it as a table says what is wrong.


def refuse_chart(table: CsvFile) -> None:
    if any(name.endswith(("__MIN", "__MAX")) for name in table.header):
        raise InputError(
            f"{table.path} is W&B's export of a chart, whose columns are learning curves. {NEEDED}, "
            "or export the table of runs instead"
        )


def unprefixed(name: str) -> str:
    """MLflow writes `params.seed` for `seed`."""
    return _PREFIX.sub("", name, count=1) if _PREFIX.match(name) else name


def find(table: CsvFile, *names: str) -> int | None:
    """Like `CsvFile.find`, but a column may have a prefix such as `params.`."""
    found = table.find(*names)
    return replace(table, header=[*map(unprefixed, table.header)]).find(*names) if found is None else found


def state_column(table: CsvFile) -> int | None:
    """The one that says how each run ended, as in W&B's and MLflow's tables of runs."""
    named = (column for column, name in enumerate(table.header) if plain(name) in ("state", "status"))
    return next((each for each in named if any(plain(word) in STATES for word in table.texts(each))), None)


def states(table: CsvFile, column: int) -> list[State]:
    words = table.texts(column)
    for row, word in enumerate(words):
        if plain(word) not in STATES:
            problem = f'"{table.header[column]}" is "{word[:40]}"; write finished, failed or running'
            raise table.error(row, problem)
    return [STATES[plain(word)] for word in words]


def is_setting(name: str) -> bool:
    return bool(_SETTING.fullmatch(plain(unprefixed(name))))


class ArmSplitter:
    """Splits arms by the `others` of a table's columns, so that no average is taken over a setting.

    A row's `group` is its arm and task. Its `run` tells it from the others of that group: its seed, and its
    episode or metric if there are such columns; or None without seeds. Rows that `failed` have no score.
    """

    def __init__(
        self,
        table: CsvFile,
        others: Iterable[int],
        groups: Sequence[tuple[str, str | None]],
        runs: Sequence[Hashable] | None,
        failed: Sequence[bool],
    ) -> None:
        self._table, self._groups, self._runs, self._failed = table, groups, runs, failed
        self._cells = {column: [*map(_canonical, table.texts(column))] for column in others}
        self._arms: dict[str, list[int]] = defaultdict(list)
        for row, (arm, _) in enumerate(groups):
            self._arms[arm].append(row)
        self.warnings: list[str] = []

    def arm_names(self, by_episode: bool) -> list[str]:
        """For each row, such as `ppo lr=0.001`. Raises InputError where a column can be read two ways."""
        names = [arm for arm, _ in self._groups]
        for arm, rows in self._arms.items():
            columns = self._settings(arm, rows, by_episode)
            for row in rows if columns else ():
                values = ((unprefixed(self._table.header[c]), self._cells[c][row]) for c in columns)
                names[row] = " ".join([arm, *(f"{name}={value}" for name, value in values if value)]).strip()
        return names

    def _settings(self, arm: str, rows: list[int], by_episode: bool) -> list[int]:
        header = self._table.header
        tasks = self._parts(rows, [], by_run=False)
        varied = [
            column
            for column, cells in self._cells.items()
            # A run may have crashed before it gave its settings.
            if self._varies(column, [[r for r in task if cells[r] or not self._failed[r]] for task in tasks])
        ]
        chosen = [c for c in varied if is_setting(header[c]) or self._is_parameter(c, rows)]
        doubtful = [c for c in varied if c not in chosen and self._could_be_setting(c, rows)]
        if self._runs is not None:
            chosen += self._crossed_with_seeds(rows, chosen, doubtful)
            repeated = [p for p in self._parts(self._scored(rows), chosen) if len(p) > 1]
            if unknown := [c for c in dict.fromkeys([*doubtful, *varied]) if self._varies(c, repeated)]:
                first, second, *_ = next(part for part in repeated if self._varies(unknown[0], [part]))
                raise self._table.error(
                    second,
                    f"this has the arm and seed of line {self._table.lines[first]}, but such rows differ in "
                    f"{self._named(unknown)}. Put a setting in the arm's name, remove a run that was "
                    'repeated, or number the episodes of a run in a column "episode"',
                )
        groups = self._parts(self._scored(rows), chosen, by_run=False)
        if not by_episode and (pooled := [c for c in doubtful if self._varies(c, groups)]):
            differ = f"runs of {arm or 'one arm'} differ in {self._named(pooled)}"
            if self._runs is None:
                raise InputError(
                    f"{self._table.path}: {differ}. Put a setting in the arm's name; otherwise remove the "
                    'column, or add a "seed" column'
                )
            self.warnings.append(f"The {differ}. If that is a setting, put it in the arm's name.")
        return sorted(chosen)

    def _is_parameter(self, column: int, rows: list[int]) -> bool:
        named = self._table.header[column].startswith(("params", "config"))
        return (
            named and bool(_PREFIX.match(self._table.header[column])) and self._could_be_setting(column, rows)
        )

    def _could_be_setting(self, column: int, rows: list[int]) -> bool:
        """Each value of a setting is shared by several runs, where a time or another score seldom is."""
        name = self._table.header[column]
        if _BOOKKEEPING.fullmatch(plain(name)) or _MEASURED.match(name):
            return False
        return min(Counter(self._cells[column][row] for row in rows).values()) > 1

    def _crossed_with_seeds(self, rows: list[int], chosen: list[int], doubtful: list[int]) -> list[int]:
        """The fewest `doubtful` columns that tell apart the rows of most seeds, and leave no two alike.

        Those that go hand in hand with them count too, lest one setting be given another's effect.
        """
        parts = self._parts(rows, chosen)
        varying = [c for c in doubtful if 2 * sum(self._varies(c, [part]) for part in parts) > len(parts)]
        crossed = varying
        if any(len(part) > 1 for part in self._parts(self._scored(rows), chosen + crossed)):
            return []
        for column in reversed(varying):
            fewer = [c for c in crossed if c != column]
            if len(self._parts(rows, chosen + fewer)) == len(self._parts(rows, chosen + crossed)):
                crossed = fewer
        arms = self._parts(rows, chosen + crossed, by_run=False)
        return [c for c in varying if not self._varies(c, arms)] if crossed else []

    def _parts(self, rows: list[int], columns: list[int], by_run: bool = True) -> list[list[int]]:
        """The rows, gathered by task, by their cells in the `columns`, and with `by_run` by their run."""
        parts = defaultdict(list)
        for row in rows:
            run = self._runs[row] if by_run and self._runs else None
            parts[self._groups[row], run, *(self._cells[column][row] for column in columns)].append(row)
        return list(parts.values())

    def _scored(self, rows: list[int]) -> list[int]:
        return [row for row in rows if not self._failed[row]]

    def _varies(self, column: int, parts: list[list[int]]) -> bool:
        return any(len({self._cells[column][row] for row in part}) > 1 for part in parts)

    def _named(self, columns: list[int]) -> str:
        return ", ".join(f'"{self._table.header[column][:40]}"' for column in columns[:8])


def _canonical(cell: str) -> str:
    """So that 1e-3 and 0.001 are one value."""
    if re.fullmatch(r"[+-]?\d*\.\d+|[+-]?[\d.]*\d[eE][+-]?\d{1,2}", cell) and cell.count(".") < 2:
        return repr(float(cell)).removesuffix(".0")
    return cell
