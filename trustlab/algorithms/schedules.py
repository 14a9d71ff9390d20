"""Numbers that change in the course of training."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field

from trustlab.plugin import NonNegative, Settings

if TYPE_CHECKING:
    from trustlab.algorithms.settings import OnPolicySettings

LOSS_SETTINGS = ("clip", "value_clip", "value_weight", "entropy_weight")


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _in_order(points: tuple[Any, ...]) -> tuple[Any, ...]:
    if len({isinstance(point, tuple) for point in points}) > 1:
        raise ValueError("give either factors, as in [1, 0], or pairs, as in [[0, 1], [0.5, 1], [1, 0]]")
    if max(share for share, _ in _pairs(points)) > 1:
        raise ValueError("each pair is [share of training, factor], and a share goes from 0 to 1")
    if any(earlier[0] > later[0] for earlier, later in pairwise(_pairs(points))):
        raise ValueError("each pair is [share of training, factor], and the shares must not fall")
    return points


Schedule = Annotated[
    tuple[NonNegative | tuple[NonNegative, NonNegative], ...],
    Field(min_length=2, max_length=1000),
    AfterValidator(_in_order),
]


class Schedules(Settings):
    """Factors that multiply a setting as training goes on, with straight lines between them.

    `[1, 0]` falls to zero; more factors are evenly spaced. Pairs are `[share of training, factor]`.
    """

    lr: Schedule | None = None
    """It replaces `lr_decay`."""
    critic_lr: Schedule | None = None
    """Left out, it is that of `lr`."""
    gamma: Schedule | None = None
    """No factor may take it past 1."""
    gae_lambda: Schedule | None = None
    """No factor may take it past 1."""
    clip: Schedule | None = None
    """Of `clip`."""
    value_clip: Schedule | None = None
    """Of `value_clip`."""
    target_kl: Schedule | None = None
    """Of `target_kl`."""
    value_weight: Schedule | None = None
    """Of `value_weight`."""
    entropy_weight: Schedule | None = None
    """Of `entropy_weight`."""
    max_grad_norm: Schedule | None = None
    """Of `max_grad_norm`."""
    adam_eps: Schedule | None = None
    """Of `adam_eps`."""
    params: dict[str, Schedule] = Field(default={})
    """Of the numbers in `params`, by name."""

    def given(self) -> dict[str, Schedule]:
        """By the setting's key, as `clip` or `params.beta`."""
        own = {name: points for name, points in self if points and name != "params"}
        return own | {f"params.{name}": points for name, points in self.params.items()}


def factor(schedule: Schedule, progress: float) -> float:
    """At that share of training. It is level before the first point and after the last."""
    points = _pairs(schedule)
    if progress < points[0][0]:
        return points[0][1]
    for (start, first), (stop, last) in pairwise(points):
        if progress < stop:
            return first + (last - first) * (progress - start) / (stop - start)
    return points[-1][1]


def factors(schedule: Schedule) -> list[float]:
    return [value for _, value in _pairs(schedule)]


def _pairs(points: tuple[Any, ...]) -> list[tuple[float, float]]:
    return [
        point if isinstance(point, tuple) else (at / (len(points) - 1), point)
        for at, point in enumerate(points)
    ]


class ScheduledValues:
    """The numeric settings of a pack's runs, `[runs]` each, at any share of training."""

    def __init__(self, agents: Sequence["OnPolicySettings"]) -> None:
        self._agents = agents
        self._decays = np.array([agent.lr_decay for agent in agents], np.float64)
        self._schedules = [agent.schedules() for agent in agents]
        self._scheduled = {name for schedules in self._schedules for name in schedules}
        self._changing = self._scheduled | ({"lr", "critic_lr"} if self._decays.any() else set())
        each = [agent.numbers() for agent in agents]
        self.first = {key: np.array([own[key] for own in each], np.float64) for key in each[0]}

    def at(self, name: str, progress: float) -> np.ndarray:
        """`name` is a key of `first`."""
        if name not in self._changing:
            return self.first[name]
        scale: Any = 1 - progress * self._decays if name in ("lr", "critic_lr") else 1
        if name in self._scheduled:
            usual = zip(self._schedules, np.broadcast_to(scale, len(self._agents)), strict=True)
            scale = [factor(own[name], progress) if name in own else plain for own, plain in usual]
        return self.first[name] * scale
