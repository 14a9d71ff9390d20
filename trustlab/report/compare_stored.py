"""A sweep's own results.csv. Its columns name no task, metric to go by or test arm: its sweep.json does."""

import math
import re
import unicodedata
from collections import defaultdict
from dataclasses import replace

from trustlab.csvfile import CsvFile, plain
from trustlab.errors import InputError
from trustlab.plugin import installed
from trustlab.plugin.arm import Arm
from trustlab.plugin.run import Run
from trustlab.plugin.state import Metrics
from trustlab.report.compare_scores import Scores
from trustlab.store.runs import Outcome
from trustlab.store.scores import named
from trustlab.store.sweep import COLUMNS, MANIFEST, Sweep

TASK = ("task", "env", "environment", "game", "env_id", "env_name", "task_name", "gym_id")

Measured = dict[tuple[str, int], Metrics]
"""By arm and seed."""


class Tabled(Sweep):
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
    return Tabled(sweep, {run: dict(metrics) for run, metrics in measured.items()})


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
