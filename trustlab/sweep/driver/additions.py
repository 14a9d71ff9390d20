"""Adding seeds and arms to a sweep while its driver is at work."""

from trustlab.errors import InputError
from trustlab.project.reads import changed_files
from trustlab.spec.resolve import SECTIONS
from trustlab.spec.sweep import Spec
from trustlab.store.control import requests
from trustlab.store.control.lock import Driver, already_running
from trustlab.store.integrity.inventory import MAX_FILES_NAMED
from trustlab.store.sweep import Manifest, Sweep, read_manifest
from trustlab.store.userfiles import sources
from trustlab.sweep.messages import say
from trustlab.sweep.planning.preflight import check_runnable
from trustlab.wording import counted

MAY_DIFFER = {*SECTIONS, "seeds", "arms", "grid", "description"}


def offer(spec: Spec, sweep: Sweep, driver: Driver, keep_runs: bool) -> bool:
    """Hands the sweep's new runs to its `driver`. False if that ends first. Raises InputError if it can't."""
    if running := read_manifest(sweep.folder):
        _check(running, sweep.manifest, driver)
    sources.keep(sweep.folder, spec.files)
    request = {"manifest": sweep.manifest.dump(), "live": sweep.live, "keep_runs": keep_runs}
    if (answer := requests.ask(sweep.folder, driver, request)) is None:
        return False
    if "refusal" in answer:
        raise InputError(answer["refusal"])
    say(f"{sweep.name}: {counted(answer['added'], 'run')} added to those that {driver} is training.")
    return True


def accept(sweep: Sweep, request: requests.Request, driver: Driver) -> int:
    """In that driver: stores the arms that were offered, and gives how many runs are new."""
    wanted = Sweep(sweep.workspace, Manifest.restore(request["manifest"]))
    added, wanted.live = _check(sweep.manifest, wanted.manifest, driver), request["live"]
    wanted.secrets |= sweep.secrets
    if any(arm.settings.brings_code for arm in wanted.arms):
        if not request["keep_runs"] and (edited := _edited(sweep, wanted)):
            problem = f"{', '.join(edited[:MAX_FILES_NAMED])} changed since it began"
            advice = "If no result depends on that, add --keep-runs; or else stop it first"
            raise already_running(sweep.name, driver, f"{problem}. {advice}")
        if any(arm.settings.brings_code for arm in sweep.arms):
            sweep.earlier_projects.append(sweep.project)
            if any(arm.settings.loads_code for arm in wanted.arms):
                # A worker that loads the user's code is confined to its first.
                wanted.project = sweep.project
    check_runnable(wanted)
    vars(sweep).update({key: value for key, value in vars(wanted).items() if key in ("project", "secrets")})
    taken = ("arms", "spec", "command", "roots", "cwd", "sources", "file")
    sweep.update(**{key: getattr(wanted.manifest, key) for key in taken})
    return added


def _check(running: Manifest, wanted: Manifest, driver: Driver) -> int:
    """How many runs `wanted` adds, which must be all that it changes."""
    has, asked = ({(r.id, a.result_key) for a in each.arms for r in a.runs} for each in (running, wanted))
    keys = sorted((running.spec.keys() | wanted.spec.keys()) - MAY_DIFFER)
    if any(each.spec.get(key) for each in (running, wanted) for key in ("search", "until")):
        problem = 'a sweep with "search" or "until" takes no additions. Stop it first'
    elif other := [key for key in keys if running.spec.get(key) != wanted.spec.get(key)]:
        problem = f'"{other[0]}" can\'t change meanwhile. Stop it first'
    elif has - asked:
        problem = f"this spec drops or changes {len(has - asked):,} of its runs. Stop it first"
    elif asked == has:
        problem = "this spec adds no run to it"
    else:
        return len(asked - has)
    raise already_running(running.name, driver, problem)


def _edited(sweep: Sweep, wanted: Sweep) -> list[str]:
    """The changed files that runs have read; or might, while an arm has yet to show what it reads."""
    read = dict[str, str]()
    for arm in wanted.arms:
        for record in filter(None, map(sweep.record, arm.runs)):
            read |= record.files
        if all(sweep.outcome(arm, run) != "done" for run in arm.runs):
            read |= sweep.manifest.sources
    return sorted(changed_files(wanted.project, read))
