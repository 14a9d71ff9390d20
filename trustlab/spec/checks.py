"""Checks that take the whole spec: its arms, a study's tasks and ranges, and what becomes of presets."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from trustlab.errors import InputError
from trustlab.plugin import installed
from trustlab.plugin.defaults import models_in
from trustlab.plugin.run import Arm
from trustlab.spec.document import chosen_by, flatten
from trustlab.spec.resolve import WHAT_MAY_CHANGE, cannot_continue, may_change
from trustlab.spec.search import ArmSearch, rungs_for
from trustlab.spec.sweep import Spec
from trustlab.wording import suggestion

PRESET = "agent.preset"


def check(spec: Spec) -> None:
    """Raises InputError unless every arm, and each end of every searched range, is valid."""
    names = [arm.name for arm in spec.arms]
    if spec.outline.search:
        _check_study(spec)
    if until := spec.outline.until:
        try:
            until.looks(len(spec.outline.seeds))
            for name in set(until.compare) - set(names):
                raise ValueError(f'"until.compare" names no arm "{name}"{suggestion(name, names)}')
        except ValueError as error:
            raise spec.document.refuse(("until",), str(error)) from None


def _check_study(spec: Spec) -> None:
    search, refuse = spec.outline.search, spec.document.refuse
    assert search
    known = [task for task in spec.tasks if task]
    for name in set(search.test_tasks) - set(known):
        hint = suggestion(name, known) or '; list it under "env"'
        raise refuse(("search", "test_tasks"), f'"{name}" is not among the study\'s tasks{hint}')
    if known and set(search.test_tasks) == set(known):
        raise refuse(("search", "test_tasks"), "every task is held out, which leaves none to tune on")
    try:
        search.held_out(spec.outline.seeds)
    except ValueError as error:
        raise refuse(("search",), str(error)) from None
    seeds, pruning = spec.outline.seeds, search.pruning_for(spec.outline.seeds)
    first = rungs_for(pruning, seeds)[0].runs * (len(spec.tasks) - len(set(search.test_tasks)))
    if search.runs and search.runs < (least := math.ceil(search.fewest_points * first)):
        raise refuse(("search", "runs"), f"it takes {least} runs to compare {search.fewest_points} points")
    if spec.name in search.start_from:
        raise refuse(("search", "start_from"), "a study can't start from itself; raise its budget to go on")
    for searched in spec.arm_searches:
        for task in spec.tasks:
            _check_ranges(spec, searched, task)


def _check_ranges(spec: Spec, searched: ArmSearch, task: str | None) -> None:
    search, refuse = searched.search, searched.written.refuse
    own = spec.point(searched.arm, task, {}).settings
    if search.pruning and search.pruning.by == "steps" and (own.train.steps == 1 or own.parent):
        needs = 'no "train.changes"' if own.parent else '"train.steps": the step of a run\'s last report'
        raise refuse(("pruning",), f"pruning by steps needs {needs}")
    if population := search.sampler == "pbt" and bool(search.ranges):
        if reason := cannot_continue(own):
            raise refuse(("sampler",), f"pbt needs runs that go on from each other, but {reason}")
        if own.parent or own.train.steps < search.rounds:
            raise refuse(
                ("sampler",), 'pbt needs "train.steps" of at least its "rounds", and no "train.changes"'
            )
    for key, values in search.ranges.items():
        if task and key in ("env.id", "env"):
            raise refuse((key,), f'"env" lists the tasks, so "{key}" can\'t be searched too')
        context, place = search.context(key), searched.written.place((key,))
        for value in values.extremes():
            point = spec.point(searched.arm, task, context | {key: value}, at=place)
            if population and not may_change(key, value, own, point.settings):
                raise refuse((key,), f'pbt can\'t change "{key}" on the way: {WHAT_MAY_CHANGE}')


def range_ends(spec: Spec) -> list[Arm]:
    """Stand-ins for the points that a study has yet to propose: each choice, and the ends of each range."""
    arms = []
    for searched in spec.arm_searches if spec.outline.search else ():
        search = searched.search
        firsts = {key: values.extremes()[0] for key, values in search.ranges.items()}
        for key, values in search.ranges.items():
            for value in values.extremes():
                with suppress(InputError):  # A study doesn't train a combination that is invalid.
                    overrides = search.applying(firsts | search.context(key) | {key: value})
                    arms.append(spec.point(searched.arm, spec.tasks[0], overrides))
    return arms


class PresetWarning(NamedTuple):
    """A key switches a part of an agent on, though it seems only to adjust it.

    For example, `agent.trust.interval` makes plain PPO into SD-PPO.
    """

    message: str
    misnames: bool
    """Whether arms would go by the name of a preset that they no longer are, for a varied key's sake."""


class _Case(NamedTuple):
    """One preset of one arm, and the keys that are laid over it."""

    preset: str
    agent: Mapping[str, Any]
    """The `agent` section with the arm's keys."""
    own: Sequence[str]
    """The dotted keys that the arm sets."""
    varied: Mapping[str, str]
    """The keys of a grid or a search that apply to it, and where each was written."""


def preset_warnings(spec: Spec) -> list[PresetWarning]:
    """An optional part that the spec or an arm writes out for its own preset is meant, and gets none."""
    plugins, found = installed(), []
    cases = [case for case in _cases(spec) if case.preset in plugins.presets]
    presets = {case.preset: plugins.presets[case.preset] for case in cases}
    remedy = 'Set it in "arms", for the presets that have that part'
    if spec.outline.search:
        remedy = 'Give its range a condition, such as "when: {agent.preset: NAME}"'
    for name, agent, own, varied in cases:
        for field, about in plugins.agents[presets[name]["kind"]].model_fields.items():
            part = f"agent.{field}"
            optional = about.default is None and any(models_in(about.annotation))
            meant = part in varied or any(f"{key}.".startswith(f"{part}.") for key in own)
            if not optional or meant or presets[name].get(field) is not None:
                continue
            effect = f'switches "{part}" on in the preset {name}, which has none: such a run is not {name}'
            if agent.get(field) is not None:
                if any(field in preset for preset in presets.values()):
                    message = f'The spec\'s own "agent" {effect}. Move it to the arms that need it.'
                    found.append(PresetWarning(message, False))
            elif key := next((key for key in varied if key.startswith(f"{part}.")), None):
                fix = remedy if len(presets) > 1 else f'Choose a preset that has it, or write "{part}: {{}}"'
                found.append(PresetWarning(f'{varied[key]}: "{key}" {effect}. {fix}.', len(presets) > 1))
    return list(dict.fromkeys(found))


def _cases(spec: Spec) -> Iterator[_Case]:
    for arm, presets, varied in _variations(spec):
        layers = spec.layers(arm, None)
        agent, own = spec.sections_under(layers).value["agent"], [key for at in layers for key in flatten(at)]
        if chosen_by(agent) in ("preset", None):
            for preset in presets or [agent.get("preset", installed().default_preset)]:
                yield _Case(str(preset), agent, own, varied)


def _variations(spec: Spec) -> Iterator[tuple[str | None, Sequence[Any] | None, dict[str, str]]]:
    """Each named arm with the presets that it goes through, and where each key that it varies is written."""
    if not spec.outline.search:
        for arm in spec.named_arms:
            grid = spec.grid(arm)
            places = {key: values.place(()) for key, values in grid.items()}
            yield arm, grid[PRESET].value if PRESET in grid else None, places
        return
    for searched in spec.arm_searches:
        presets = searched.search.ranges.get(PRESET)
        for branch in searched.search.branches():
            chosen = (branch[PRESET],) if branch.get(PRESET) else presets.choices if presets else None
            yield searched.arm, chosen, {key: searched.written.place((key,)) for key in branch}
