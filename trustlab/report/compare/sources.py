"""Sweeps and files, as a command line names them, joined into one table of scores."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from trustlab.csvfile import CsvFile, plain, read_table
from trustlab.errors import InputError
from trustlab.plugin import installed
from trustlab.plugin.run import Arm, Run
from trustlab.plugin.state import Metrics
from trustlab.report.compare import columns, csv_files
from trustlab.report.compare.effects import labels_from_names
from trustlab.report.compare.scores import Score, Scores, sweep_scores
from trustlab.store.results import studies
from trustlab.store.results.scores import named
from trustlab.store.run.records import Outcome
from trustlab.store.sweep import COLUMNS, MANIFEST, Sweep
from trustlab.wording import lookalikes

Measured = dict[tuple[str, int], Metrics]
"""By arm and seed."""


class Source(NamedTuple):
    name: str
    scores: Scores
    sweep: Sweep | None = None


def read_scores(
    names: Sequence[str | Path],
    metric: str | None = None,
    condition: str | None = None,
    workspace: str | Path = "runs",
) -> Scores:
    """The runs of these files, and of these sweeps in the `workspace`, together.

    `metric` names a metric, or a file's column of scores.
    """
    if not all(map(_is_file, names)):
        if len(set(names)) < len(names):
            raise InputError("a sweep or a file is named twice, which would count its runs twice")
        return _joined([_source(name, metric, condition, workspace) for name in names], apart=True)
    if len({Path(name).resolve() for name in names}) < len(names):
        raise InputError("a file is named twice, which would count its runs twice")
    sources = [_source(name, metric, condition, workspace) for name in names]
    scores = _joined(sources, apart=False)
    typed = [row for source in sources if not source.sweep for row in source.scores.rows]
    alike = lookalikes(row.arm for row in typed) + lookalikes(row.task for row in typed if row.task)
    return replace(scores, warnings=(*scores.warnings, *alike))


def _source(name: str | Path, metric: str | None, condition: str | None, workspace: str | Path) -> Source:
    if not _is_file(name):
        stored = Sweep.open(workspace, str(name))
        return Source(str(name), sweep_scores(stored, metric, condition), stored)
    columns.refuse_logs(Path(name))
    table = read_table(name, csv_files.is_header)
    if sweep := _sweep_of(table):
        return Source(sweep.name, sweep_scores(sweep, metric, condition), sweep)
    scores = csv_files.table_scores(table, metric, condition)
    scores = _by_names(scores, table) if _is_results(table) else scores
    labels = labels_from_names(row.arm for row in scores.rows)
    return Source(table.path.stem, replace(scores, labels=labels))


def _is_file(name: str | Path) -> bool:
    path = Path(name)
    return path.suffix.lower() in (".csv", ".tsv") or (path.exists() and not path.is_dir())


def _joined(sources: Sequence[Source], apart: bool) -> Scores:
    """Arms of one name are one arm, unless `apart` or two sources share a run's name: then `SOURCE/ARM`."""
    if len(sources) == 1:
        return sources[0].scores
    if empty := [source.name for source in sources if not source.scores.rows]:
        raise InputError(f"{empty[0]} has no finished runs to compare")
    if len(metrics := {source.scores.metric for source in sources} - {"value"}) > 1:
        raise InputError(f"these hold {' and '.join(sorted(metrics))}; choose one with --metric")
    named = ({row._replace(value=0) for row in each.scores.rows if row.seed is not None} for each in sources)
    runs = Counter(run for each in named for run in each)
    apart = apart or max(runs.values(), default=0) > 1
    if len({source.name for source in sources}) < len(sources):
        sources = [source._replace(name=f"{source.name}#{place}") for place, source in enumerate(sources, 1)]
    sweeps = [source for source in sources if source.sweep]
    tables, warnings = _on_shared_tasks(sources, apart)
    rows = [
        row._replace(arm=f"{source.name}/{row.arm}") if apart else row
        for source, table in zip(sources, tables, strict=True)
        for row in table
    ]
    own = [f"{source.name}: " * apart + each for source in sources for each in source.scores.warnings]
    meanings = {source.name: source.scores.meaning for source in sweeps if source.scores.meaning}
    alike = len(set(meanings.values())) == 1 and len(sweeps) == len(sources)
    said = [*meanings.values()][:1] if alike else [f"{name}: {text}" for name, text in meanings.items()]
    ways = {source.scores.higher_is_better for source in sweeps or sources}
    return replace(
        (sweeps or sources)[0].scores,
        rows=rows,
        metric=next(iter(metrics), "value"),
        higher_is_better=ways.pop() if len(ways) == 1 else None,
        warnings=(*own, *warnings, *_differences(sweeps, {row.task for row in rows})),
        meaning=" ".join(said),
        labels={} if apart else {arm: at for source in sources for arm, at in source.scores.labels.items()},
    )


def _on_shared_tasks(sources: Sequence[Source], apart: bool) -> tuple[list[Sequence[Score]], list[str]]:
    """Each source's rows. Arms that are kept apart can meet only on the tasks that all sources have."""
    tables = [source.scores.rows for source in sources]
    tasks = [{row.task for row in table} for table in tables]
    every, shared = set.union(*tasks), set.intersection(*tasks)
    has = "; ".join(
        f"{source.name} has {', '.join(sorted(task or 'none' for task in its))}"
        for source, its in zip(sources, tasks, strict=True)
    )
    if None in every and len(every) > 2:
        raise InputError(f"only some of these name their tasks ({has}); add a task column to the others")
    if None in every:
        [task] = every - {None} or {None}
        return [[row._replace(task=task) for row in table] for table in tables], []
    if shared == every or not apart:
        return tables, []
    if not shared:
        raise InputError(f"these have no task in common, so their scores can't be compared: {has}")
    left = ", ".join(sorted(map(str, every - shared)))
    kept: list[Sequence[Score]] = [[row for row in table if row.task in shared] for table in tables]
    return kept, [f"Tasks that only some of these have are left out: {left}."]


def _differences(sources: Sequence[Source], tasks: set[str | None]) -> list[str]:
    """What makes sweeps' scores less than like for like. A script need state no `env` and no steps."""
    arms = [
        [arm for arm in studies.comparable_arms(source.sweep) if not arm.task or arm.task in tasks]
        for source in sources
        if source.sweep
    ]
    facts: dict[str, list[set]] = {
        "train.steps": [{arm.steps for arm in own} - {1} for own in arms],
        "env": [
            {a.settings.env.model_dump_json() for a in own if a.settings.env.id != "none"} for own in arms
        ],
        "eval": [{arm.evaluation.model_dump_json(exclude_defaults=True) for arm in own} for own in arms],
    }
    lengths = set().union(*facts["train.steps"])
    imported = any(source.sweep and source.sweep.manifest.imported for source in sources)
    if imported and lengths and max(lengths) < 1.05 * min(lengths):  # Logs seldom end on a round number.
        del facts["train.steps"]
    differing = [name for name, each in facts.items() if len({frozenset(said) for said in each if said}) > 1]
    return [f"The sweeps differ in their settings of {' and '.join(differing)}."] * bool(differing)


class SweepFromTable(Sweep):
    """A sweep whose numbers are those of a table, which its user may have edited."""

    def __init__(self, sweep: Sweep, measured: Measured) -> None:
        super().__init__(sweep.workspace, sweep.manifest)
        self._measured = measured

    def outcome(self, arm: Arm, run: Run) -> Outcome:
        if (metrics := self._measured.get((arm.name, run.seed))) is None:
            return "pending"
        return (
            "failed" if all(math.isnan(v) for values in metrics.values() for v in values.values()) else "done"
        )

    def metrics(self, arm: Arm, run: Run, extras: bool = False, wanted: str | None = None) -> Metrics:
        if self.outcome(arm, run) != "done":
            return {}
        metrics = named(self._measured[arm.name, run.seed], wanted or self.manifest.metric)
        # The table has the conditions of `trustlab evaluate` too, and only a run's record tells them apart.
        if self.manifest.extra_evaluations and not extras and (own := super().metrics(arm, run)):
            return {at: {n: v for n, v in metrics[at].items() if n in own[at]} for at in metrics if at in own}
        return metrics


def _is_results(table: CsvFile) -> bool:
    """Whether it is a sweep's results.csv, whose columns name no task, goal or test arm: its sweep.json does.

    It may have gained a column, but a `task` column is its user's own word on the tasks.
    """
    return None not in map(table.find, COLUMNS) and table.find(*csv_files.TASK) is None


def _sweep_of(table: CsvFile) -> Sweep | None:
    """The sweep in whose folder `table` lies, if all its rows are of that sweep's runs."""
    folder = table.path.resolve().parent
    if not _is_results(table) or not (folder / MANIFEST).is_file():
        return None
    try:
        sweep = Sweep.open(folder.parent, folder.name)
    except InputError:  # Such as for want of its plugin. The table still has the numbers.
        return None
    runs = {(_as_read(arm.name), str(seed)): (arm.name, seed) for arm in sweep.arms for seed in arm.seeds}
    *labels, values = (list(map(plain, table.header)).index(name) for name in COLUMNS)
    measured: Measured = defaultdict(lambda: defaultdict(dict))
    for arm, seed, at, name, value in zip(*map(table.texts, labels), table.numbers(values), strict=True):
        run = runs.get((_as_read(arm), re.sub(r"[.,]0+$", "", seed)))
        if run is None or not (at and name) or name in measured[run][at]:
            return None
        measured[run][at][name] = value
    return SweepFromTable(sweep, {run: dict(metrics) for run, metrics in measured.items()})


def _as_read(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def _by_names(scores: Scores, table: CsvFile) -> Scores:
    """For a results.csv away from its sweep: what its arms' names say of tasks and of a study's test."""
    rows, warnings = list(scores.rows), []
    tested = [row for row in rows if row.arm.endswith("-test")]
    if tested and any(re.search(r"\bpoint-\d+$", row.arm) for row in rows):
        rows = tested
        warnings.append('This looks like a study, so only its arms that end in "-test" are compared.')
    firsts = {_as_read(row.arm).partition(" ")[0] for row in rows}
    tasks = set(filter(_is_task, firsts))
    if len(tasks) > 1 and tasks != firsts:
        warnings.append(
            f'Arms on different tasks are set against each other, since "{min(firsts - tasks)[:40]}" names '
            "no task. Start each arm's name with its task."
        )
    elif len(tasks) > 1:
        rows = [
            row._replace(task=task, arm=method or "default")
            for row in rows
            for task, _, method in [_as_read(row.arm).partition(" ")]
        ]
        warnings.append("The tasks are read from the first word of each arm's name.")
    if warnings or table.path.name == "results.csv" or table.path.with_name(MANIFEST).exists():
        warnings.append(
            f"{table.path.name} is not beside a {MANIFEST} that lists its runs, so the sweep's own metric "
            "and goal are unknown."
        )
    return replace(scores, rows=rows, warnings=(*scores.warnings, *warnings))


def _is_task(word: str) -> bool:
    """An id such as `ppo-v2` may as well be an arm's name, so a plain one counts only if it is registered."""
    name = re.sub(r"#\d+$", "", word)
    if name in installed().tasks or re.fullmatch(r"[\w.]+:[A-Z]\w*|[\w.-]+[:/][\w./-]+-v\d+", name):
        return True
    if not re.search(r"-v\d+$", name):
        return False
    import gymnasium

    return name in gymnasium.registry
