"""Anyone's scores as CSV, with a row for each run or a column for each arm."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from trustlab.csvfile import CsvFile, is_number, plain
from trustlab.errors import InputError
from trustlab.plugin import installed
from trustlab.plugin.state import Metrics, is_scored
from trustlab.report.compare import columns
from trustlab.report.compare.columns import find
from trustlab.report.compare.scores import Score, Scores, higher_by_name
from trustlab.store.results.scores import contrasts, score
from trustlab.wording import listed, lookalikes

ARM = ("arm", "algorithm", "algo", "agent", "method")
GROUP = ("group", "exp_name", "experiment", "name", "run_name", "tags.mlflow.runName")
"""What may stand for the arm in a table of runs, if its values repeat."""
TASK = ("task", "env", "environment", "game", "env_id", "env_name", "task_name", "gym_id")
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


def is_header(cells: list[str]) -> bool:
    names = set(map(plain, cells))
    return bool(names & {*ARM, "seed"}) and not any(map(is_number, cells))


def table_scores(table: CsvFile, metric: str | None, condition: str | None) -> Scores:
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
    scored = {frozenset(filter(is_scored, found)) for found in measured.values() if found}
    if len(scored) > 1:
        uneven = frozenset.union(*scored) - frozenset.intersection(*scored)
        if not (shared := frozenset.intersection(*scored)):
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
