"""A grid's effects in plain sentences."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from trustlab.plugin.arm import name_for
from trustlab.report.compare_result import ARM, Effect
from trustlab.report.compare_words import listed, number, p_is, with_interval

NOTABLE = 0.1
"""A share that is not called "no effect", whatever its p."""
UNTOLD = "but these seeds can't tell"


def sentence(effect: Effect, every: Sequence[Effect], metric: str, higher_is_better: bool) -> str:
    share = f"{effect.share:.0%}" if effect.share >= 0.005 or not effect.share else "under 1%"
    evidence = f"explains {share} of the variation in {metric} ({p_is(effect.p_holm)})"
    if len(effect.factors) == 2:
        return placed(_interaction(effect, evidence), effect.task, effect.within)
    [factor], [levels] = effect.factors, effect.levels
    if effect.matters:
        ends = np.argsort(effect.means.value)[[-1, 0] if higher_is_better else [0, -1]]
        best, worst = (f"{name_for({factor: levels[i]})}, at {with_interval(effect.mean(i))}" for i in ends)
        said = [f"matters: it {evidence}", f"The best mean is with {best}, and the worst with {worst}"]
    elif math.isnan(effect.bound) and not effect.share:
        said = [f"made no difference to {metric} on any seed"]
    else:
        verdict = "shows no effect" if effect.share < NOTABLE else f"may matter, {UNTOLD}"
        said = [f"{verdict}: it {evidence}", f"It could still change the mean by up to {bound(effect)}"]
    if factor == ARM and any(each.within for each in every):
        said.append("An arm's own grid is averaged over")
    partners = [
        _spoken(other)
        for pair in every
        if pair.matters and pair.task == effect.task and factor in pair.factors
        for other in pair.factors
        if other != factor and effect.within in ((), pair.within)
    ]
    if partners:
        said.append(f"That is on average: its effect depends on {listed([*dict.fromkeys(partners)])}")
    if effect.left_out:
        said.append(f"This leaves out {listed(effect.left_out)}, for want of finished seeds")
    if lost := [f"{n:,} at {level}" for level, n in zip(levels, effect.failed, strict=True) if n]:
        said.append(f"Failed or diverged runs are left out: {listed(lost)}")
    return placed(f"{_spoken(factor)} {'. '.join(said)}", effect.task, effect.within)


def _interaction(effect: Effect, evidence: str) -> str:
    first, second = map(_spoken, effect.factors)
    if not effect.matters:
        verdict = "show no interaction" if effect.share < NOTABLE else f"may interact, {UNTOLD}"
        still = f". One could still change the other's effect by up to {bound(effect)}" * (effect.bound > 0)
        return f"{first} and {second} {verdict}: that {evidence}{still}"
    means, (rows, columns), (varied, held) = effect.means.value, effect.levels, effect.factors
    start, end = max(combinations(range(len(rows)), 2), key=lambda two: np.ptp(means[two[1]] - means[two[0]]))
    changes = means[end] - means[start]
    changes = changes.round(2 - math.floor(math.log10(np.ptp(changes) or 1)))
    most, least = (
        f"{'+' * bool(changes[i] > 0)}{number(changes[i])} with {name_for({held: columns[i]})}"
        for i in (changes.argmax(), changes.argmin())
    )
    return (
        f"the effect of {first} depends on {second}: that {evidence}. From {name_for({varied: rows[start]})} "
        f"to {rows[end]}, the mean changes by {most}, and by {least}"
    )


def bound(effect: Effect) -> str:
    """Without noise, an effect that is not shown is exactly 0."""
    return number(np.nan_to_num(float(f"{effect.bound:.3g}")))


def _spoken(factor: str) -> str:
    return "the arm" if factor == ARM else factor


def placed(said: str, task: str | None, within: Sequence[str] = ()) -> str:
    """As a whole sentence, which says where it holds. A key keeps its small first letter."""
    where = [f"on {task}"] * bool(task) + ([f"for {listed([*within])}"] if within else [])
    said = ", ".join([*where, said])
    return f"{said[0].upper()}{said[1:]}." if where or said.startswith("the ") else f"{said}."
