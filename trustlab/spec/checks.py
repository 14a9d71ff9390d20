"""Checks of a study that take the whole spec: its tasks, the ends of its ranges, and what PBT can vary."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from trustlab.errors import InputError
from trustlab.plugin import Train, installed, trainer_of
from trustlab.plugin.defaults import models_in
from trustlab.plugin.run import Arm
from trustlab.spec.document import chosen_by
from trustlab.spec.resolve import WHAT_MAY_CHANGE, may_change
from trustlab.spec.search import ArmSearch, rungs_for
from trustlab.wording import suggestion

if TYPE_CHECKING:
    from trustlab.spec.sweep import Spec


def check_study(spec: "Spec") -> None:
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
    for contender in spec.contenders:
        for task in spec.tasks:
            _check_ranges(spec, contender, task)


def range_ends(spec: "Spec") -> list[Arm]:
    """Stand-ins for the points that a study has yet to propose: each choice, and the ends of each range."""
    arms = []
    for contender in spec.contenders if spec.outline.search else ():
        ends = contender.search.extremes()
        for key, values in ends.items():
            for value in values:
                point = {other: each[0] for other, each in ends.items()} | contender.search.context(key)
                with suppress(InputError):  # A study doesn't train a combination that is invalid.
                    overrides = contender.search.applying(point | {key: value})
                    arms.append(spec.arm("", overrides, arm=contender.arm, task=spec.tasks[0]))
    return arms


def _check_ranges(spec: "Spec", contender: ArmSearch, task: str | None) -> None:
    search, refuse = contender.search, contender.written.refuse
    own = spec.arm("", {}, arm=contender.arm, task=task).settings
    if search.pruning and search.pruning.by == "steps" and (own.train.steps == 1 or own.parent):
        needs = 'no "train.changes"' if own.parent else '"train.steps": the step of a run\'s last report'
        raise refuse(("pruning",), f"pruning by steps needs {needs}")
    if population := search.sampler == "pbt" and bool(search.ranges):
        fixed = own.replacing(train=Train(steps=own.train.steps, horizon=own.train.span))
        if reason := trainer_of(own).cannot_continue(fixed):
            raise refuse(("sampler",), f"pbt needs runs that go on from each other, but {reason}")
        if own.parent or own.train.steps < search.rounds:
            raise refuse(
                ("sampler",), 'pbt needs "train.steps" of at least its "rounds", and no "train.changes"'
            )
    for key, values in search.extremes().items():
        if task and key in ("env.id", "env"):
            raise refuse((key,), f'"env" lists the tasks, so "{key}" can\'t be searched too')
        context: dict[str, Any] = search.context(key)
        for value in values:
            point = spec.arm(
                "", context | {key: value}, arm=contender.arm, task=task, at=contender.place(key)
            )
            if population and not may_change(key, value, own, point.settings):
                raise refuse((key,), f'pbt can\'t change "{key}" on the way: {WHAT_MAY_CHANGE}')


# JOINED Keys that switch a part of an agent on by the way: `agent.trust.interval` makes plain PPO
# into SD-PPO.


class Case(NamedTuple):
    """One preset of one arm, and the keys that are laid over it."""

    agent: Mapping[str, Any]
    """The `agent` section with the arm's keys and the preset."""
    own: Sequence[str]
    """The dotted keys that the arm sets."""
    varied: Mapping[str, str]
    """The keys of a grid or a search that apply to it, and where each was written."""


class Switch(NamedTuple):
    message: str
    misnames: bool
    """Whether arms would go by the name of a preset that they no longer are, for a varied key's sake."""


def switches(cases: Sequence[Case], remedy: str) -> Iterator[Switch]:
    """An optional part that the spec or an arm writes out for its own preset is meant."""
    plugins = installed()
    cases = [case for case in cases if chosen_by(case.agent) in ("preset", None)]
    names = [str(case.agent.get("preset", plugins.default_preset)) for case in cases]
    presets = {name: plugins.presets[name] for name in names if name in plugins.presets}
    for case, name in zip(cases, names, strict=True):
        fields = plugins.agents[presets[name]["kind"]].model_fields if name in presets else {}
        for field, about in fields.items():
            part = f"agent.{field}"
            optional = about.default is None and any(models_in(about.annotation))
            meant = part in case.varied or any(f"{key}.".startswith(f"{part}.") for key in case.own)
            if not optional or meant or presets[name].get(field) is not None:
                continue
            effect = f'switches "{part}" on in the preset {name}, which has none: such a run is not {name}'
            if case.agent.get(field) is not None:
                if any(field in preset for preset in presets.values()):
                    yield Switch(
                        f'The spec\'s own "agent" {effect}. Move it to the arms that need it.', False
                    )
            elif key := next((key for key in case.varied if key.startswith(f"{part}.")), None):
                fix = remedy if len(presets) > 1 else f'Choose a preset that has it, or write "{part}: {{}}"'
                yield Switch(f'{case.varied[key]}: "{key}" {effect}. {fix}.', len(presets) > 1)
