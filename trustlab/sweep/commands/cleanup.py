"""`trustlab clean` and `trustlab delete`. Each says what would go, and removes nothing without a yes."""

from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from rich.filesize import decimal as size

from trustlab.errors import InputError, SweepError
from trustlab.plugin.run import Arm
from trustlab.spec.document import as_document, flatten
from trustlab.store import mirror
from trustlab.store.control.lock import lock_sweep
from trustlab.store.files import Folder
from trustlab.store.integrity.inventory import FileList, Inventory
from trustlab.store.integrity.ownership import SET_ASIDE, SweepFiles, require_sweep
from trustlab.store.mirror.address import cause
from trustlab.store.run.records import RECORD
from trustlab.store.sweep import Sweep
from trustlab.sweep.planning.jobs import needed
from trustlab.sweep.planning.outdated import OUTDATED
from trustlab.sweep.study import database
from trustlab.wording import abridged, counted, shown

MAX_NAMED = 20

T = TypeVar("T")
Ask = Callable[[str], bool]
"""Shows what would go, and says whether it may."""


def clean(sweep: Sweep, ask: Ask) -> str:
    """Removes the runs that the latest spec doesn't ask for and the code that only they used."""
    with lock_sweep(sweep.folder, sweep.name):
        sweep = Sweep.open(sweep.workspace.location, sweep.name, checked=False)
        if not sweep.manifest.complete:
            raise InputError(
                f"{sweep.name} is unfinished, and may yet ask for those runs: run it to its end first"
            )
        _refuse_links(sweep.folder / "runs")
        wanted, files = needed(sweep), SweepFiles(sweep.folder)
        runs = sorted({name.split("/")[1] for name in files.ours if name.startswith("runs/")} - wanted)
        records = filter(None, map(sweep.runs.record, wanted))
        used = {*sweep.manifest.sources.values()}
        used |= {each for record in records for each in (record.settings["sources"] | record.files).values()}
        used |= {content for arm in sweep.arms for content in arm.settings.sources.values()}
        places = {*SET_ASIDE, *(f"runs/{run}" for run in runs)}

        def goes(name: str) -> bool:
            top, _, rest = name.partition("/")
            return top in places or f"{top}/{rest.partition('/')[0]}" in places

        sources = {name for name in files.ours if name.startswith("sources/") and name[8:] not in used}
        going = {name: length for name, length in files.ours.items() if name in sources or goes(name)}
        going = {name: length for name, length in going.items() if not files.is_needed(name)}
        only_mirrored = 0 if going else _in_mlflow(mirror.earlier, sweep)
        if not (going or only_mirrored):
            return f"{sweep.name} holds nothing that its spec doesn't ask for."
        outdated = {name.split("/")[1] for name in going if name.startswith(f"{OUTDATED}/")}
        kinds = Counter([*(_differences(sweep, run) for run in runs), *["out of date"] * len(outdated)])
        kinds += Counter({"only in MLflow": only_mirrored})
        lines = [f"  {counted(n, 'run')}: {kind}" for kind, n in kinds.most_common(MAX_NAMED)]
        lines += ["  and more"] * (len(kinds) > MAX_NAMED)
        others = sum(not name.startswith(("runs/", f"{OUTDATED}/")) for name in going)
        what = f"{counted(kinds.total(), 'run')} and {counted(others, 'unused or damaged file')}"
        what += f" ({size(sum(going.values()))})"
        if not ask("\n".join([f"This removes {what} from {sweep.folder} and from MLflow:", *lines])):
            return "Nothing was removed."
        _in_mlflow(mirror.clean, sweep)
        if inventory := Inventory.read(sweep.folder):  # Or it would take them for lost.
            inventory.files = {name: n for name, n in inventory.files.items() if name not in sources}
            inventory.write(sweep.folder)
        for run in runs:
            sweep.runs.folder.remove(f"{run}/{RECORD}")  # First, so that no half of a run counts as done.
            files.remove(f"runs/{run}")
        for name in sources:
            sweep.folder.remove(name)
        for place in SET_ASIDE:
            files.remove(place)
        if inventory:
            left = {name.split("/")[1] for name in files.theirs if name.startswith("runs/")}
            inventory.runs = {run: held for run, held in inventory.runs.items() if run in wanted}
            inventory.runs |= dict.fromkeys(
                left.intersection(runs), FileList()
            )  # What is in these isn't ours.
            inventory.write(sweep.folder)
        return f"Removed {what}.{_kept(sweep.folder, [name for name in files.theirs if goes(name)])}"


def delete(workspace: Folder, name: str, ask: Ask) -> str:
    """Removes a sweep with its mirrors, even one that is too damaged to open."""
    folder = workspace / name
    require_sweep(workspace, name)
    _refuse_links(folder, folder / "runs")
    with lock_sweep(folder, name):
        files = SweepFiles(folder)
        runs = {name.split("/")[1] for name in files.ours if name.startswith("runs/")}
        what = f"{counted(len(runs), 'run')}, {size(sum(files.ours.values()))}"
        if not ask(f"This deletes {folder} ({what}), with its MLflow experiment and its Optuna studies."):
            return "Nothing was deleted."
        try:
            mirror.delete(workspace, name)
            database.delete(workspace, name)
        except Exception as error:
            problem = f"{name} is kept, since its mirrors could not be deleted: {cause(error)}"
            raise SweepError(problem) from None
        # The manifest goes last, so that a delete cut short can be repeated.
        SweepFiles(folder).remove("runs")
    (files := SweepFiles(folder)).remove()
    return f"Deleted {name}.{_kept(folder, files.theirs)}"


def _refuse_links(*folders: Folder) -> None:
    for path in (folder.local for folder in folders):
        if path and path.is_symlink():
            raise InputError(
                f"{path} is a link to {path.resolve()}, which others may use, so nothing was removed: "
                "remove the link yourself, or put that folder in its place first"
            )


def _in_mlflow(action: Callable[[Folder, str], T], sweep: Sweep) -> T:
    try:
        return action(sweep.workspace, sweep.name)
    except Exception as error:
        raise SweepError(f"nothing was removed, since MLflow could not be cleaned: {cause(error)}") from None


def _kept(folder: Folder, names: list[str]) -> str:
    return f" Kept in {folder}, since trustlab didn't make them: {abridged(names, MAX_NAMED)}." * bool(names)


def _differences(sweep: Sweep, run: str) -> str:
    """How a stored run differs from the nearest arm."""
    if not (record := sweep.runs.record(run)):
        return "without a record"
    own = flatten(as_document(record.settings, ""))

    def against(arm: Arm) -> list[str]:
        other = flatten(as_document(arm.settings.model_dump(mode="json"), ""))
        changed = (key for key in own if key in other and own[key].value != other[key].value)
        return [
            f"another {key.partition('.')[2].removeprefix('code/')}"
            if key.startswith("sources.")
            else f"{key}={shown(own[key].value)}"
            for key in changed
        ]

    return ", ".join(min(map(against, sweep.arms[:100]), key=len)[:4]) or "other seeds"
