"""What a sweep leaves for its reader: the results, the report, and the overview that `status` shows."""

import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from trustlab.digests import digest
from trustlab.errors import InputError, Notice
from trustlab.plugin.run import Arm
from trustlab.store import mirror
from trustlab.store.control.lock import lock_holder, lock_sweep
from trustlab.store.control.overview import Overview, stamp
from trustlab.store.integrity.inventory import release_outputs
from trustlab.store.results import studies
from trustlab.store.sweep import MANIFEST, Sweep
from trustlab.sweep.messages import (
    say,
)

STAMP = ".report-of"
"""A digest of what the report was built from, which spares rebuilding it. Empty while it is being built."""
MAX_ROWS = 100


def write_outputs(sweep: Sweep, force: bool = False) -> None:
    results = sweep.results_text()
    stamp = digest([[(sweep.folder.read(MANIFEST) or b"").decode(), results], sweep.counts]).encode()
    current = not force and sweep.folder.read(STAMP) == stamp and "report.html" in sweep.folder.names()
    driver = lock_holder(sweep.folder)
    alone = driver is None or driver.pid == os.getpid()
    if not current:
        sweep.folder.write(STAMP, b"")
        if alone:
            release_outputs(sweep.folder)
    sweep.folder.write("results.csv", results)
    if not current:
        from trustlab.report.build import build

        build(sweep)
        sweep.folder.write(STAMP, stamp)
        if driver and alone:
            sweep.take_inventory(())


def _written(sweep: Sweep) -> bool:
    """False if a driver was killed before it had written the results and the report."""
    return (
        sweep.folder.read(STAMP) != b"" and sweep.folder.read("results.csv") == sweep.results_text().encode()
    )


def rebuild(sweep: Sweep) -> None:
    """`trustlab report`. MLflow follows, unless a driver is at work and will see to that."""
    with ExitStack() as stack:
        with suppress(InputError):
            mirror.check(sweep.workspace)
            stack.enter_context(lock_sweep(sweep.folder, sweep.name))
            stack.enter_context(mirror.mirroring(sweep.workspace, sweep.name, say))
        write_outputs(sweep, force=True)


def make_overview(sweep: Sweep, driven: bool = False, scores: bool = True) -> Overview:
    """`driven` says that this process is its driver."""
    counts = sweep.counts
    if driven or counts["pending"] or counts["training"] or not (sweep.manifest.complete and _written(sweep)):
        state = "stopped: run it again to go on"
    elif sweep.manifest.imported:
        state = "imported"
    else:
        state = "run it again to retry" if counts["failed"] else "finished"
    title, rows, notes = _scores(sweep) if scores else ("", [], [])
    return Overview(
        {str(outcome): n for outcome, n in counts.items()},
        state,
        [] if driven else sweep.damage(),
        title,
        rows,
        [*filter(None, notes), *_lost(sweep)],
        {arm.name: (arm.result_key, [(run.seed, run.id) for run in arm.runs]) for arm in sweep.arms},
    )


def save_overview(sweep: Sweep) -> None:
    """By whoever has changed the sweep, once it is released. Failing only makes `status` slower."""
    with suppress(OSError, InputError, Notice), warnings.catch_warnings():
        warnings.simplefilter("error", Notice)  # Then `status` must find that for itself, and say it.
        if lock_holder(sweep.folder):
            return
        before = stamp(sweep.folder)
        stored = Sweep.open(sweep.workspace.location, sweep.name, checked=False)
        make_overview(stored).write(sweep.folder, before)


def _scores(sweep: Sweep) -> tuple[str, list[list[str]], list[str]]:
    from trustlab.report.summary import headline

    arms = {arm.name: arm for arm in studies.comparable_arms(sweep)}
    table = headline(sweep, list(arms.values()))
    rows = [
        [name, *(each.replace("unfinished", "to go") for each in rest)]
        for name, *rest in table.rows[:MAX_ROWS]
    ]
    rows.insert(0, list(table.header))
    if any(latest := [_under_way(sweep, arms[row[0]]) if row[0] in arms else "" for row in rows[1:]]):
        for row, cell in zip(rows, ["Latest values of those under way", *latest], strict=True):
            row.append(cell)
    more = f"These are the first {MAX_ROWS} of {len(table.rows):,} arms." * (len(table.rows) > MAX_ROWS)
    return table.title, rows, [table.caption, more]


def _under_way(sweep: Sweep, arm: Arm) -> str:
    """Such as `120 to 180, at step 20,000 to 40,000`, from their last checkpoints."""
    runs = (run for run in arm.runs if sweep.outcome(arm, run) == "training")
    curves = ((sweep.runs.stored_curves(run.id) or {}).get(sweep.manifest.metric) for run in runs)
    if not (last := [points[-1] for points in curves if points]):
        return ""
    steps, values = zip(*last, strict=True)
    spans = (
        " to ".join(dict.fromkeys(format(end(numbers), form) for end in (min, max)))
        for numbers, form in ((values, ".4g"), (steps, ","))
    )
    return ", at step ".join(spans)


def _lost(sweep: Sweep) -> Iterator[str]:
    for arm in sweep.arms:
        for run in arm.runs:
            record, outcome = sweep.record(run), sweep.outcome(arm, run)
            if record and outcome in ("failed", "diverged"):
                cause = [*record.notes[-1:], *(record.error or "").strip().splitlines()[-1:]][-1:]
                yield ": ".join([f"{arm.name} seed {run.seed} {outcome}", *cause])
