"""What a report calls its arms, and which of them belong together."""

from collections.abc import Sequence

from trustlab.plugin.arm import Arm


def name(arm: Arm) -> str:
    """Without its task, so that a method has one name and one colour on all tasks."""
    return arm.method if arm.task else arm.name


def by_task(arms: Sequence[Arm]) -> dict[str, list[Arm]]:
    tasks: dict[str, list[Arm]] = {}
    for arm in arms:
        tasks.setdefault(arm.task or "", []).append(arm)
    return tasks
