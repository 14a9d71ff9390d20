"""`train.changes`: a run whose numbers change on the way is a chain of runs, each the next one's parent."""

from collections.abc import Callable
from dataclasses import replace

from trustlab.plugin import RunSettings, Train, trainer_of
from trustlab.spec.document import Document, given
from trustlab.spec.overrides import overlay
from trustlab.spec.resolve import Resolved

MOST_CHANGES = 50
KEY = ("train", "changes")


def staged(sections: Document, resolve: Callable[[Document], Resolved]) -> Resolved:
    """The settings of the last stage, with the earlier ones as its ancestors."""
    resolved = resolve(sections)
    first, train, place = resolved.settings, resolved.settings.train, sections.place(KEY)
    if train.horizon or train.changes:
        fixed = first.replacing(train=Train(steps=train.steps, horizon=train.span))
        if reason := trainer_of(first).cannot_continue(fixed):
            key = "changes" if train.changes else "horizon"
            raise sections.refuse(("train", key), f'"train.{key}" is of no use here: {reason}')
    if not train.changes:
        return resolved
    if len(train.changes) > MOST_CHANGES:
        raise sections.refuse(KEY, f'"train.changes" may list {MOST_CHANGES} changes')
    parent, start = None, 0
    for change in train.changes:
        at, keys = change.get("at"), {key: value for key, value in change.items() if key != "at"}
        if isinstance(at, bool) or not isinstance(at, int | float) or at % 1 or not start < at < train.steps:
            raise sections.refuse(
                KEY, f'each of "train.changes" needs "at": a step after {start:,} and before {train.steps:,}'
            )
        start = int(at)
        parent = resolved.settings.replacing(train=Train(steps=start, horizon=train.span), parent=parent)
        for key, value in keys.items():
            before = resolved.settings
            sections = overlay(sections, given({key: value}, place))
            resolved = resolve(sections)
            if not may_change(key, value, before, resolved.settings):
                raise sections.refuse(KEY, f'"{key}" can\'t change on the way: {WHAT_MAY_CHANGE}')
    last = resolved.settings.replacing(train=Train(steps=train.steps, horizon=train.span), parent=parent)
    return replace(resolved, settings=last)


WHAT_MAY_CHANGE = "only numbers under agent or env can, and none that decides the size of an array or a loop"


def may_change(key: str, value: object, before: RunSettings, after: RunSettings) -> bool:
    """Runs that may share a pack have states that fit each other. Someone else's code knows its own."""
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    fits = before.shape() == after.shape() or not trainer_of(before).needs_task
    return key.startswith(("agent.", "env.")) and is_number and fits
