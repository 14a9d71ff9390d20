"""Checks that run the user's code or a trainer's, before anything trains."""

import io
import sys
import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout

from trustlab.errors import InputError
from trustlab.plugin import Run, Trainer, task_of, trainer_of
from trustlab.plugin.run import Arm
from trustlab.secrets import scrub
from trustlab.spec.checks import range_ends
from trustlab.spec.sweep import Spec
from trustlab.store.sweep import Sweep, read_manifest
from trustlab.store.userfiles.secrets import require_secrets, with_secrets


def check_runnable(sweep: Sweep) -> None:
    """Refuses what the settings alone can't show to be wrong: an unknown id, a missing extra, bad data."""
    with _scrubbed() if sweep.secrets else nullcontext():
        envs = set()
        for arm in (each for own in sweep.arms for each in (own, *sweep.variants(own))):
            require_secrets(arm.settings, sweep.secrets)
            with sweep.trying(Run(arm.settings, arm.pick(None))) as run:
                settings, trainer = run.settings, trainer_of(run.settings)
                key = (settings.env.model_dump_json(), arm.result_key) if trainer.needs_task else None
                if key and key not in envs:
                    envs.add(key)
                    task_of(settings).check(settings.env, arm.evaluation)
                if any(sweep.outcome(arm, each) != "done" for each in arm.runs):
                    trainer.check_run(run)


@contextmanager
def _scrubbed() -> Iterator[None]:
    """The user's code runs here with its secrets, and may print them or quote them in an error."""
    try:
        with redirect_stdout(printed := io.StringIO()), redirect_stderr(printed):
            yield
    except Exception as error:
        told = "".join(traceback.format_exception(error))
        if scrub(told) == told:
            raise
        raise InputError(scrub(str(error) if isinstance(error, InputError) else told)) from None
    finally:
        sys.stderr.write(scrub(printed.getvalue()))


def confirm(spec: Spec, sweep: Sweep, every_arm: bool = False) -> dict[str, str]:
    """Has trainers confirm that the settings of arms with runs to train will arrive as they are meant.

    Gives what each arm will do, by its name, where its trainer says.
    """
    if spec.outline.search and spec.outline.search.start_from:
        from trustlab.sweep.study.planning import check_starts

        check_starts(spec, sweep)
    if not any(map(_confirms, sweep.arms)):
        return {}
    if not spec.outline.search:
        arms = [arm for arm in sweep.arms if every_arm or _unfinished(sweep, arm)]
    else:
        arms = [] if _study_is_over(spec, sweep) and not every_arm else [*sweep.arms, *range_ends(spec)]
    by_trainer, lines = defaultdict[Trainer, list[Arm]](list), dict[str, str]()
    for arm in filter(_confirms, arms):
        by_trainer[trainer_of(arm.settings)].append(arm)
    for trainer, own in by_trainer.items():
        runs = [
            with_secrets(Run(arm.settings, arm.pick(None), project=sweep.project), sweep.secrets)
            for arm in own
        ]
        try:
            lines |= dict(zip((arm.name for arm in own), trainer.confirm(runs), strict=True))
        except InputError as error:
            raise InputError(scrub(str(error))) from None
    return lines


def _confirms(arm: Arm) -> bool:
    return type(trainer_of(arm.settings)).confirm is not Trainer.confirm


def _study_is_over(spec: Spec, sweep: Sweep) -> bool:
    before = read_manifest(sweep.folder)
    if not (before and before.complete and before.spec == spec.written):
        return False
    return not any(_unfinished(sweep, arm) for arm in before.arms)


def _unfinished(sweep: Sweep, arm: Arm) -> bool:
    """A run that is only to be scored anew starts no program."""
    return not all((record := sweep.record(run)) and (record.tests or record.diverged) for run in arm.runs)
