"""Testing a sweep's stored checkpoints under new conditions."""

from collections.abc import Sequence
from dataclasses import replace

from trustlab.errors import InputError, SweepError
from trustlab.spec.document import Document, as_document, overlay, validate
from trustlab.spec.load import assignment
from trustlab.store import mirror
from trustlab.store.control.lock import lock_sweep
from trustlab.store.run.records import REMEDY
from trustlab.store.sweep import Sweep
from trustlab.sweep.messages import failures, say
from trustlab.sweep.outputs import save_overview, write_outputs
from trustlab.sweep.planning.jobs import missing
from trustlab.sweep.planning.preflight import check_runnable
from trustlab.sweep.worker.pack import train_here


def evaluate(sweep: Sweep, assignments: Sequence[str]) -> list[str]:
    """Adds the results under these `eval.KEY=VALUE` settings, and returns the conditions that gained any.

    The sweep remembers the settings, so runs that finish later are tested under them too.
    """
    keys = _eval_keys(assignments)
    if sweep.manifest.imported:
        raise InputError(f"{sweep.name} is imported: to score it otherwise, import it again with --score")
    for arm in sweep.arms:
        if not type(arm.evaluation).model_fields:
            raise InputError(f"{arm.settings.env.id} has no evaluation settings, so no other conditions")
        validate(
            type(arm.evaluation), overlay(as_document(arm.evaluation.model_dump(), sweep.name), keys), "eval"
        )
    if found := sweep.damage():
        raise SweepError(f"{found[0]}: {REMEDY}")
    mirror.check(sweep.workspace)
    with lock_sweep(sweep.folder, sweep.name):
        sweep = Sweep.open(sweep.workspace.location, sweep.name)
        before = {(condition, metric) for _, _, condition, metric, _ in sweep.rows()}
        if keys.value not in (earlier := sweep.manifest.extra_evaluations):
            extended = replace(sweep.manifest, extra_evaluations=[*earlier, keys.value])
            check_runnable(Sweep(sweep.workspace, extended))
            sweep.update(extra_evaluations=extended.extra_evaluations)
        done = {run.id for arm in sweep.arms for run in arm.runs if sweep.outcome(arm, run) == "done"}
        with mirror.mirroring(sweep.workspace, sweep.name, say) as mirroring:
            failed = train_here(sweep, [job for job in missing(sweep) if job.run.id in done])
            mirroring.changed(done)
            if failed:
                sweep.update(extra_evaluations=earlier)
                raise SweepError("nothing was added, because" + "".join(failures(sweep, failed)))
            write_outputs(sweep)
    save_overview(sweep)
    return list(dict.fromkeys(c for _, _, c, metric, _ in sweep.rows() if (c, metric) not in before))


def _eval_keys(assignments: Sequence[str]) -> Document:
    if not assignments:
        raise InputError('name the new conditions, as in --set "eval.reliabilities=[0.35, 0.65]"')
    keys = as_document({}, "--set")
    for key, value in map(assignment, assignments):
        if not key.startswith("eval."):
            raise value.refuse((), "only eval.KEY can change without training again")
        keys = overlay(keys, value.under(key.removeprefix("eval.")))
    return keys
