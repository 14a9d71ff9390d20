"""Working out a sweep's overview."""

import warnings
from collections.abc import Iterator
from contextlib import suppress

from trustlab.errors import InputError, Notice
from trustlab.plugin.arm import Arm
from trustlab.store import findings
from trustlab.store.claim import holder
from trustlab.store.overview import Overview, stamp
from trustlab.store.sweep import Sweep
from trustlab.sweep.outputs import written

MOST_ROWS = 100


def describe(sweep: Sweep, driven: bool = False, scores: bool = True) -> Overview:
    """`driven` says that this process is its driver."""
    counts = sweep.counts
    if driven or counts["pending"] or counts["training"] or not (sweep.manifest.complete and written(sweep)):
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


def keep(sweep: Sweep) -> None:
    """By whoever has changed the sweep, once it is released. Failing only makes `status` slower."""
    with suppress(OSError, InputError, Notice), warnings.catch_warnings():
        warnings.simplefilter("error", Notice)  # Then `status` must find that for itself, and say it.
        if holder(sweep.folder):
            return
        before = stamp(sweep.folder)
        describe(Sweep.open(sweep.workspace.location, sweep.name, checked=False)).write(sweep.folder, before)


def _scores(sweep: Sweep) -> tuple[str, list[list[str]], list[str]]:
    from trustlab.report.summary import headline

    arms = {arm.name: arm for arm in findings.comparable(sweep)}
    table = headline(sweep, list(arms.values()))
    rows = [list(table.header)]
    rows += [
        [name, *(each.replace("unfinished", "to go") for each in rest)]
        for name, *rest in table.rows[:MOST_ROWS]
    ]
    if any(latest := [_under_way(sweep, arms[row[0]]) if row[0] in arms else "" for row in rows[1:]]):
        rows = [
            [*row, cell]
            for row, cell in zip(rows, ["Latest values of those under way", *latest], strict=True)
        ]
    more = f"These are the first {MOST_ROWS} of {len(table.rows):,} arms." * (len(table.rows) > MOST_ROWS)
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
