"""How a sweep went: what is unfinished or lost, what it cost, and how to reproduce it."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from trustlab.plugin.figures import Block, Listing, Table
from trustlab.plugin.run import Arm
from trustlab.report.summary import LOST
from trustlab.secrets import hidden, scrub
from trustlab.spec.document import as_yaml
from trustlab.store.run import provenance
from trustlab.store.run.records import Record
from trustlab.store.sweep import Sweep
from trustlab.wording import counted, duration

MOST_TRACEBACKS = 5
MOST_NOTES = 20
STATES = {"training": "part-trained", "pending": "not begun"}
_CODES = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|[\x00-\x08]")


def status(sweep: Sweep) -> str:
    counts = {STATES.get(state, state): n for state, n in sweep.counts.items() if n}
    size = f"{counted(len(sweep.arms), 'arm')}, {counted(sum(counts.values()), 'run')}"
    return f"{size}: {', '.join(f'{n:,} {state}' for state, n in counts.items())}." if counts else f"{size}."


def warnings(sweep: Sweep) -> Iterator[str]:
    counts = sweep.counts
    if left := counts["training"] + counts["pending"]:
        yield f"This sweep is unfinished, with {counted(left, 'run')} to go, so its results may still change."
    if lost := counts["failed"] + counts["diverged"]:
        yield f"{counted(lost, 'run')} failed or diverged. Mean scores leave them out: see “Lost runs”."
    versions = [record.provenance for record in _records(sweep).values()] + [sweep.manifest.provenance]
    if changes := provenance.differences_among(versions):
        yield f"Not all runs had the same versions and CPU: {'; '.join(changes)}."


def masked_spec(sweep: Sweep) -> Any:
    """Without the secrets that format 1 stored. From now on `printable` knows those too."""
    return hidden(sweep.manifest.spec)[0]


def printable(text: str) -> str:
    """What a run printed or raised, without secrets, a terminal's codes, or bytes that are no text."""
    return scrub(_CODES.sub("", text)).encode(errors="replace").decode()


def _records(sweep: Sweep) -> dict[str, Record]:
    """By id, since arms may share runs."""
    return {run.id: record for arm in sweep.arms for run in arm.runs if (record := sweep.record(run))}


def steps(arm: Arm, records: list[Record]) -> str:
    """Blank for code that reports none, and is told of none."""
    steps = sum(record.reported_steps or record.steps * (arm.steps > 1) for record in records)
    return f"{steps:,}" if steps or arm.steps > 1 else ""


def lost_runs(sweep: Sweep) -> Iterator[Block]:
    rows, tracebacks = [], Counter[str]()
    for arm in sweep.arms:
        for run in arm.runs:
            outcome, record = sweep.outcome(arm, run), sweep.record(run)
            if record and outcome in LOST:
                error = printable(record.error or "").strip()
                cause = (
                    error.rpartition("\n")[2] if outcome == "failed" else printable(" ".join(record.notes))
                )
                rows.append([arm.name, str(run.seed), outcome, steps(arm, [record]), cause[:300]])
                tracebacks.update([error] if outcome == "failed" else [])
    if rows:
        retried = tracebacks and not sweep.manifest.imported
        caption = "Running the sweep again retries the failed ones." if retried else ""
        header = ["Arm", "Seed", "Outcome", "Steps", "Cause"]
        yield Table("lost", "Failed and diverged runs", caption, header, rows, "lrlrl")
    for error, times in tracebacks.most_common(MOST_TRACEBACKS):
        yield Listing(f"The traceback of {counted(times, 'run')}", error[-20_000:], folded=True)


def cost(sweep: Sweep) -> Iterator[Block]:
    records = _records(sweep).values()
    if not any(record.cpu_seconds for record in records):
        return  # As for runs that were imported.
    seconds = sum(record.cpu_seconds for record in records)
    yield f"Training and testing {counted(len(records), 'run')} took {duration(seconds)} of CPU time."
    rows = []
    for arm in sweep.arms:
        if begun := [record for run in arm.runs if (record := sweep.record(run))]:
            seconds = sum(r.cpu_seconds for r in begun)
            paths = ", ".join(sorted({r.update for r in begun if r.update}))
            times = duration(seconds), duration(seconds / len(begun))
            rows.append([arm.name, str(len(begun)), steps(arm, begun), *times, paths])
    header = ["Arm", "Runs", "Steps", "CPU time", "A run", "Update path"]
    caption = "Runs that train side by side share their time evenly. Start-up and MLflow are not counted."
    yield Table("cost", "Cost of each arm", caption, header, rows, "lrrrrl")


def reproduction(sweep: Sweep) -> Iterator[Block]:
    notes = Counter(
        note for record in _records(sweep).values() if not record.diverged for note in record.notes
    )
    yield from (
        f"Noted by {counted(times, 'run')}: {printable(note)}"
        for note, times in notes.most_common(MOST_NOTES)
    )
    manifest = sweep.manifest
    yield Listing("Command", printable(manifest.command))
    yield Listing("Spec, with any --set applied", as_yaml(masked_spec(sweep)))
    facts = manifest.provenance | {"update": manifest.update, "device": manifest.device}
    yield Listing("Versions", "\n".join(f"{name:<12} {value}" for name, value in facts.items()))
