"""What a workspace holds and how far each sweep has come, read from another process."""

from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.table import Table as Grid

from trustlab.errors import InputError
from trustlab.plugin.commands import literal
from trustlab.spec.load import bundled_descriptions
from trustlab.store import findings
from trustlab.store.claim import holder
from trustlab.store.files import Folder
from trustlab.store.meaning import meaning
from trustlab.store.sweep import MOST_NAMED, Sweep, sweep_names
from trustlab.sweep.outputs import written
from trustlab.sweep.progress import STATUS
from trustlab.sweep.silence import Silent
from trustlab.wording import duration


def show_status(workspace: Folder, name: str | None, console: Console, sizes: bool = False) -> None:
    """One line a sweep, and its silent runs; for a named one, also each run that failed or diverged."""
    names = [name] if name else sweep_names(workspace)
    if not names:
        console.print(literal(f"{workspace} holds no sweep yet."))
        return
    lines: list[str] = []
    table = _table("sweep", "runs", "done", "running", "failed", "diverged", *["size"] * sizes, "state")
    for each in names:
        size = [decimal(sum(n for n, _ in (workspace / each).files().values()))] if sizes else []
        try:
            sweep = Sweep.open(workspace.location, each, checked=False)
        except InputError as error:
            if name:
                raise
            table.add_row(literal(each), *[""] * 5, *size, literal(str(error)))
        else:
            status = (sweep.read(STATUS) or {}) if holder(sweep.folder) else None
            damage = sweep.damage()
            *cells, state = _row(sweep, status)
            table.add_row(*map(literal, [*cells, *size, "damaged: run it again" if damage else state]))
            lines += damage[: None if name else MOST_NAMED]
            lines += [f"{each}: {Silent(*pack).describe(sweep)}" for pack in (status or {}).get("silent", ())]
    console.print(table)
    if name:
        lines = [*filter(None, [meaning(sweep, findings.comparable(sweep))]), *lines, *_lost(sweep)]
    for line in lines:
        console.print(literal(line), soft_wrap=True)


def show_list(workspace: Folder, console: Console) -> None:
    table = _table("bundled sweep", "")
    for name, description in bundled_descriptions().items():
        table.add_row(name, literal(description))
    console.print(table, "")
    show_status(workspace, None, console, sizes=True)


def _table(*headings: str) -> Grid:
    table = Grid(*headings, box=None, pad_edge=False)
    table.columns[0].no_wrap = True
    return table


def _row(sweep: Sweep, status: dict[str, Any] | None) -> list[str]:
    """`status` is what its driver last wrote, or None if it has none."""
    counts = sweep.counts
    if status is not None:
        state = f"about {duration(status['seconds_left'])} left" if status.get("seconds_left") else "running"
    elif counts["pending"] or counts["training"] or not sweep.manifest.complete or not written(sweep):
        state = "stopped: run it again to go on"
    else:
        state = "run it again to retry" if counts["failed"] else "finished"
    numbers = (
        sum(counts.values()),
        counts["done"],
        (status or {}).get("running", 0),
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
