"""The scores of several sweeps or files as one table."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from trustlab.csvfile import CsvFile, is_number, plain, read_table
from trustlab.errors import InputError
from trustlab.plugin import installed
from trustlab.plugin.run import Arm, Run
from trustlab.plugin.state import Metrics
from trustlab.report.compare import columns
from trustlab.report.compare.columns import find
from trustlab.report.compare.effects import labels_from_names
from trustlab.report.compare.ranking import compare
from trustlab.report.compare.result import Comparison
from trustlab.report.compare.scores import Score, Scores, higher_by_name, sweep_scores
from trustlab.store.results import studies
from trustlab.store.results.scores import contrasts, named, score
from trustlab.store.run.records import Outcome
from trustlab.store.sweep import COLUMNS, MANIFEST, Sweep
from trustlab.wording import listed, lookalikes


class Source(NamedTuple):
    name: str
    scores: Scores
    sweep: Sweep | None = None


def joined(sources: Sequence[Source], apart: bool = False) -> Scores:
    """Arms of one name are one arm, unless `apart` or two sources share a run's name: then `SOURCE/ARM`."""
    if len(sources) == 1:
        return sources[0].scores
    if empty := [source.name for source in sources if not source.scores.rows]:
        raise InputError(f"{empty[0]} has no finished runs to compare")
    if len(metrics := {source.scores.metric for source in sources} - {"value"}) > 1:
        raise InputError(f"these hold {' and '.join(sorted(metrics))}; choose one with --metric")
    sweeps = [source for source in sources if source.sweep]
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


# JOINED A sweep's own results.csv. Its columns name no task, metric to go by or test arm: its
# sweep.json does.


TASK = ("task", "env", "environment", "game", "env_id", "env_name", "task_name", "gym_id")

Measured = dict[tuple[str, int], Metrics]
"""By arm and seed."""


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


def is_results(table: CsvFile) -> bool:
    """It may have gained a column, but a `task` column is its user's own word on the tasks."""
    return None not in map(table.find, COLUMNS) and table.find(*TASK) is None


def sweep_of(table: CsvFile) -> Sweep | None:
    """The sweep in whose folder `table` lies, if all its rows are of that sweep's runs."""
    folder = table.path.resolve().parent
    if not is_results(table) or not (folder / MANIFEST).is_file():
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


def by_names(scores: Scores, table: CsvFile) -> Scores:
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


# JOINED Anyone's scores as CSV: a row a run, a column an arm, or a sweep's own results.csv.


ARM = ("arm", "algorithm", "algo", "agent", "method")
GROUP = ("group", "exp_name", "experiment", "name", "run_name", "tags.mlflow.runName")
"""What may stand for the arm in a table of runs, if its values repeat."""
EPISODE = ("episode", "ep", "episode_id", "eval_episode")
SEED = ("seed", "run")
VALUE = ("value", "score", "return", "reward")
TIME = (
    "step",
    "steps",
    "timestep",
    "timesteps",
    "iteration",
    "epoch",
    "globalstep",
    "envsteps",
    "frames",
    "totaltimesteps",
    "timetotaltimesteps",
    "timestepstotal",
    "trainingiteration",
)
ROW_NUMBER = ("", "index", "unnamed0", "row", "run")
SUMMARY = ("total", "totals", "grandtotal", "sum", "mean", "average", "avg", "median", "std", "sd")
REMARKS = ("note", "notes", "remark", "remarks", "comment", "comments")


def read_scores(
    paths: Sequence[str | Path], metric: str | None = None, condition: str | None = None
) -> Scores:
    """The runs of all the files together. `metric` names a metric of results.csv, or the column of scores."""
    if len({Path(path).resolve() for path in paths}) < len(paths):
        raise InputError("a file is named twice, which would count its runs twice")
    sources = [read_file(path, metric, condition) for path in paths]
    scores = joined(sources)
    typed = [row for source in sources if not source.sweep for row in source.scores.rows]
    alike = lookalikes(row.arm for row in typed) + lookalikes(row.task for row in typed if row.task)
    return replace(scores, warnings=(*scores.warnings, *alike))


def read_file(path: str | Path, metric: str | None, condition: str | None) -> Source:
    columns.refuse_logs(Path(path))
    table = read_table(path, _names_an_arm_column)
    if sweep := sweep_of(table):
        return Source(sweep.name, sweep_scores(sweep, metric, condition), sweep)
    scores = _read(table, metric, condition)
    scores = by_names(scores, table) if is_results(table) else scores
    return Source(
        table.path.stem, replace(scores, labels=labels_from_names({row.arm: None for row in scores.rows}))
    )


def _names_an_arm_column(cells: list[str]) -> bool:
    names = set(map(plain, cells))
    return bool(names & {*ARM, "seed"}) and not any(map(is_number, cells))


def _read(table: CsvFile, metric: str | None, condition: str | None) -> Scores:
    columns.refuse_chart(table)
    if condition and table.find("condition") is None:
        raise InputError(f'{table.path} has no "condition" column for --condition to choose from')
    if (state := columns.state_column(table)) is not None:
        return _with_states(table, state, metric, condition)
    if table.find(*EPISODE) is not None and find(table, *SEED) is None:
        raise InputError(f'{table.path}: episodes are not independent runs; add a "seed" column')
    if find(table, *ARM) is not None:
        return _long(table, metric, condition, find(table, *ARM))
    _refuse_curves(table, table.find(*TIME), None)
    if table.find("value", "score") is not None:
        return _long(table, metric, condition, None)
    if metric:
        raise InputError(f"{table.path} has a column for each arm, so there is no --metric to choose")
    return _wide(table)


def _with_states(table: CsvFile, state: int, metric: str | None, condition: str | None) -> Scores:
    """A table of runs that says how each ended. Whatever a crashed one last logged is no score."""
    states = columns.states(table, state)
    ended = [row for row, each in enumerate(states) if each != "unfinished"]
    if not ended:
        raise InputError(f"{table.path}: none of its runs has ended")
    table = replace(table, rows=[table.rows[row] for row in ended], lines=[table.lines[row] for row in ended])
    arm = find(table, *ARM)
    for column in (find(table, name) for name in GROUP if arm is None):
        if column is not None and all(names := table.texts(column)) and 1 < len(set(names)) < len(names):
            arm = column
            break
    scores = _long(table, metric, condition, arm, state, [states[row] == "failed" for row in ended])
    left = len(states) - len(ended)
    unfinished = [f"Runs that have not finished are left out: {left:,}."] * bool(left)
    return replace(scores, warnings=(*scores.warnings, *unfinished))


def _long(
    table: CsvFile,
    metric: str | None,
    condition: str | None,
    arm: int | None,
    state: int | None = None,
    failed: Sequence[bool] = (),
) -> Scores:
    named = table.find("metric") is not None
    wanted = [metric] if metric and not named else VALUE
    column = find(table, *wanted)
    if column is None:
        raise InputError(
            f'{table.path} has no "{wanted[0]}" column; name one of {listed(table.header)} with --metric'
        )
    arms = [name or "" for name in _labels(table, arm)]
    if plain(arms[-1]) in SUMMARY and arms.count(arms[-1]) == 1 and len(set(arms)) < len(arms):
        raise table.error(-1, f'"{arms[-1]}" looks like a summary, not a run; remove that row')
    seed, task, failed = find(table, *SEED), find(table, *TASK), failed or [False] * len(arms)
    seeds, groups = _seeds(table, seed), list(zip(arms, _labels(table, task), strict=True))
    episode = _episode_column(table, runs_table=state is not None)
    within = [c for c in (episode, table.find("metric"), table.find("condition")) if c is not None]
    runs = None if seed is None else list(zip(seeds, *map(table.texts, within), strict=True))
    times = [
        c for c, name in enumerate(table.header) if plain(name) in TIME and c != column and state is None
    ]
    for time in times:
        _refuse_curves(table, time, runs and list(zip(groups, runs, strict=True)))
        _refuse_short_runs(table, time, [task for _, task in groups])
    known, unread = {arm, seed, task, column, state, *within, *times}, {*ROW_NUMBER, *REMARKS} - {*SEED}
    others = [c for c, name in enumerate(table.header) if c not in known and plain(name) not in unread]
    splitter = columns.ArmSplitter(table, others, groups, runs, failed)
    arms = splitter.arm_names(by_episode=episode is not None)
    if not all(arms):
        raise InputError(f'{table.path} has no "arm" column; its columns are {listed(table.header)}')
    values = [math.nan if lost else value for lost, value in zip(failed, table.numbers(column), strict=True)]
    rows = list(map(Score, arms, seeds, values, (task for _, task in groups)))
    if named or table.find("condition") is not None:
        scores = _by_metric(table, rows, metric if named else table.header[column], condition)
    else:
        rows = rows if within else _apart_from_reruns(rows, failed)
        scores = Scores(rows, metric or "value", higher_by_name(table.header[column]))
    return replace(scores, warnings=(*scores.warnings, *splitter.warnings))


def _episode_column(table: CsvFile, runs_table: bool) -> int | None:
    """In a table of runs, a column of that name may be a count of episodes, which then doesn't start at 1."""
    column = table.find(*EPISODE)
    return None if column is None or (runs_table and not {"0", "1"} & {*table.texts(column)}) else column


def _apart_from_reruns(rows: list[Score], failed: Sequence[bool]) -> list[Score]:
    """A crash counts as a failed run, and doesn't take the score of a second try on its seed with it."""
    finished = {row._replace(value=0) for row, lost in zip(rows, failed, strict=True) if not lost}
    return [
        row._replace(seed=None) if lost and row._replace(value=0) in finished else row
        for row, lost in zip(rows, failed, strict=True)
    ]


def _refuse_curves(table: CsvFile, time: int | None, runs: Sequence[Hashable] | None) -> None:
    """`runs` says which run each row is of, if that is known."""
    if time is None:
        return
    runs = runs or [None] * len(table.rows)
    if len(set(zip(runs, table.texts(time), strict=True))) > len(set(runs)):
        raise InputError(
            f'{table.path}: its "{table.header[time]}" column makes it learning curves; '
            "keep one final score for each run, and remove that column"
        )


def _refuse_short_runs(table: CsvFile, time: int, tasks: Sequence[str | None]) -> None:
    if len(set(table.texts(time))) == 1:
        return
    lengths, longest = table.numbers(time), defaultdict[str | None, float](float)
    for task, length in zip(tasks, lengths, strict=True):
        longest[task] = max(longest[task], length)
    for row, (task, length) in enumerate(zip(tasks, lengths, strict=True)):
        if length < 0.9 * longest[task]:
            raise table.error(
                row,
                f'its "{table.header[time]}" is {length:,.0f}, where other runs reach {longest[task]:,.0f}. '
                "If this run crashed, write NaN for its score; then remove that column",
            )


def _by_metric(table: CsvFile, rows: list[Score], metric: str | None, condition: str | None) -> Scores:
    """One score a run from its rows for each condition and metric, as a stored sweep gives it."""
    if find(table, *SEED) is None:
        raise InputError(f'{table.path} needs a "seed" column to tell which rows belong to one run')
    names = [str(name or metric) for name in _labels(table, table.find("metric"))]
    conditions = [name or "clean" for name in _labels(table, table.find("condition"))]
    runs: dict[Score, Metrics] = defaultdict(lambda: defaultdict(dict))
    for line, (row, at, name) in enumerate(zip(rows, conditions, names, strict=True)):
        values = runs[row._replace(value=0)][at]
        if name in values:
            raise table.error(line, f'a second "{name}" for arm "{row.arm}" on seed {row.seed}; keep one')
        values[name] = row.value
    if condition and condition not in conditions:
        raise InputError(f'{table.path} has no condition "{condition}"; it has {listed(conditions)}')
    names = [name for name, at in zip(names, conditions, strict=True) if condition in (None, at)]
    only = names[0] if len(set(names)) == 1 else None
    headlines = [task.settings.headline for task in installed().tasks.values() if task.settings.has_actions]
    metric = metric or next((name for name in headlines if name in names), only)
    if metric is None or not (metric in names or metric in contrasts(conditions)):
        raise InputError(f"{table.path}: choose one of {listed(names)} with --metric")
    source = metric if metric in names else contrasts(conditions)[metric].metric
    measured = {
        run: frozenset(at for at, values in metrics.items() if source in values and condition in (None, at))
        for run, metrics in runs.items()
    }
    arms = {run.arm for run in runs if measured[run]}
    absent = dict.fromkeys(run.arm for run in runs if run.arm not in arms)
    warnings = [f"{arm} is left out: its runs don't measure {metric}." for arm in absent]
    plain_conditions = {
        frozenset(at for at in found if "," not in at) for found in measured.values() if found
    }
    if len(plain_conditions) > 1:
        uneven = frozenset.union(*plain_conditions) - frozenset.intersection(*plain_conditions)
        if not (shared := frozenset.intersection(*plain_conditions)):
            raise InputError(
                f"{table.path}: its runs have {metric} at no one condition; choose a --condition"
            )
        warnings.append(f"Only some runs have {metric} at {listed(sorted(uneven))}, which is left out.")
        runs = {run: {at: found[at] for at in shared if at in found} for run, found in runs.items()}
    return Scores(
        [run._replace(value=score(runs[run], metric, condition)) for run in runs if run.arm in arms],
        f"{metric} at {condition}" if condition else metric,
        higher_by_name(metric),
        warnings=(*warnings, *lookalikes(names), *lookalikes(conditions)),
    )


def _wide(table: CsvFile) -> Scores:
    """Rows pair up only under a `seed` column: a row's number says nothing of its seed."""
    if all(map(is_number, table.header)):
        raise InputError(f'{table.path} has no header; add a row that names the arms, or "arm,seed,value"')
    seed, task = table.find("seed"), table.find(*TASK)
    numbering = [column for column, name in enumerate(table.header) if plain(name) in ROW_NUMBER]
    for column in numbering:
        _check_row_labels(table, column)
    seeds, tasks = _seeds(table, seed), _labels(table, task)
    skipped = (seed, task, table.find(*EPISODE), table.find(*TIME), table.find(*REMARKS), *numbering)
    arms = {column: name for column, name in enumerate(table.header) if column not in skipped}
    _refuse_settings(table, arms, seeds, tasks)
    rows, warnings = [], []
    for column, name in arms.items():
        if table.header.count(name) > 1:
            raise InputError(f'{table.path}: two columns are called "{name}"; rename or remove one')
        cells, values = table.texts(column), table.numbers(column)
        filled = [row for row, cell in enumerate(cells) if cell]
        rows += [Score(name, seeds[row], values[row], tasks[row]) for row in filled]
        if not filled or len(filled) <= filled[-1]:
            warnings.append(f"{name} has blank cells, read as runs never made. Write NaN for a failed run.")
        elif _ends_in_total([values[row] for row in filled]):
            warnings.append(f"The last score of {name} is the sum of the others. Remove it if it is a total.")
    if not rows:
        raise InputError(f"{table.path} holds no scores; its columns are {listed(table.header)}")
    return Scores(rows, warnings=tuple(warnings))


def _refuse_settings(table: CsvFile, arms: dict[int, str], seeds: list, tasks: list) -> None:
    """A column with one value for many rows, and several for each seed, holds no arm's scores."""
    episodes = _labels(table, table.find(*EPISODE))
    runs = list(zip(seeds, tasks, episodes, strict=True))
    for column, name in arms.items():
        cells = table.texts(column)
        crossed = len(set(zip(runs, cells, strict=True))) == len(runs) == len(set(runs)) * len(set(cells))
        if (crossed and 1 < len(set(runs)) < len(runs)) or plain(name) in ("lr", "learningrate"):
            raise InputError(
                f'{table.path}: "{name[:40]}" looks like a setting, not an arm; give each run a row, '
                'with its "arm", "seed" and "value" beside that column'
            )


def _ends_in_total(values: list[float]) -> bool:
    return len(set(values)) > 2 and math.isclose(values[-1], sum(values[:-1]))


def _check_row_labels(table: CsvFile, column: int) -> None:
    for row, cell in enumerate(table.texts(column)):
        if plain(cell) in SUMMARY:
            raise table.error(row, f'"{cell}" looks like a summary, not a run; remove that row')
        if not table.header[column] and is_number(cell) and not cell.removesuffix(".0").isdigit():
            raise table.error(row, f"column {column + 1} holds scores but has no name; name its arm")


def _labels(table: CsvFile, column: int | None) -> list:
    """A column's texts, none of them blank; or None for each row if there is no such column."""
    if column is None:
        return [None] * len(table.rows)
    texts = table.texts(column)
    if "" in texts:
        raise table.error(texts.index(""), f'"{table.header[column]}" is blank; fill it in or remove the row')
    return texts


def _seeds(table: CsvFile, column: int | None) -> list[int | str | None]:
    seeds: list[int | str | None] = []
    for row, text in enumerate(_labels(table, column)):
        if text and text.isalpha() and plain(text) in SUMMARY:
            raise table.error(row, f'"{text}" looks like a summary, not a seed; remove that row')
        whole, _, decimals = (text or "").replace(",", ".").partition(".")
        seeds.append(
            int(whole) if whole.isdecimal() and len(whole) < 40 and decimals in ("", "0", "00") else text
        )
    return seeds


# JOINED Comparisons of stored sweeps, and of whatever a command line names.


def compare_sweep(
    sweep: Sweep,
    metric: str | None = None,
    condition: str | None = None,
    baseline: str | None = None,
    task: str | None = None,
) -> Comparison:
    """What `trustlab compare NAME` shows. Raises InputError."""
    return compare(sweep_scores(sweep, metric, condition), baseline, task=task)


def named_scores(
    names: Sequence[str], workspace: str | Path, metric: str | None, condition: str | None
) -> Scores:
    """Of files, of sweeps in the `workspace`, or of both."""
    if all(map(_is_file, names)):
        return read_scores(names, metric, condition)
    if len(set(names)) < len(names):
        raise InputError("a sweep or a file is named twice, which would count its runs twice")
    sources = []
    for name in names:
        if _is_file(name):
            sources.append(read_file(name, metric, condition))
        else:
            sweep = Sweep.open(workspace, name)
            sources.append(Source(name, sweep_scores(sweep, metric, condition), sweep))
    return joined(sources, apart=True)


def _is_file(name: str) -> bool:
    path = Path(name)
    return path.suffix.lower() in (".csv", ".tsv") or (path.exists() and not path.is_dir())
