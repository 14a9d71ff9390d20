"""`trustlab clean` and `trustlab delete`. Each says what would go, and removes nothing without a yes."""

from collections import Counter
from collections.abc import Callable

from rich.filesize import decimal as size

from trustlab.errors import InputError, SweepError
from trustlab.plugin.arm import Arm
from trustlab.spec.document import given
from trustlab.spec.overrides import flatten
from trustlab.spec.sources import CODE
from trustlab.store import mirror
from trustlab.store.claim import claim
from trustlab.store.files import Folder
from trustlab.store.inventory import Inventory
from trustlab.store.mirror.address import cause
from trustlab.store.sweep import Sweep, sweep_names
from trustlab.sweep.lineage import needed
from trustlab.sweep.mend import ASIDE
from trustlab.sweep.study import database
from trustlab.wording import counted, shown, suggestion

MOST_KINDS = 20

Ask = Callable[[str], bool]
"""Shows what would go, and says whether it may."""


def clean(sweep: Sweep, ask: Ask) -> str:
    """Removes the runs that the latest spec doesn't ask for and the code that only they used."""
    with claim(sweep.folder, sweep.name):
        sweep = Sweep.open(sweep.workspace.location, sweep.name, checked=False)
        if not sweep.manifest.complete:
            raise InputError(
                f"{sweep.name} is unfinished, and may yet ask for those runs: run it to its end first"
            )
        wanted = needed(sweep)
        runs = [run for run in sweep.runs.folder.names() if run not in wanted]
        records = filter(None, map(sweep.runs.record, wanted))
        used = {content for record in records for content in record.settings["sources"].values()}
        used |= {content for arm in sweep.arms for content in arm.settings.sources.values()}
        kept = {f"sources/{content}" for content in used}
        others = {
            f"{top}/{name}": length
            for top in ("sources", ASIDE)
            for name, (length, _) in (sweep.folder / top).files().items()
            if f"{top}/{name}" not in kept
        }
        if not runs and not others:
            return f"{sweep.name} holds nothing that its spec doesn't ask for."
        freed = size(sum(_bytes(sweep.runs.folder / run) for run in runs) + sum(others.values()))
        kinds = Counter(_differences(sweep, run) for run in runs).most_common()
        lines = [f"  {counted(n, 'run')}: {kind}" for kind, n in kinds[:MOST_KINDS]] + ["  and more"] * (
            len(kinds) > MOST_KINDS
        )
        what = f"{counted(len(runs), 'run')} and {counted(len(others), 'unused or damaged file')} ({freed})"
        if not ask("\n".join([f"This removes {what} from {sweep.folder}:", *lines])):
            return "Nothing was removed."
        for run in runs:
            sweep.runs.folder.remove(f"{run}/record.json")  # First, so that no half of a run counts as done.
            (sweep.runs.folder / run).remove_all()
        if inventory := Inventory.read(sweep.folder):  # Or it would take them for lost.
            inventory.files = {name: length for name, length in inventory.files.items() if name not in others}
            inventory.runs = {run: entry for run, entry in inventory.runs.items() if run in wanted}
            inventory.write(sweep.folder)
        for name in others:
            sweep.folder.remove(name)
        (sweep.folder / ASIDE).remove_all()
        return f"Removed {what}."


def delete(workspace: Folder, name: str, ask: Ask) -> str:
    """Removes a sweep with its mirrors, even one that is too damaged to open."""
    if name not in (names := sweep_names(workspace)):
        raise InputError(f'{workspace} has no sweep "{name}"{suggestion(name, names)}')
    folder = workspace / name
    with claim(folder, name):
        what = f"{counted(len((folder / 'runs').names()), 'run')}, {size(_bytes(folder))}"
        if not ask(f"This deletes {folder} ({what}), with its MLflow experiment and its Optuna studies."):
            return "Nothing was deleted."
        try:
            mirror.delete(workspace, name)
            database.delete(workspace, name)
        except Exception as error:
            raise SweepError(
                f"{name} is kept, since its mirrors could not be deleted: {cause(error)}"
            ) from None
        (folder / "runs").remove_all()  # The manifest goes last, so that a delete cut short can be repeated.
    folder.remove_all()
    return f"Deleted {name}."


def _bytes(folder: Folder) -> int:
    return sum(length for length, _ in folder.files().values())


def _differences(sweep: Sweep, run: str) -> str:
    """How a stored run differs from the nearest arm."""
    if not (record := sweep.runs.record(run)):
        return "without a record"
    own = flatten(given(record.settings, ""))

    def against(arm: Arm) -> list[str]:
        other = flatten(given(arm.settings.model_dump(mode="json"), ""))
        changed = (key for key in own if key in other and own[key].value != other[key].value)
        return [
            f"another {key.partition('.')[2].removeprefix(CODE)}"
            if key.startswith("sources.")
            else f"{key}={shown(own[key].value)}"
            for key in changed
        ]

    return ", ".join(min(map(against, sweep.arms[:100]), key=len)[:4]) or "other seeds"
