"""From a spec to the sweep that it asks for, before anything is trained or written."""

import os
import shlex
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from trustlab.errors import InputError, Notice
from trustlab.plugin import trainer_of
from trustlab.plugin.run import Arm
from trustlab.plugin.settings import UpdatePath
from trustlab.spec.checks import preset_warnings
from trustlab.spec.document import as_document, flatten
from trustlab.spec.load import Source, bundled_sweeps, load
from trustlab.spec.resolve import restore, with_current_defaults
from trustlab.spec.sweep import Spec
from trustlab.store import migration
from trustlab.store.files import Folder
from trustlab.store.integrity.databases import MLFLOW
from trustlab.store.integrity.ownership import require_own_folder
from trustlab.store.run import provenance
from trustlab.store.run.records import Runs
from trustlab.store.sweep import Manifest, Sweep, read_manifest, sweep_names
from trustlab.store.userfiles import sources
from trustlab.sweep.messages import say
from trustlab.sweep.planning.jobs import ancestors
from trustlab.sweep.planning.outdated import Review, changed_data
from trustlab.wording import shown

IN_A_JOB = "/runtime_resources/working_dir_files/"
"""In the path of any Ray job's working folder, whether that was uploaded or fetched from an address."""
MAX_ARMS_COMPARED, MAX_NAMED = 100, 12


def find_spec(source: Source, assignments: Sequence[str], workspace: Folder) -> Spec:
    """A file, a bundled sweep or a stored one, in that order."""
    if (
        not isinstance(source, str)
        or os.path.isfile(source)  # noqa: PTH113
        or source in bundled_sweeps()
        or source not in sweep_names(workspace)
    ):
        return load(source, assignments)
    sweep = Sweep.open(workspace.location, source, checked=False)
    manifest, data = sweep.manifest, dict[str, str]()
    if manifest.imported:
        raise InputError(f"{source} has nothing to train. To read its logs again: {manifest.command}")
    for settings in (arm.settings for arm in sweep.arms):
        for key, path in settings.data_files().items():
            data |= dict.fromkeys((Path(path).name, path), settings.sources[key])
    file = Path(manifest.file) if manifest.file and Path(manifest.file).is_absolute() else None
    folder = file.parent if file else Path(next(iter(manifest.roots), ".")).resolve()
    spec = load(manifest.spec | {"name": source}, assignments, folder, data)
    spec.file, spec.secrets = file, sweep.secrets | spec.secrets
    return spec


def prepare(spec: Spec, workspace: Folder, command: str | None = None, keep_runs: bool = False) -> Sweep:
    """The sweep with the spec's arms, over those of its folder's runs that are current."""
    if workspace.local and IN_A_JOB in workspace.location:
        raise InputError(
            "in a Ray job, a relative workspace would lie in the job's temporary copy of the working folder "
            "and be lost with it: give --workspace an absolute path that every node sees, or s3://..."
        )
    folder, outline = workspace / spec.name, spec.outline
    for path in (workspace.local, folder.local):
        if path and path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file, so it can't hold results: choose another name or workspace")
    require_own_folder(folder)
    refuse_others_database(workspace)
    before = read_manifest(folder)
    if before and before.imported:
        raise InputError(f'"{spec.name}" in {workspace} is a sweep of imported runs: choose another name')
    stored = (folder / "runs").names() if before else []
    differences = _keep_defaults(spec, before, Runs(folder)) if before and stored else []
    if before:
        _refuse_namesake(spec, before, folder, stored)
        if message := changed_data(spec, before, {*stored}, keep_runs):
            say(message)
    for warning in preset_warnings(spec):
        if warning.misnames and not (before and _varies_alike(before.spec, spec.written)):
            raise InputError(warning.message)
        warnings.warn(warning.message, Notice, stacklevel=1)
    for settings in (arm.settings for arm in spec.arms if arm.settings.train.steps > arm.settings.train.span):
        for key in trainer_of(settings).schedules(settings):
            message = f'"train.steps" goes past "train.horizon", where what "{key}" changes stays as it ended'
            warnings.warn(message, Notice, stacklevel=1)
    if outline.search:
        spec.objectives()  # Refuses one whose goal is unclear, before anything is written.
    if before and spec.stored is not None:
        roots, cwd, commit = before.roots, before.cwd, before.commit
    else:
        homes = sources.code_folders((arm.settings for arm in spec.arms), spec.folder)
        roots, cwd, commit = [*map(str, homes)], str(Path.cwd()), provenance.commit(homes[0])
    manifest = Manifest(
        name=spec.name,
        arms=spec.arms,
        spec=spec.written,
        command=command or f"trustlab run {shlex.quote(spec.name)}",
        metric=spec.metric,
        higher_is_better=spec.higher_is_better(spec.metric),
        update=_update_path(spec, before if stored else None),
        device=outline.device,
        provenance=provenance.versions() | commit,
        complete=not (outline.search or outline.until),
        roots=roots,
        cwd=cwd,
        sources=before.sources if before else {},
        revision=before.revision if before else "",
        extra_evaluations=before.extra_evaluations if before else [],
        defaults=spec.defaults,
        told=differences,
        file=_file(spec) or (before.file if before else None),
        migrated=True,
    )
    sweep = Sweep(workspace, manifest)
    sweep.recovering, sweep.secrets, sweep.live = True, spec.secrets, spec.stored is None
    if any(arm.settings.brings_code for arm in spec.arms):
        copies = sources.copies(project := sweep.project, sources.program_files(project))
        digests = {name: project.state(name) or "" for name in copies}
        sweep.manifest = replace(manifest, sources=digests)
        spec.files |= {digests[name]: copy for name, copy in copies.items()}
    review = Review(sweep, keep_runs)
    say(*review.messages(before))
    review.assume()
    return sweep


def refuse_others_database(workspace: Folder) -> None:
    """MLflow's own default is an `mlflow.db` in the working folder, which may be given as the workspace."""
    if os.environ.get("MLFLOW_TRACKING_URI") or not workspace.local or not workspace.stamp(MLFLOW):
        return
    marked = workspace.stamp(f"{MLFLOW}.lock") or f"{MLFLOW}*".encode() in (
        workspace.read(".rayignore") or b""
    )
    if not marked and not sweep_names(workspace):
        raise InputError(
            f"{workspace}/{MLFLOW} wasn't made by trustlab, so it is left alone: choose another "
            f"--workspace, or have sweeps added to it with MLFLOW_TRACKING_URI=sqlite:///{workspace}/{MLFLOW}"
        )


def _file(spec: Spec) -> str | None:
    """A job's folder is another each time."""
    return (spec.file.name if IN_A_JOB in str(spec.file) else str(spec.file)) if spec.file else None


def _refuse_namesake(spec: Spec, before: Manifest, folder: Folder, stored: list[str]) -> None:
    """Another file that happens to have the sweep's name would take its results and its report over."""
    first, second = before.file or migration.spec_file(before), _file(spec)
    if not first or not second or first == second or not stored:
        return
    both_here = all(Path(each).is_absolute() and Path(each).is_file() for each in (first, second))
    if Path(first).samefile(second) if both_here else Path(first).name == Path(second).name:
        return
    if before.spec == spec.written or {run.id for arm in spec.arms for run in arm.runs}.intersection(stored):
        return
    raise InputError(
        f'the sweep "{spec.name}" in {folder} is that of {first}, and {second} has the same name but none of '
        f"its runs: give {Path(second).name} another name, or first delete that sweep"
    )


def _varies_alike(stored: dict[str, Any], written: dict[str, Any]) -> bool:
    """A sweep that was begun before such specs were refused may go on."""
    ranges = [
        {key: v for key, v in (each.get("search") or {}).items() if "." in key} for each in (stored, written)
    ]
    return ranges[0] == ranges[1] and all(stored.get(key) == written.get(key) for key in ("grid", "arms"))


def _update_path(spec: Spec, before: Manifest | None) -> UpdatePath:
    """The two paths round differently, so a sweep keeps the one that its first run began with."""
    asked, device = "torch" if spec.outline.device == "cuda" else spec.outline.update, spec.outline.device
    if before and (asked not in ("auto", before.update) or device != before.device):
        raise spec.document.refuse(
            ("update",) if device == before.device else ("device",),
            f"{spec.name} began with the {before.update} update on {before.device}, and mixing would change "
            "its results: keep that, or give this sweep another name",
        )
    if before or asked == "torch":
        return before.update if before else "torch"
    if all(trainer.can_fuse() for trainer in {trainer_of(arm.settings) for arm in spec.arms}):
        return "fused"
    if asked == "fused":
        raise spec.document.refuse(("update",), "the fused update needs a C compiler: install gcc or clang")
    print("No C compiler was found, so this sweep uses the slower torch update.", file=sys.stderr)
    return "torch"


def _keep_defaults(spec: Spec, stored: Manifest, runs: Runs) -> list[str]:
    """Has the spec take the stored sweep's defaults. Gives what that changes, and says so once."""
    today, kept = spec.arms[:MAX_ARMS_COMPARED], stored.defaults
    spec.take_defaults(
        with_current_defaults(kept)
        if kept.settings
        else replace(kept, sources=_format_1_sources(stored, runs) | kept.sources)
    )
    pairs = zip(spec.arms, today, strict=False)
    differences = list(dict.fromkeys(each for pair in pairs for each in _differences(*pair)))
    differences += spec.former_goals(stored.metric)
    if set(differences) - set(stored.told):
        named = ", ".join(differences[:MAX_NAMED] + ["and more"] * (len(differences) > MAX_NAMED))
        message = f"{spec.name} keeps the defaults that it was started with: {named}"
        warnings.warn(f"{message}. For today's, give the sweep a new name.", Notice, stacklevel=1)
    return list(dict.fromkeys([*stored.told, *differences]))


def _format_1_sources(stored: Manifest, runs: Runs) -> dict[str, dict[str, str]]:
    """In format 1 an id covered the user's code. It goes on naming that, and records tell of later edits."""
    named = [run for arm in stored.arms for first in arm.runs for run in (first, *ancestors(first))]
    found = []
    for name in set(runs.folder.names()) - {run.id for run in named} if not stored.cwd else ():
        with suppress(InputError, ValueError):  # An earlier spec asked for it, whose plugin may be gone.
            if record := runs.record(name, quiet=True):
                found.append((record.started, restore(record.settings, stored.defaults)))
    settings = [each for _, each in sorted(found, key=lambda pair: pair[0])] + [run.settings for run in named]
    return {each.task_and_agent: each.sources for each in settings if each.sources != each.data}


def _differences(then: Arm, now: Arm) -> Iterator[str]:
    old, new = (
        flatten(
            as_document(each.settings.model_dump(mode="json") | {"eval": each.evaluation.model_dump()}, "")
        )
        for each in (then, now)
    )
    for key in (key for key in old | new if _matters(key, trainer_of(then.settings).needs_task)):
        was, today = (each[key].value if key in each else None for each in (old, new))
        if was != today:
            yield f"{key} is {shown(was)} (now {shown(today)})"


def _matters(key: str, opens_task: bool) -> bool:
    """A script or a function is only told of its task, and is scored by what it reports."""
    if key == "eval.final_stretch":
        return not opens_task
    return key.startswith(("agent.", "env.", "eval.") if opens_task else "agent.")
