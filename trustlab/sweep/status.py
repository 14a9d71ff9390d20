"""What a workspace holds and how far each sweep has come, read from another process."""

from rich.console import Console
from rich.table import Table as Grid

from trustlab.errors import InputError
from trustlab.plugin.commands import literal
from trustlab.spec.load import bundled_descriptions
from trustlab.store.claim import holder
from trustlab.store.files import Folder
from trustlab.store.sweep import Sweep, sweep_names
from trustlab.sweep.progress import STATUS
from trustlab.wording import duration


def show_status(workspace: Folder, name: str | None, console: Console) -> None:
    """One line a sweep; for a named one, also each run that failed or diverged."""
    names = [name] if name else sweep_names(workspace)
    if not names:
        console.print(literal(f"{workspace} holds no sweep yet."))
        return
    table = _table("sweep", "runs", "done", "running", "failed", "diverged", "state")
    for each in names:
        try:
            sweep = Sweep.open(workspace.location, each)
        except InputError as error:
            if name:
                raise
            table.add_row(literal(each), *[""] * 5, literal(str(error)))
        else:
            table.add_row(*map(literal, _row(sweep)))
    console.print(table)
    for line in _lost(sweep) if name else ():
        console.print(literal(line), soft_wrap=True)


def show_list(workspace: Folder, console: Console) -> None:
    table = _table("bundled sweep", "")
    for name, description in bundled_descriptions().items():
        table.add_row(name, literal(description))
    console.print(table, "")
    show_status(workspace, None, console)


def _table(*headings: str) -> Grid:
    table = Grid(*headings, box=None, pad_edge=False)
    table.columns[0].no_wrap = True
    return table


def _row(sweep: Sweep) -> list[str]:
    counts, live = sweep.counts, holder(sweep.folder) is not None
    status = (sweep.read(STATUS) or {}) if live else {}
    if live:
        state = f"about {duration(status['seconds_left'])} left" if status.get("seconds_left") else "running"
    elif counts["pending"] or counts["training"] or not sweep.manifest.complete:
        state = "stopped: run it again to go on"
    else:
        state = "run it again to retry" if counts["failed"] else "finished"
    numbers = (
        sum(counts.values()),
        counts["done"],
        status.get("running", 0),
        counts["failed"],
        counts["diverged"],
    )
    return [sweep.name, *map(str, numbers), state]


def _lost(sweep: Sweep) -> list[str]:
    lines = []
    for arm in sweep.arms:
        for run in arm.runs:
            record, outcome = sweep.record(run), sweep.outcome(arm, run)
            if record and outcome in ("failed", "diverged"):
                cause = [*record.notes[-1:], *(record.error or "").strip().splitlines()[-1:]][-1:]
                lines.append(": ".join([f"{arm.name} seed {run.seed} {outcome}", *cause]))
    return lines
