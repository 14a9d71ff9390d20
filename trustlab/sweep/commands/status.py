"""`status`, `list`, `logs` and `stop`: a sweep as seen from another process. They import little."""

import re
import sys
import time
import warnings
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from trustlab.digests import digest
from trustlab.errors import InputError, Notice
from trustlab.places import bundled, cache_path
from trustlab.plugin.commands import literal
from trustlab.store import formats
from trustlab.store.control import requests
from trustlab.store.control.lock import lock_holder
from trustlab.store.control.overview import OUTPUT, STATUS, Overview
from trustlab.store.files import Folder
from trustlab.store.integrity.inventory import MAX_FILES_NAMED, warning
from trustlab.store.integrity.ownership import require_sweep, sweep_names
from trustlab.store.run.records import Runs, outcome
from trustlab.wording import duration, suggestion


def show_status(workspace: Folder, name: str | None, console: Console, sizes: bool = False) -> None:
    """One line a sweep, and its silent runs; for a named one, also its scores and its lost runs."""
    names = [name] if name else sweep_names(workspace)
    if not names:
        console.print(literal(f"{workspace} holds no sweep yet."))
        return
    lines: list[str] = []
    table = _table("sweep", "runs", "done", "running", "failed", "diverged", *["size"] * sizes, "state")
    for each in names:
        size = [decimal(sum(n for n, _ in (workspace / each).files().values()))] if sizes else []
        try:
            found = _overview(workspace, each, scores=bool(name))
        except InputError as error:
            if name:
                raise
            table.add_row(literal(each), *[""] * 5, *size, literal(str(error)))
            continue
        counts, status = found.counts, _status(workspace / each)
        numbers = (
            sum(counts.values()),
            counts["done"],
            status["running"],
            counts["failed"],
            counts["diverged"],
        )
        state = "damaged: run it again" if found.damage else status["state"] or found.state
        table.add_row(*map(literal, [each, *map(str, numbers), *size, state]))
        lines += [
            *found.damage[: None if name else MAX_FILES_NAMED],
            *(f"{each}: {s}" for s in status["silent"]),
        ]
    console.print(table)
    if name:
        header, *rows = found.scores
        scores = _table(*header)
        for row in rows:
            scores.add_row(*map(literal, row))
        console.print("", literal(found.title, "bold"), scores, sep="\n")
        lines += found.notes
        if (output := output_file(workspace / name)).exists():
            lines.append(f"What it printed when last detached is in {output}")
    for line in lines:
        console.print(literal(line), soft_wrap=True)


def show_list(workspace: Folder, console: Console) -> None:
    table = _table("bundled sweep", "")
    for name, description in bundled_descriptions().items():
        table.add_row(name, literal(description))
    console.print(table, "")
    show_status(workspace, None, console, sizes=True)


def bundled_descriptions() -> dict[str, str]:
    """Each is one line. Parsing the files would take longer than all the rest of `list`."""
    texts = {path.stem: path.read_text("utf-8") for path in sorted(bundled("tuning").glob("*.yaml"))}
    return {name: "".join(re.findall(r'(?m)^description: "?(.*?)"?$', text)) for name, text in texts.items()}


def show_log(workspace: Folder, name: str, arm: str | None, seed: int | None, follow: bool) -> None:
    """Without an arm or a seed: the first run that failed, or else the first under way, or the first."""
    found, stored = _overview(workspace, name, scores=False), Runs(workspace / name)
    if found.damage:
        warnings.warn(warning(found.damage), Notice, stacklevel=1)
    if arm and arm not in found.arms:
        raise InputError(f'{name} has no arm "{arm}"{suggestion(arm, found.arms)}')
    arms = {arm: found.arms[arm]} if arm else found.arms
    runs = [(each, key, *run) for each, (key, own) in arms.items() for run in own]
    if not (chosen := [run for run in runs if seed in (None, run[2])]):
        raise InputError(f'"{runs[0][0]}" has no seed {seed}; its first is {runs[0][2]}')
    order = ["training", "pending"] if follow else ["failed", "training"]
    likely = (each for each in order if found.counts[each] or lock_holder(workspace / name))
    fitting = (run for each in likely for run in chosen if outcome(stored.record(run[3]), run[1]) == each)
    arm, key, seed, run = next(fitting, chosen[0])
    print(f"{arm} seed {seed}:", file=sys.stderr)
    shown = 0
    while True:
        driven = follow and lock_holder(workspace / name) is not None
        more_to_come = driven and outcome(stored.record(run), key) in order
        log = stored.log(run)
        sys.stdout.buffer.write(log.since(shown).encode())
        sys.stdout.flush()
        shown = log.length
        if not more_to_come:
            break
        time.sleep(0.5)
    if not shown:
        print("It has printed nothing.", file=sys.stderr)


def stop(workspace: Folder, name: str) -> str:
    """Returns once its driver has ended."""
    require_sweep(workspace, name)
    if not (driver := lock_holder(folder := workspace / name)):
        return f"{name} is not running."
    if not requests.ask(folder, driver, {"stop": True}):
        return f"{name} has just ended."
    requests.wait_for_end(folder, driver)
    return f"Stopped {name}. What was done is stored: run it again to go on."


def output_file(folder: Folder) -> Path:
    """Where a detached driver prints."""
    return (folder.local or cache_path() / "output" / digest(folder.location)) / OUTPUT


def _overview(workspace: Folder, name: str, scores: bool) -> Overview:
    require_sweep(workspace, name)
    if found := Overview.read(workspace / name):
        return found
    from trustlab.store.sweep import Sweep
    from trustlab.sweep.outputs import make_overview

    return make_overview(Sweep.open(workspace.location, name, checked=False), scores=scores)


def _status(folder: Folder) -> dict[str, Any]:
    """What its driver last wrote, if it has one."""
    status: dict[str, Any] = {"running": 0, "silent": [], "state": ""}
    if driver := lock_holder(folder):
        if (found := formats.peek(folder, STATUS)) and found["updated"] > driver.since:
            status |= found
        left = status.get("seconds_left")
        status["state"] = f"about {duration(left)} left" if left else "running"
    return status


def _table(*headings: str) -> Table:
    table = Table(*headings, box=None, pad_edge=False)
    table.columns[0].no_wrap = True
    return table
