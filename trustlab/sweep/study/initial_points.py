"""The points that a search tries before its sampler's: the spec's defaults, and earlier sweeps' best."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from trustlab.digests import digest
from trustlab.errors import InputError
from trustlab.plugin.run import Arm
from trustlab.report import summary as naming
from trustlab.report.compare.ranking import compare
from trustlab.report.compare.scores import sweep_scores
from trustlab.spec.document import as_document, flatten
from trustlab.spec.ranges import Range
from trustlab.spec.search import MISSING, ArmSearch
from trustlab.spec.sweep import Spec, label_for
from trustlab.store.files import Folder
from trustlab.store.results import studies
from trustlab.store.sweep import Sweep
from trustlab.sweep.study.points import Goal, Overrides


def initial_points(spec: Spec, searched: ArmSearch, workspace: Folder, goal: Goal) -> list[Overrides]:
    """They may lie outside the ranges. Raises InputError for a sweep that has nothing to start from."""
    search = searched.search
    found = [defaults := _defaults(spec, searched)]
    for name in search.start_from if search.ranges else ():
        try:
            best = _best_settings(Sweep.open(workspace.location, name, checked=False), searched, goal)
            found.append(search.applying(defaults | best))
            _identity(spec, searched, found[-1])
        except InputError as error:
            problem = f'the study can\'t start from "{name}": {error}'
            raise spec.document.refuse(("search", "start_from"), problem) from None
    distinct: dict[str, Overrides] = {}
    for settings in found:
        distinct.setdefault(_identity(spec, searched, settings), settings)
    return list(distinct.values())


def _identity(spec: Spec, searched: ArmSearch, settings: Overrides) -> str:
    return digest([spec.point(searched.arm, task, settings).settings.fingerprint for task in spec.tasks])


def _defaults(spec: Spec, searched: ArmSearch) -> Overrides:
    """Each searched key that can be written out without changing the runs. A script may keep its own."""
    own, found = _identity(spec, searched, {}), {}
    for key, values in searched.search.ranges.items():
        if (value := spec.setting(searched.arm, key)) is MISSING:
            continue
        likely = [_as_drawn(values, value)] if values.holds(value) else values.choices or ()
        for candidate in (*likely, value):
            with suppress(InputError):
                if _identity(spec, searched, {key: candidate}) == own:
                    found[key] = candidate
                    break
    return searched.search.applying(found)


def _as_drawn(values: Range, value: Any) -> Any:
    """1 and 1.0 are one point, which the sampler must know for taken."""
    if not values.holds(value):
        return value
    if values.choices is not None:
        return values.choices[values.choices.index(value)]
    return round(value) if values.int else float(value) if values.step else value


def _best_settings(sweep: Sweep, searched: ArmSearch, goal: Goal) -> Overrides:
    """The values that its best arm has for the searched keys."""
    arm, written, found = _best_arm(sweep, searched.arm, goal), sweep.manifest.spec, {}
    named = (written.get("arms") or {}).get(arm.labels.get("arm")) or {}
    layers = [written, named, arm.settings.model_dump(mode="json")]
    values = {key: each.value for layer in layers for key, each in flatten(as_document(layer, "")).items()}
    for key, bounds in searched.search.ranges.items():
        # A preset leaves no trace in the settings, and others are stored in a longer form than is written.
        listed = (values.get(f"{part}.{key}") for part in ("grid", "search"))
        choices = [
            each for some in (bounds.choices, *listed) if isinstance(some, list | tuple) for each in some
        ]
        chosen = [each for each in choices if label_for(each) == arm.labels.get(key)]
        if chosen or key in values:
            found[key] = _as_drawn(bounds, chosen[0] if chosen else values[key])
    if not found:
        raise InputError(f"its best arm has none of the settings {', '.join(searched.search.ranges)}")
    return found


def _best_arm(sweep: Sweep, name: str | None, goal: Goal) -> Arm:
    """A study's winner, or else the first by this study's objective: of the arms so named, if it has any."""
    arms = studies.comparable_arms(sweep)
    arms = [arm for arm in arms if name and arm.labels.get("arm") == name] or arms
    confirmation = (studies.study(sweep) or {}).get("confirmation") or {}
    winners = [confirmation.get("winner"), *confirmation.get("winners", ())]
    for winner in winners:
        for arm in (arm for arm in arms if winner in (arm.name, arm.method)):
            return arm
    scores = replace(
        sweep_scores(sweep, goal.metric, goal.condition, arms), higher_is_better=goal.higher_is_better
    )
    best = compare(scores).ranking[0]
    return next(arm for arm in arms if naming.display_name(arm) == best)
