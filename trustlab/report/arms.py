"""What a report calls its arms, and which of them belong together."""

import json
from collections.abc import Sequence
from typing import Any

from trustlab.report.styles import COLOURS
from trustlab.spec.arm import Arm, name_for

MOST_COLOURED = len(COLOURS)


def name(arm: Arm) -> str:
    """Without its task, so that a method has one name and one colour on all tasks."""
    return arm.method if arm.task else arm.name


def by_task(arms: Sequence[Arm]) -> dict[str, list[Arm]]:
    tasks: dict[str, list[Arm]] = {}
    for arm in arms:
        tasks.setdefault(arm.task or "", []).append(arm)
    return tasks


def setting(arm: Arm, key: str) -> Any:
    """By dotted key. None where the arm has no such setting."""
    value: Any = arm.settings
    for part in key.split("."):
        value = getattr(value, part, None)
    return value


def along(arms: Sequence[Arm], key: str) -> dict[str, list[Arm]]:
    """Groups of arms that differ in the setting `key` alone, named by the labels that they share."""
    *parents, last = key.split(".")
    groups: dict[str, list[Arm]] = {}
    for arm in arms:
        section = dumped = arm.settings.model_dump(mode="json", exclude={"sources"})
        for part in parents:
            section = section.get(part) or {}
        section.pop(last, None)
        groups.setdefault(json.dumps(dumped, sort_keys=True), []).append(arm)
    names = [_shared_name(group, key) for group in groups.values()]
    if len(set(names)) < len(names):
        names = [group[0].name for group in groups.values()]
    return dict(zip(names, groups.values(), strict=True))


def _shared_name(group: list[Arm], key: str) -> str:
    labels = group[0].labels.items()
    return name_for({a: v for a, v in labels if a != key and all(arm.labels.get(a) == v for arm in group)})
