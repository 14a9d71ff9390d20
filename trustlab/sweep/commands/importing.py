"""`trustlab import`: a sweep of runs that other tools have logged."""

import re
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

from rich.console import Console
from rich.table import Table

from trustlab import secrets
from trustlab.errors import InputError
from trustlab.goal import unclear, usual_goal
from trustlab.plugin import installed
from trustlab.plugin.commands import literal
from trustlab.plugin.defaults import Defaults
from trustlab.plugin.importer import KIND, ImportedArm, Importer, Request
from trustlab.plugin.run import Arm, name_for
from trustlab.plugin.score import short_name
from trustlab.spec.document import as_document, parse, validate
from trustlab.spec.resolve import restore, with_current_defaults
from trustlab.spec.sections import check_name
from trustlab.store import mirror
from trustlab.store.control.lock import lock_sweep
from trustlab.store.files import Folder
from trustlab.store.integrity.inventory import INVENTORY
from trustlab.store.integrity.ownership import is_sweep, require_own_folder
from trustlab.store.run import provenance
from trustlab.store.run.records import CHECKPOINT, CURVES, LOG, Log, Record
from trustlab.store.sweep import Manifest, Sweep, read_manifest
from trustlab.sweep.driver.recovery import restore_documents
from trustlab.sweep.messages import say
from trustlab.sweep.outputs import save_overview, write_outputs
from trustlab.sweep.planning.prepare import refuse_others_database
from trustlab.wording import counted

MAX_ROWS = 60


def import_runs(
    request: Request,
    workspace: Folder,
    name: str,
    command: str,
    goal: str | None,
    score: str | None,
    console: Console,
    show: Callable[[Sweep], None] | None,
) -> None:
    """Without `show`, which is called once the results are stored, it only shows the grouping."""
    metric = request.rename or request.metric
    if not (goal := goal or usual_goal(short_name(metric))):
        raise InputError(unclear(metric, "add --goal max or --goal min"))
    _check_place(workspace, name)
    importer, defaults = cast(Importer, installed().trainer(KIND)), with_current_defaults(Defaults())
    found, said = importer.find(request, _is_ours)
    rule = {goal: metric} if score == "best" else score and parse(score, "--score").value
    arms = [_arm(each, rule, defaults) for each in found]
    _show_grouping(found, said, console)
    if not show:
        return
    spec = secrets.hidden({"name": name, KIND: {key: v for key, v in asdict(request).items() if v}})[0]
    versions = {"trustlab": provenance.versions()["trustlab"]}
    manifest = Manifest(
        name,
        arms,
        spec,
        secrets.scrub(command),
        metric,
        goal == "max",
        "torch",
        "cpu",
        versions,
        complete=True,
        defaults=defaults,
        migrated=True,
    )
    sweep = Sweep(workspace, manifest)
    with lock_sweep(sweep.folder, name):
        sweep.folder.remove(INVENTORY)  # Every run is written anew.
        sweep.update(complete=False)
        for arm, own in zip(arms, found, strict=True):
            _store(sweep, arm, own, importer)
        sweep.update(complete=True)
        with mirror.mirroring(workspace, name, say):
            write_outputs(sweep, force=True)
            show(sweep)
        sweep.take_inventory(run.id for arm in arms for run in arm.runs)
    save_overview(sweep)


def _check_place(workspace: Folder, name: str) -> None:
    try:
        check_name(name)
    except ValueError as error:
        raise InputError(f"--name: {error}") from None
    require_own_folder(workspace / name)
    refuse_others_database(workspace)
    mirror.check(workspace)
    restore_documents(workspace / name, name)
    if (before := read_manifest(workspace / name)) and not before.imported:
        raise InputError(f'{workspace} has a sweep "{name}" that was trained here: choose another --name')


def _is_ours(path: Path) -> bool:
    """Many programs log to `runs`, which is also the default workspace."""
    return is_sweep(Folder(path)) if path.is_dir() else path.with_name(f"{path.name}.lock").exists()


def _arm(found: ImportedArm, rule: Any, defaults: Defaults) -> Arm:
    name = name_for(found.labels)
    agent = {key: value for key, value in found.settings.items() if key != "preset"}
    # Any other id could name code, or a plugin's task.
    task = found.task if re.fullmatch(r"(ALE/)?[\w.-]+", found.task or "") else None
    sections = {"env": {"id": task or "none"}, "train": {"steps": found.steps}, "sources": {}}
    settings = restore(sections | {"agent": secrets.hidden(agent)[0] | {"kind": KIND, KIND: name}}, defaults)
    with defaults.applied():
        keys = as_document({"score": rule} if rule else {}, "--score")
        evaluation = validate(settings.env.evaluation, keys, "eval")
    return Arm(name, settings, evaluation, tuple(run.seed for run in found.runs), found.labels)


def _store(sweep: Sweep, arm: Arm, found: ImportedArm, importer: Importer) -> None:
    for run, own in zip(arm.runs, found.runs, strict=True):
        snapshot, now = own.snapshot, time.time()
        record = Record(run.seed, arm.settings.model_dump(mode="json"), now, now, notes=snapshot.notes)
        record.reported_steps, record.origins = snapshot.reported_steps, snapshot.origins
        for name in (CHECKPOINT, CURVES, LOG):
            sweep.runs.folder.remove(f"{run.id}/{name}")
        sweep.runs.add_to_log(run.id, Log(0, f"Imported from {own.place}\n".encode(errors="replace")))
        if own.failure and not snapshot.diverged:
            record.error = own.failure
            sweep.runs.save_curves(run.id, snapshot.curves)
            sweep.runs.save(run.id, record)
            continue
        record.steps, record.target, record.diverged = arm.steps, arm.steps, snapshot.diverged
        if not snapshot.diverged:
            record.tests[arm.result_key] = importer.evaluate(run, snapshot, arm.evaluation)
        sweep.runs.save(run.id, record, snapshot)


def _show_grouping(arms: list[ImportedArm], said: list[str], console: Console) -> None:
    runs = [(arm, run) for arm in arms for run in arm.runs]
    table = Table("arm", "seed", "steps", "from", "", box=None, pad_edge=False)
    each = max(1, MAX_ROWS // len(arms))
    for arm in arms:
        for place, run in enumerate(arm.runs):
            if len(runs) <= MAX_ROWS or place < each or run.failure:
                steps = f"{run.snapshot.reported_steps or 0:,}"
                failure = f"Failed: {run.failure}" if run.failure else ""
                table.add_row(*map(literal, (name_for(arm.labels), str(run.seed), steps, run.place, failure)))
    for column in table.columns:
        column.overflow = "fold"
    console.print(table)
    some = f", of which {table.row_count} are shown" * (table.row_count < len(runs))
    for line in (f"{counted(len(arms), 'arm')} and {counted(len(runs), 'run')}{some}.", *said, ""):
        console.print(literal(line), soft_wrap=True)
