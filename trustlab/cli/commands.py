"""The service's commands. Each imports what it needs when called, so that `--help` is quick."""

import os
import shlex
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from trustlab.api import open_stored, workspace_or_default
from trustlab.errors import InputError
from trustlab.goal import Goal
from trustlab.plugin.commands import ArmName, ArmSeed, Name, Workspace, console, literal
from trustlab.secrets import scrub

if TYPE_CHECKING:
    from trustlab.store.files import Folder
    from trustlab.store.sweep import Sweep

Assignments = Annotated[
    list[str] | None,
    Parameter(name="--set", json_list=False, help="KEY=VALUE, such as train.steps=1e5. May be repeated."),
]
SpecName = Annotated[str, Parameter(help="A spec file, a W&B sweep file, or the name of a bundled sweep.")]
Verbose = Annotated[bool, Parameter(help="Show Ray's own messages and what workers print.")]
Yes = Annotated[bool, Parameter(name=["--yes", "-y"], help="Don't ask first.")]
Sweeps = Annotated[str | None, Parameter(help="A sweep in the workspace. By default all.")]
NewSpec = Annotated[Path, Parameter(help="The spec to write. Its name names the sweep.")]


def init(
    file: NewSpec = Path("sweep.yaml"),
    /,
    *,
    source: Annotated[
        str | None, Parameter(name="--from", help="A bundled sweep to copy, or a W&B sweep file to convert.")
    ] = None,
) -> None:
    """Write a commented spec to start from, or one from a bundled sweep or a W&B sweep file."""
    from trustlab.spec.starter import write_starter

    write_starter(file, source)
    print(f"Wrote {file}. Edit it, then: trustlab run {shlex.quote(str(file))}")


def run(
    spec: Annotated[
        str, Parameter(help="A spec file, a W&B sweep file, or the name of a bundled or a stored sweep.")
    ],
    /,
    *,
    workspace: Workspace = None,
    assignments: Assignments = None,
    keep_runs: Annotated[
        bool, Parameter(help="The edits since the last run change no result: keep what is trained.")
    ] = False,
    dry_run: Annotated[bool, Parameter(help="Show what would be trained, and write nothing.")] = False,
    detach: Annotated[bool, Parameter(help="Go on in the background, even if the terminal closes.")] = False,
    verbose: Verbose = False,
) -> int:
    """Train the runs that a spec asks for and the workspace lacks, and show the results."""
    from trustlab.sweep.driver import detach as detaching

    pipe = os.environ.pop(detaching.PIPE, None)
    if detach and not (pipe or dry_run):
        return detaching.start()
    from trustlab.sweep.planning.prepare import find_spec

    if os.environ.pop("TRUSTLAB_AWAITS_SECRETS", None):
        from trustlab.sweep.cluster import job_secrets

        job_secrets.receive()
    folder = _folder(workspace)
    checked = find_spec(spec, assignments or (), folder)
    if dry_run:
        from trustlab.sweep.commands.dry_run import show_dry_run

        show_dry_run(checked, folder, console(), keep_runs)
        return 0
    from trustlab.sweep.driver.loop import run_sweep

    shown = [scrub(each) for each in assignments or () if not (each.startswith("search") and "://" in each)]
    command = shlex.join(["trustlab", "run", spec, *(word for each in shown for word in ("--set", each))])
    words = [checked.name, *_elsewhere(folder)]
    detached = detaching.Detached(int(pipe), folder / checked.name, words) if pipe else None
    sweep = run_sweep(checked, folder, command, verbose, _show, keep_runs, detached, wait=False)
    return 1 if sweep.counts["failed"] else 0


def stop(name: Name, /, *, workspace: Workspace = None) -> None:
    """Stop a running sweep as Ctrl-C does, wherever it was started.

    It works from any machine that sees the workspace, and waits for the sweep's end.
    """
    from trustlab.sweep.commands import status

    print(literal(status.stop(_folder(workspace), name)).plain)


def list_sweeps(*, workspace: Workspace = None) -> None:
    """List the bundled sweeps and those in the workspace."""
    from trustlab.sweep.commands.status import show_list

    show_list(_folder(workspace), console())


def status(name: Sweeps = None, /, *, workspace: Workspace = None) -> None:
    """Show the runs done, running and failed, and the time left; with a name, the scores so far."""
    from trustlab.sweep.commands.status import show_status

    show_status(_folder(workspace), name, console())


def logs(
    name: Name,
    /,
    *,
    arm: Annotated[
        str | None, Parameter(help="By default the first with a run that failed or is under way.")
    ] = None,
    seed: Annotated[int | None, Parameter(help="By default that run's.")] = None,
    follow: Annotated[bool, Parameter(name=["--follow", "-f"], help="Go on until the run ends.")] = False,
    workspace: Workspace = None,
) -> None:
    """Show what a run printed.

    That is its last megabyte. The runs of a pack share their output.
    """
    from trustlab.sweep.commands.status import show_log

    show_log(_folder(workspace), name, arm, seed, follow)


def report(name: Name, /, *, workspace: Workspace = None) -> None:
    """Rebuild a sweep's report, figures and tables from its stored results."""
    from trustlab.sweep.outputs import rebuild, save_overview

    sweep = open_stored(name, workspace)
    rebuild(sweep)
    save_overview(sweep)
    _show(sweep)


def evaluate(name: Name, /, *, assignments: Assignments = None, workspace: Workspace = None) -> None:
    """Test stored checkpoints under new conditions (--set eval.KEY=VALUE), and add the results.

    Seeds that are added later are tested under them too.
    """
    from trustlab.sweep.commands.evaluate import evaluate as evaluate_sweep

    sweep = open_stored(name, workspace)
    added = evaluate_sweep(sweep, assignments or ())
    if added:
        print(f"Added to {sweep.folder}/results.csv: {'; '.join(added)}")
    else:
        print("Nothing was added: the finished runs already have these conditions and metrics.")


def ui(
    name: Sweeps = None,
    /,
    *,
    workspace: Workspace = None,
    port: Annotated[int | None, Parameter(help="By default 5000, or any that is free.")] = None,
) -> None:
    """Open the workspace in MLflow, and its studies in optuna-dashboard if that is installed."""
    from trustlab.sweep.commands.ui import serve

    serve(_folder(workspace), name, port)


def submit(
    spec: SpecName,
    /,
    *,
    address: Annotated[str, Parameter(help="The URL of Ray's dashboard, such as http://HOST:8265.")],
    workspace: Workspace = None,
    assignments: Assignments = None,
    include: Annotated[
        list[Path] | None, Parameter(help="A further file or folder to send. May be repeated.")
    ] = None,
    env: Annotated[
        list[str] | None,
        Parameter(
            json_list=False,
            help="NAME=VALUE for the job. May be repeated. Credentials are refused, since Ray shows these to "
            "all its users.",
        ),
    ] = None,
    detach: Annotated[bool, Parameter(help="Print the job's id and return, without following it.")] = False,
) -> int:
    """Run a sweep as a job on a Ray cluster."""
    from trustlab.sweep.cluster.submit import submit as submit_job

    where = workspace_or_default(workspace)
    return submit_job(spec, address, where, assignments or (), include or (), env or (), detach)


def export(
    name: Name,
    folder: Annotated[Path, Parameter(help="A new folder for the checkpoint.")],
    /,
    *,
    arm: ArmName = None,
    seed: ArmSeed = None,
    workspace: Workspace = None,
) -> None:
    """Write one trained policy as an ordinary RLlib RLModule checkpoint."""
    from trustlab.plugin import trainer_of

    sweep = open_stored(name, workspace)
    chosen = sweep.arm(arm)
    trainer = trainer_of(chosen.settings)
    if not trainer.has_policy:
        raise InputError(f'the runs of "{chosen.name}" store no policy to export')
    if folder.exists():
        raise InputError(f"{folder} already exists: name a new folder")
    print(trainer.export(*sweep.trained(chosen, seed), folder))


def import_runs(
    source: Annotated[str, Parameter(help="A folder or file of logs, or MLflow's mlruns, mlflow.db or URL.")],
    /,
    *,
    name: Annotated[str, Parameter(help="The sweep to make.")],
    metric: Annotated[str, Parameter(help="The logged value to compare by.")],
    rename: Annotated[str | None, Parameter(name="--as", help="Call it this, as another sweep does.")] = None,
    pattern: Annotated[str | None, Parameter(help="How paths begin, such as '{arm}/*_{seed}'.")] = None,
    by: Annotated[
        list[str] | None, Parameter(json_list=False, help="A setting that makes arms. May be repeated.")
    ] = None,
    skip: Annotated[
        list[str] | None, Parameter(json_list=False, help="Paths to leave out, with *. May be repeated.")
    ] = None,
    experiment: Annotated[str | None, Parameter(help="MLflow's, if it has several.")] = None,
    step: Annotated[
        str | None, Parameter(help="The column that counts steps, if it has no usual name.")
    ] = None,
    goal: Annotated[Goal | None, Parameter(help="By default as its name says.")] = None,
    score: Annotated[str | None, Parameter(help="As eval.score: last, best or '{last: 10}'.")] = None,
    keep_short: Annotated[bool, Parameter(help="Score runs that end early, which else have failed.")] = False,
    dry_run: Annotated[bool, Parameter(help="Show the grouping, and write nothing.")] = False,
    workspace: Workspace = None,
) -> None:
    """Make a sweep of runs that TensorBoard, CSV files, Stable-Baselines3, W&B or MLflow have logged.

    Importing under the same name again reads the logs anew.
    """
    from trustlab.plugin.importer import Request
    from trustlab.sweep.commands import importing

    request = Request(source, metric, rename, pattern, by or (), skip or (), step, experiment, keep_short)
    folder, command = _folder(workspace), shlex.join(["trustlab", *sys.argv[1:]])
    importing.import_runs(request, folder, name, command, goal, score, console(), None if dry_run else _show)


def video(
    name: Name,
    /,
    *,
    arm: Annotated[str | None, Parameter(help="By default the best.")] = None,
    seed: Annotated[int | None, Parameter(help="By default the arm's median.")] = None,
    episode: Annotated[int, Parameter(help="Which episode to play.")] = 0,
    workspace: Workspace = None,
) -> None:
    """Film a stored policy, and add that to the report and MLflow.

    It shows one greedy episode, of up to 3,000 frames, and is saved in the sweep's videos folder.
    """
    from trustlab.sweep.commands.video import record_video

    print(*record_video(open_stored(name, workspace), arm, seed, episode), sep="\n")


def clean(name: Name, /, *, yes: Yes = False, workspace: Workspace = None) -> None:
    """Remove the runs that a sweep's spec no longer asks for."""
    from trustlab.sweep.commands import cleanup

    print(literal(cleanup.clean(open_stored(name, workspace), partial(_ask, yes))).plain)


def delete(name: Name, /, *, yes: Yes = False, workspace: Workspace = None) -> None:
    """Delete a sweep, with its MLflow experiment and its Optuna studies."""
    from trustlab.sweep.commands import cleanup

    print(literal(cleanup.delete(_folder(workspace), name, partial(_ask, yes))).plain)


def _show(sweep: "Sweep") -> None:
    from trustlab.report import terminal
    from trustlab.store.results.studies import is_study

    found = terminal.outcome(sweep)
    if not (found and is_study(sweep)):  # A study's own tables hold its test scores.
        terminal.show(sweep, console())
    if found:
        console().print(found)
    print(f"\nResults  {sweep.folder}/results.csv\nReport   {sweep.folder}/report.html")
    print("MLflow   trustlab ui", *map(shlex.quote, _elsewhere(sweep.workspace)))


def _elsewhere(workspace: "Folder") -> list[str]:
    return [] if workspace.location == _folder(None).location else ["--workspace", workspace.location]


def _folder(workspace: str | None) -> "Folder":
    from trustlab.store.files import Folder

    return Folder(workspace_or_default(workspace))


def _ask(yes: bool, plan: str) -> bool:
    print(literal(plan).plain, flush=True)
    if yes:
        return True
    print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
    if not (answer := sys.stdin.readline()):
        raise InputError("no answer came, so nothing was removed: answer y, or give --yes")
    return answer.strip().lower() in ("y", "yes")
