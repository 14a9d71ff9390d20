"""Reading other tools' logs. Nothing is written beside them."""

import io
import json
import math
import os
import re
import warnings
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from ruamel.yaml import YAML, YAMLError

from trustlab.csvfile import CsvFile
from trustlab.errors import InputError, Notice
from trustlab.extras import require
from trustlab.plugin.importer import Request
from trustlab.plugin.score import matches, short_name
from trustlab.trainers.metrics.files import TRACKERS_FOLDERS, CsvReader, EventFolder
from trustlab.trainers.metrics.sources import Report, Source
from trustlab.trainers.metrics.stdout import STEP_NAMES, take_step

_SETTINGS_FILE = re.compile(r"(config|args|h?params|hyperparameters|settings)\.(json|ya?ml)")
_MONITOR = re.compile(r"(?:(?:\d+\.)?|(.*\.))monitor\.csv")
"""A bare number is one of a run's environments."""
_RUN_COLUMN = re.compile(
    r"seed|run|run_?(id|name)|arm|algo(rithm)?|method|agent|variant|task|env(_?id)?", re.I
)
_TOTAL = re.compile(r"\s*(grand )?totals?:?\s*", re.I)
_CHART_COLUMN = re.compile(r"(.+) - (.+?)(__MIN|__MAX)?(#\d+)?$")
_SB3_NAMES = {
    "r": ("return", "r"),
    "l": ("length", "l"),
    "results": ("return", "eval/mean_reward", "results"),
    "ep_lengths": ("length", "eval/mean_ep_length", "ep_lengths"),
    "successes": ("success_rate", "eval/success_rate", "successes"),
}
"""Stable-Baselines3's columns take the first of these names, unless the metric is another."""

Row = tuple[dict[str, float], dict[str, str]]
"""A row's numbers and its cells, by column."""


@dataclass
class Log:
    """What one file or folder says of one run."""

    path: str
    source: Source = field(default_factory=Source)
    part: str = ""
    """Tells apart the runs that share a path."""
    settings: dict[str, Any] = field(default_factory=dict)
    failure: str | None = None
    curves: dict[str, tuple[array, array]] = field(default_factory=dict)
    """Each metric's steps, which are NaN where it has none, and its values."""

    @property
    def place(self) -> str:
        return " ".join(filter(None, (self.path or ".", self.part)))

    def add(self, values: Mapping[str, float], step: float | None) -> None:
        for name, value in values.items():
            steps, known = self.curves.get(name) or self.curves.setdefault(name, (array("d"), array("d")))
            steps.append(math.nan if step is None else step)
            known.append(value)

    def extend(self, later: "Log") -> None:
        """As for a script that is started again, its values replace those from their first step on."""
        self.settings |= later.settings
        for name, more in later.curves.items():
            before = self.curves.get(name, (array("d"), array("d")))
            kept = bisect_left(before[0], more[0][0])
            self.curves[name] = before[0][:kept] + more[0], before[1][:kept] + more[1]

    def found(self, metric: str) -> list[str]:
        """The names that `metric` may mean here, whichever source it names."""
        return matches(short_name(metric), self.curves) or matches(metric, self.curves)

    def reports(self) -> Iterator[Report]:
        for name, points in self.curves.items():
            for step, value in zip(*points, strict=True):
                yield Report({name: value}, None if math.isnan(step) else step, self.source)


def read_files(top: Path, request: Request, ours: Callable[[Path], bool]) -> Iterator[Log]:
    """The logs in one file, or in all files under a folder."""
    root, seen = top if top.is_dir() else top.parent, set()
    walk: Iterable[tuple[str, list[str], list[str]]] = [(str(root), [], [top.name])]
    for folder, inside, names in os.walk(top, onerror=_raise, followlinks=True) if top.is_dir() else walk:

        def wanted(name: str, folder: str = folder) -> bool:
            path = Path(folder, name)
            if skipped(path.relative_to(root).as_posix(), request) or ours(path) or path.resolve() in seen:
                return False
            seen.add(path.resolve())  # Such as a link named `latest`.
            return name == ".hydra" or not (name.startswith(".") or name in TRACKERS_FOLDERS)

        ordered = sorted(inside, key=lambda name: (Path(folder, name).is_symlink(), name))
        inside[:] = filter(wanted, ordered)
        files = [
            Path(folder, name) for name in sorted(names) if wanted(name) and Path(folder, name).is_file()
        ]
        yield from _read_folder(files, Path(folder).relative_to(root), request)


def skipped(path: str, request: Request) -> bool:
    patterns = (each.removeprefix("./").rstrip("/") for each in request.skip)
    return any(fnmatchcase(path, each + end) for each in patterns for end in ("", ".csv", "/*"))


def setting(value: Any) -> Any:
    """The same value whichever tool wrote it down, and as whatever type."""
    text = value.strip() if isinstance(value, str) else json.dumps(value, default=str)
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return int(text) if text.isdecimal() else int(number) if number.is_integer() else number
    return {"true": True, "false": False, "none": None, "null": None, "": None}.get(text.lower(), text)


def _raise(error: OSError) -> None:
    raise error


def _read_folder(files: list[Path], folder: Path, request: Request) -> Iterator[Log]:
    here, monitors = "/".join(folder.parts), defaultdict(list)
    if events := [file for file in files if ".tfevents." in file.name]:
        yield from _read_events(events, here, request.metric)
    for file in files:
        source = Source("csv", (folder / file.name).as_posix())
        if monitor := _MONITOR.fullmatch(file.name):
            monitors[f"{monitor[1] or ''}monitor"].append(file)
        elif file.suffix.lower() in (".csv", ".tsv"):
            yield from _read_table(file, Log((folder / file.stem).as_posix(), source), request)
        elif file.name.endswith("evaluations.npz"):
            yield _read_evaluations(file, Log((folder / file.stem).as_posix(), source), request.metric)
        elif _SETTINGS_FILE.fullmatch(file.name):
            yield Log(here, settings=_read_settings(file))
    for stem, own in monitors.items():
        path = (folder / stem).as_posix()
        yield _read_monitors(own, Log(path, Source("csv", f"{path}.csv")), request.metric)


def _read_events(files: list[Path], folder: str, metric: str) -> list[Log]:
    """A file that starts the metric over is another run. Any other goes on with the one before."""
    require("tensorboard", "Reading TensorBoard's files")
    logs: list[Log] = []
    for file in files:
        log, reader = Log(folder, Source("tensorboard", folder or "."), file.name), EventFolder(folder, {})
        for report in reader.read(file):
            log.add(report.values, report.step)
        log.settings = {key: setting(value) for key, value in (reader.settings or {}).items()}
        starts = [[each.curves[name][0][0] for name in each.found(metric)] for each in (*logs[-1:], log)]
        if logs and not (all(starts) and min(starts[1]) <= min(starts[0])):
            logs[-1].extend(log)
        else:
            logs.append(log)
    if len(logs) == 1:
        logs[0].part = ""
    return logs


def _read_rows(file: Path, source: Source, needed: Sequence[str]) -> list[Row]:
    """A cell that seems a number and can't be read is refused, if its column is one of those `needed`."""
    text = (content := file.read_bytes()).decode(json.detect_encoding(content), "replace")
    plain = io.BytesIO(re.sub(r"\r+\n?", "\n", text).replace("\0", "").encode())  # As a script writes it.
    reader = CsvReader(source)
    rows = [(values, dict(zip(reader.names, row, strict=False))) for values, row in reader.rows(plain, True)]
    rows = [row for row in rows if any(row[1].values()) and not _TOTAL.fullmatch(next(iter(row[1].values())))]
    wanted = {each for name in needed for each in matches(name, reader.names)}
    for name in reader.names:
        if name in wanted or name.lower() in STEP_NAMES or name.rpartition(" - ")[2] in needed:
            _read_spreadsheet_column(file, name, rows, reader.decimal_comma)
    return [row for row in rows if row[0]]


def _read_spreadsheet_column(file: Path, name: str, rows: list[Row], decimal_comma: bool) -> None:
    """A spreadsheet's numbers, such as 1.234,5, can be understood only from their whole column."""
    unread = (cells.get(name, "") for values, cells in rows if name not in values)
    if not (decimal_comma or any(map(str.isdigit, "".join(unread)))):
        return
    table = [[cells.get(name, "").strip(), *cells.values()] for _, cells in rows]
    try:
        numbers = CsvFile(file, [name], table, [*range(1, len(rows) + 1)], ",;"[decimal_comma]).numbers(0)
    except InputError as error:
        raise InputError(str(error).replace(f"{file} line", f"{file} row")) from None
    for number, (values, _) in zip(numbers, rows, strict=True):
        values |= {} if math.isnan(number) else {name: number}


def _read_table(file: Path, whole: Log, request: Request) -> Iterator[Log]:
    """One run, or as many as its columns tell apart."""
    if not (rows := _read_rows(file, whole.source, [short_name(request.metric), request.step or ""])):
        yield whole
        return
    columns = [name for name in rows[0][1] if name]
    lines = [name for name in columns if _CHART_COLUMN.fullmatch(name)]
    if len(lines) < len(columns) <= 2 * len(lines):
        axes = [name for name in columns if name not in lines]
        axis = request.step or next((name for name in axes if name.lower() in STEP_NAMES), axes[0])
        yield from _read_chart(rows, axis, lines, whole)
        return
    steps = [take_step(values, request.metric, request.step) for values, _ in rows]
    measured = matches(short_name(request.metric), columns)
    keys = [name for name in columns if _RUN_COLUMN.fullmatch(name) or name in request.by]
    if measured and None not in steps and not request.by:  # Also what changes only as the steps start over.
        within = [(a[1], b[1]) for (a, x), (b, y) in pairwise(zip(rows, steps, strict=True)) if y > x]  # type: ignore[operator]
        steady = (name for name in columns if within and all(a.get(name) == b.get(name) for a, b in within))
        keys += [n for n in steady if n not in (*keys, *measured) and len({c.get(n) for _, c in rows}) > 1]
    runs: dict[str, list[Log]] = {}
    last: dict[str, float] = {}
    for (values, cells), step in zip(rows, steps, strict=True):
        settings = {key: setting(cells.get(key, "")) for key in keys}
        part = " ".join(f"{key}={value}" for key, value in settings.items())
        if part not in runs or (step is not None and step < last[part]):
            runs.setdefault(part, []).append(Log(whole.path, whole.source, part, settings))
        runs[part][-1].add({name: value for name, value in values.items() if name not in keys}, step)
        last[part] = step or 0
    for log, *later in runs.values():
        _refuse_mixture([log, *later], measured, file)
        for each in later:
            log.extend(each)
        log.part = log.part if len(runs) > 1 else ""
        yield log


def _refuse_mixture(attempts: list[Log], measured: list[str], file: Path) -> None:
    for name in measured:
        curves = [each.curves[name][0] for each in attempts if name in each.curves]
        repeated = sum(a == b for steps in curves for a, b in pairwise(steps))
        if any(b[0] <= a[0] for a, b in pairwise(curves)) or 2 * repeated >= sum(map(len, curves)) > 1:
            raise InputError(
                f'{file} has "{name}" more than once for the same steps. Name the columns that tell its runs '
                "apart with --by, or the one that counts steps with --step, or leave it out with --skip"
            )


def _read_chart(rows: list[Row], axis: str, columns: list[str], whole: Log) -> Iterator[Log]:
    """W&B's export has an axis, and `RUN - METRIC` for each line, with that line's range."""
    folder, logs = re.sub(r"(^|(?<=/))wandb_export[^/]*/$", "", f"{whole.path}/"), dict[str, Log]()
    for column in columns:
        run, name, end, again = _CHART_COLUMN.findall(column)[0]
        if ": " in run and end and any(v.get(column) != v.get(f"{run} - {name}") for v, _ in rows):
            raise InputError(
                f'{whole.source.place} has the mean of the group "{run}", not its runs: '
                "turn grouping off in W&B, and export the chart again"
            )
        log = logs.setdefault(run + again, Log(folder + run, whole.source, again))
        for values, _ in () if end or name == "_step" else rows:
            if column in values and axis in values:
                log.add({name: values[column]}, values[axis])
    yield from logs.values()


def _sb3_name(column: str, metric: str) -> str:
    names = _SB3_NAMES.get(column, (column,))
    return short_name(metric) if short_name(metric) in names else names[0]


def _read_monitors(files: list[Path], log: Log, metric: str) -> Log:
    """The episodes in a run's monitor files, in the order of their ends, at the steps taken so far."""
    episodes = []
    for file in files:
        about = {}
        with suppress(ValueError), file.open("rb") as opened:
            about = json.loads(opened.readline().decode("utf-8-sig").strip().removeprefix("#"))
        log.settings = {"env_id": setting(about.get("env_id"))}
        whole = (
            values
            for values, _ in _read_rows(file, log.source, ["r", "l"])
            if values.keys() >= {"r", "l", "t"}
        )
        episodes += [(about.get("t_start", 0) + values.pop("t"), values) for values in whole]
    ordered = [values for _, values in sorted(episodes, key=lambda each: each[0])]
    for values, step in zip(ordered, accumulate(values["l"] for values in ordered), strict=True):
        log.add({_sb3_name(name, metric): value for name, value in values.items()}, step)
    return log


def _read_evaluations(file: Path, log: Log, metric: str) -> Log:
    try:
        with np.load(file, allow_pickle=False) as arrays:
            for name in (name for name in arrays if name in _SB3_NAMES):
                for step, episodes in zip(arrays["timesteps"], arrays[name], strict=True):
                    log.add({_sb3_name(name, metric): float(np.mean(episodes))}, float(step))
    except (ValueError, KeyError, EOFError, BadZipFile, TypeError) as error:
        raise InputError(f"{file} can't be read ({error}): leave it out with --skip") from None
    return log


def _read_settings(file: Path) -> dict[str, Any]:
    """The settings in a JSON or YAML file, by dotted key. YAML's tags are ignored, so no code runs."""

    def leaves(value: Any, key: str) -> Iterator[tuple[str, Any]]:
        if isinstance(value, dict):
            for name, each in value.items():
                yield from leaves(each, f"{key}.{name}" if key else str(name))
        elif key:
            yield key, setting(value)

    try:
        content = file.read_bytes()
        found = json.loads(content) if file.suffix == ".json" else YAML(typ="base").load(content)
        if isinstance(found, list) and len(found) == 1:  # RL Baselines3 Zoo dumps an OrderedDict.
            found = dict(found[0])
        return dict(leaves(found, ""))
    except (ValueError, TypeError, YAMLError, RecursionError):
        warnings.warn(f"{file} can't be read, so its settings are unknown.", Notice, stacklevel=1)
        return {}
