"""Before anything trains, having each trainer confirm that the settings will arrive as they are meant."""

from collections import defaultdict

from trustlab.errors import InputError
from trustlab.plugin import Run, Trainer, trainer_of
from trustlab.plugin.run import Arm
from trustlab.secrets import scrub
from trustlab.spec.checks import range_ends
from trustlab.spec.sweep import Spec
from trustlab.store.sweep import Sweep, read_manifest
from trustlab.store.userfiles.secrets import with_secrets


def confirm(spec: Spec, sweep: Sweep, every_arm: bool = False) -> dict[str, str]:
    """For the arms that have runs to train. Gives what each will do, by its name, where a trainer says."""
    if spec.outline.search and spec.outline.search.start_from:
        from trustlab.sweep import study

        study.check_starts(spec, sweep)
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
