"""Which factors of a grid matter, alone and in pairs, and the sentences that say so."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, combinations
from typing import Any, NamedTuple

import numpy as np

from trustlab.plugin.run import name_for
from trustlab.report.compare.result import ARM, Effect
from trustlab.report.compare.scores import Labels, Score, Scores, one_score_a_run
from trustlab.report.compare.sentences import number, p_is, with_interval
from trustlab.stats import factorial
from trustlab.stats.differences import holm
from trustlab.wording import enumerated

MOST_SENTENCES = 6
MOST_NUMBERS = 30_000_000
"""In a model's matrix, which has a row for each run."""
NOTABLE = 0.1
"""A share that is not called "no effect", whatever its p."""
UNTOLD = "but these seeds can't tell"


class Design(NamedTuple):
    """Arms that cross their factors."""

    arms: Labels
    levels: dict[str, list[str]]
    own: frozenset[str] = frozenset()
    """The factors that only these arms have."""


def labels_from_names(arms: Iterable[str]) -> Labels:
    """From names such as `ppo lr=0.001 gamma=0.9`."""
    labels = {}
    for arm in arms:
        name, *settings = re.split(r"(?:^| )([\w./-]+)=", arm)
        labels[arm] = {ARM: name} | dict(zip(settings[::2], settings[1::2], strict=True))
    return labels


def find(scores: Scores) -> tuple[list[Effect], list[str]]:
    """The effects on each task, those that matter first; and what they leave out."""
    on: dict[str | None, list[Score]] = defaultdict(list)
    designs = list(_designs(scores.labels))
    for run in one_score_a_run(scores.rows)[0] if designs else ():
        on[run.task].append(run)
    found, notes = list[Effect](), list[str]()
    for task, runs in on.items():
        for design in designs:
            named = task if len(on) > 1 else None
            effects, lacks = _fit(design, [run for run in runs if run.arm in design.arms], named)
            found += effects
            notes += [_placed(lack, named) for lack in lacks]
    adjusted = holm([effect.p for effect in found])
    found = [replace(effect, p_holm=float(p)) for effect, p in zip(found, adjusted, strict=True)]
    found.sort(key=lambda effect: (not effect.matters, effect.matters or len(effect.factors), -effect.share))
    about = found, scores.metric, bool(scores.higher_is_better)
    return [replace(effect, sentence=_sentence(effect, *about)) for effect in found], [*dict.fromkeys(notes)]


def headline(effects: Sequence[Effect]) -> list[str]:
    """The sentences to lead with."""
    said, rest = [effect.sentence for effect in effects[:MOST_SENTENCES]], effects[MOST_SENTENCES:]
    more = f"Other effects tested: {len(rest):,}. Shown to matter: {sum(e.matters for e in rest) or 'none'}."
    return said + [more] * bool(rest)


def _designs(labels: Labels) -> Iterator[Design]:
    """That of all arms, which averages over any arm's own grid; then each of those grids."""
    named: dict[str, dict[str, Mapping[str, str]]] = defaultdict(dict)
    for arm, its in labels.items():
        named[its.get(ARM, "")][arm] = its
    grids = {
        name: {(key, frozenset(levels)) for key, levels in _levels(arms).items()}
        for name, arms in named.items()
    }
    if not any(grids.values()):
        return
    shared, families = set.intersection(*grids.values()), defaultdict[Any, dict](dict)
    for name, grid in grids.items():
        families[frozenset(grid - shared)] |= named[name]
    crossed = {ARM, *(key for key, _ in shared)}
    designs = [Design(labels, {key: each for key, each in _levels(labels).items() if key in crossed})]
    designs += [Design(arms, _levels(arms), frozenset(dict(own))) for own, arms in families.items() if own]
    for design in designs:  # The rows of a random search have settings too, but fill little of their table.
        if design.levels and 2 * len(design.arms) > math.prod(map(len, design.levels.values())):
            yield design


def _levels(arms: Labels) -> dict[str, list[str]]:
    """Of each factor that varies: in order of size if they are numbers, and else as they were written."""
    found = {}
    for key in dict.fromkeys(key for labels in arms.values() for key in labels):
        levels = list(dict.fromkeys(_level(labels, key) for labels in arms.values()))
        found[key] = sorted(levels, key=float) if are_numbers(levels) else levels
    return {key: levels for key, levels in found.items() if len(levels) > 1}


def _level(labels: Mapping[str, str], key: str) -> str:
    return labels.get(key) or "(none)"


def are_numbers(levels: Iterable[str]) -> bool:
    try:
        return all(math.isfinite(float(level)) for level in levels)
    except ValueError:
        return False


def _fit(design: Design, runs: list[Score], task: str | None) -> tuple[list[Effect], list[str]]:
    """One design's effects on one task, without their correction and sentences."""
    keys, levels = list(design.levels), list(design.levels.values())
    place = {
        arm: [each.index(_level(labels, key)) for key, each in design.levels.items()]
        for arm, labels in design.arms.items()
    }
    cells = np.array([place[run.arm] for run in runs], int).reshape(-1, len(keys))
    numbers: dict[object, int] = {}
    seeds = np.array([numbers.setdefault(run.seed, len(numbers)) for run in runs], int)
    values = np.array([run.value for run in runs])
    finished, counts = np.isfinite(values), np.zeros([*map(len, levels)], int)
    np.add.at(counts, tuple(np.unique(np.column_stack([cells, seeds])[finished], axis=0).T[:-1]), 1)

    kept = _complete(counts > 1)
    varied = [factor for factor, each in enumerate(kept) if len(each) > 1]
    if not varied or not all(kept):
        return [], ["the effects of a grid take two finished seeds of each arm"]
    gone = [[f"{key}={x}" for i, x in enumerate(levels[f]) if i not in kept[f]] for f, key in enumerate(keys)]
    left = [*chain(*gone)]
    if finished.sum() * factorial.columns(tuple(map(len, kept))) > MOST_NUMBERS:
        return [], [f"the grid is too large for its effects to be estimated: {len(runs):,} runs"]
    inside = np.all([np.isin(cells[:, factor], each) for factor, each in enumerate(kept)], 0)
    cells = np.column_stack([np.searchsorted(kept[factor], cells[:, factor]) for factor in varied])
    model = factorial.Factorial(*(each[inside & finished] for each in (cells, seeds, values)))

    named = dict.fromkeys(_level(labels, ARM) for labels in design.arms.values())
    effects = []
    for term in model.terms:
        factors = tuple(keys[varied[factor]] for factor in term)
        if design.own and design.own.isdisjoint(factors):
            continue
        shown = tuple([levels[varied[factor]][i] for i in kept[varied[factor]]] for factor in term)
        failed = np.zeros([*map(len, shown)], int)
        np.add.at(failed, tuple(cells[inside & ~finished][:, term].T), 1)
        test, gaps = model.test(term), model.gaps(term)
        effects.append(
            Effect(
                factors=factors,
                task=task,
                within=tuple(named) if design.own else (),
                levels=shown,
                means=model.means(term),
                failed=failed,
                left_out=[level for factor in term for level in gone[varied[factor]]],
                share=test.share,
                p=test.p,
                bound=float(np.max(np.abs(gaps.value) + gaps.half_width())) if gaps.error.any() else math.nan,
            )
        )
    note = "the effects leave out {}, where some arm has under two finished seeds"
    return effects, [note.format(enumerated(left))] if left else []


def _complete(usable: np.ndarray) -> list[list[int]]:
    """The levels that are left when, one by one, those with the most unusable cells have gone."""
    kept = [list(range(size)) for size in usable.shape]
    while not (table := usable[np.ix_(*kept)]).all():
        _, _, factor, level = min(
            (table.take(index, factor).mean(), -len(levels), factor, level)
            for factor, levels in enumerate(kept)
            for index, level in enumerate(levels)
        )
        kept[factor].remove(level)
    return kept


def _sentence(effect: Effect, every: Sequence[Effect], metric: str, higher_is_better: bool) -> str:
    share = f"{effect.share:.0%}" if effect.share >= 0.005 or not effect.share else "under 1%"
    evidence = f"explains {share} of the variation in {metric} ({p_is(effect.p_holm)})"
    if len(effect.factors) == 2:
        return _placed(_interaction(effect, evidence), effect.task, effect.within)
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
        said.append(f"That is on average: its effect depends on {enumerated([*dict.fromkeys(partners)])}")
    if effect.left_out:
        said.append(f"This leaves out {enumerated(effect.left_out)}, for want of finished seeds")
    if lost := [f"{n:,} at {level}" for level, n in zip(levels, effect.failed, strict=True) if n]:
        said.append(f"Failed or diverged runs are left out: {enumerated(lost)}")
    return _placed(f"{_spoken(factor)} {'. '.join(said)}", effect.task, effect.within)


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


def _placed(said: str, task: str | None, within: Sequence[str] = ()) -> str:
    """As a whole sentence, which says where it holds. A key keeps its small first letter."""
    where = [f"on {task}"] * bool(task) + ([f"for {enumerated([*within])}"] if within else [])
    said = ", ".join([*where, said])
    return f"{said[0].upper()}{said[1:]}." if where or said.startswith("the ") else f"{said}."
