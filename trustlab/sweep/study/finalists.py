"""What a study trains on its test seeds, and what those say of its finalists."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from trustlab.goal import which_way
from trustlab.plugin.run import Arm
from trustlab.report.compare.ranking import compare
from trustlab.report.compare.result import Comparison
from trustlab.report.compare.scores import Score, Scores
from trustlab.report.compare.sentences import with_interval
from trustlab.spec.search import MISSING, Rung
from trustlab.stats.digits import Digits
from trustlab.stats.intervals import Estimate, mean_interval
from trustlab.store.results.studies import TASK_BEST_LABEL, TEST_LABEL
from trustlab.store.sweep import Sweep
from trustlab.sweep.study.points import Point, Scale
from trustlab.sweep.study.tuning import Tuning, seed_scores

_ALONE = {"better": "beats", "worse": "is worse than", None: "is not shown to beat"}
_AMONG_OTHERS = {"better": "better", "worse": "worse", None: "not shown to differ"}


class Finalist(NamedTuple):
    """A finalist, or the spec's defaults, which have a point only if they are a finalist too."""

    tuning: Tuning
    point: Point | None
    arms: list[Arm]
    """One for each task, held out or not."""

    @classmethod
    def of(cls, tuning: Tuning, point: Point | None, seeds: tuple[int, ...]) -> "Finalist":
        name = f"{point.name if point else 'defaults'}-test"
        arms = [tuning.arm(name, point, task, Rung(seeds, 1.0), tuning=False) for task in tuning.spec.tasks]
        return cls(tuning, point, [replace(arm, labels=arm.labels | TEST_LABEL) for arm in arms])

    @property
    def name(self) -> str:
        return self.arms[0].method if self.arms[0].task else self.arms[0].name

    @property
    def fingerprints(self) -> list[str]:
        return [arm.settings.fingerprint for arm in self.arms]


class TaskBest(NamedTuple):
    """The point that would have won had its task been the only one, on that task."""

    tuning: Tuning
    point: Point
    arm: Arm


class FinalTest:
    """The finalists, the defaults and each task's own best point, as arms on the test seeds."""

    def __init__(self, tunings: Sequence[Tuning], scale: Scale, count: int, seeds: int) -> None:
        """`count` finalists of each arm meet that many of the test `seeds`."""
        self.scale, first = scale, tunings[0]
        self.seeds = first.search.held_out(first.spec.outline.seeds)[:seeds]
        self.finalists = [
            Finalist.of(each, point, self.seeds) for each in tunings for point in each.board.ranked()[:count]
        ]
        """Each arm's, best first."""
        self.defaults = Finalist.of(first, None, self.seeds) if self.finalists and not first.name else None
        for place, final in enumerate(self.finalists if self.defaults else ()):
            if self.defaults and final.fingerprints == self.defaults.fingerprints:
                self.finalists[place] = self.defaults = self.defaults._replace(point=final.point)
                # The defaults are tested anyway, so they leave their place to the next point.
                others = first.board.ranked()[count : count + 1] if first.begins_with_defaults else []
                self.finalists += [Finalist.of(first, point, self.seeds) for point in others]
                break
        self.task_bests = [
            self._task_best(each, index)
            for each in tunings
            if len(each.tasks) > 1 and each.board.ranked()
            for index in range(len(each.tasks))
        ]

    @property
    def tested(self) -> list[Finalist]:
        """The defaults come last."""
        return [
            *(each for each in self.finalists if each is not self.defaults),
            *filter(None, [self.defaults]),
        ]

    @property
    def arms(self) -> list[Arm]:
        tested = [arm for final in self.tested for arm in final.arms]
        runs = {arm.settings.fingerprint for arm in tested}
        return tested + [best.arm for best in self.task_bests if best.arm.settings.fingerprint not in runs]

    def _task_best(self, tuning: Tuning, task: int) -> TaskBest:
        point = tuning.board.best_on(task)
        arm = tuning.arm(f"{point.name}-best", point, tuning.tasks[task], Rung(self.seeds, 1.0), tuning=False)
        return TaskBest(tuning, point, replace(arm, labels=arm.labels | TASK_BEST_LABEL))


class Confirmation:
    """The tuning seeds pick each winner, since picking by the test score would flatter that score in turn.

    The test seeds only strike finalists off, and settle ties.
    """

    def __init__(self, sweep: Sweep, tunings: Sequence[Tuning], finals: FinalTest) -> None:
        self._sweep, self._tunings, self._finals = sweep, tunings, finals
        first = tunings[0]
        self._goals, self._tasks, self._held_out = (
            first.board.goals,
            first.spec.tasks,
            first.search.test_tasks,
        )
        self._found = {final.name: seed_scores(sweep, final.arms, self._goals) for final in finals.tested}
        self._unfailed = {name for name, found in self._found.items() if np.isfinite(found).all()}
        self._entries = {final.name: final for final in finals.tested}
        if first.name:  # An arm whose finalists all fail meets the others even so, and ranks last.
            own = ([final for final in finals.finalists if final.tuning is each] for each in tunings)
            self._entries = {str(some[0].tuning.name): self._pick(some) or some[0] for some in own if some}
        self._comparisons = self._compare(self._tasks)
        ranking = self._comparisons[0].ranking
        self._leader = next((name for name in ranking if self._entries[name].name in self._unfailed), None)
        if defaults := finals.defaults:
            kept = [final for final in finals.finalists if not self._lost(final, defaults)]
            better = [
                each for each in kept if _verdict(self._comparisons[0], each.name, defaults.name) == "better"
            ]
            winner = self._pick(kept) or self._pick([defaults])
            winner = (self._pick(better) or winner) if winner is defaults else winner
            self._leader = winner.name if winner else None

    def _pick(self, finalists: Sequence[Finalist]) -> Finalist | None:
        """The first that failed on no test seed, or the best on those seeds of any that tied with it."""
        unfailed = [final for final in finalists if final.name in self._unfailed]
        tied = [
            each
            for each in unfailed[1:]
            if each.point and unfailed[0].point and each.tuning.board.tied(unfailed[0].point, each.point)
        ]
        return max([*unfailed[:1], *tied], key=self._signed_score, default=None)

    def _signed_score(self, final: Finalist) -> float:
        return float(self._tested(final)[0].value * (1 if self._goals[0].higher_is_better else -1))

    def _lost(self, final: Finalist, defaults: Finalist) -> bool:
        """By any margin: in the mean, or over several tasks in the share of its runs that beat theirs."""
        overall = self._comparisons[0].overall
        chances = [
            edge.improvement.value if edge.a == final.name else 1 - edge.improvement.value
            for edge in (overall.pairs if overall else ())
            if {edge.a, edge.b} == {final.name, defaults.name}
        ]
        behind = self._signed_score(final) < self._signed_score(defaults) or any(p < 0.5 for p in chances)
        return behind and defaults.name in self._unfailed

    @property
    def winners(self) -> list[Finalist]:
        """The one that there is, or each arm's."""
        if not self._leader:
            return []
        return list(self._entries.values()) if self._tunings[0].name else [self._entries[self._leader]]

    def to_json(self) -> dict[str, Any]:
        defaults = self._finals.defaults
        verdicts = [_verdict(c, self._leader, defaults.name) for c in self._comparisons] if defaults else []
        return {
            "winner": self._entries[self._leader].name if self._leader else None,
            "winners": [final.name for final in self.winners],
            "rows": [self._row(final) for final in self._finals.tested],
            "beats_defaults": verdicts[:1] == ["better"] and "worse" not in verdicts,
            "sentence": " ".join(self._sentences()),
            "comparison": self._comparisons[0].to_json(),
            "losses": self._losses(),
        }

    def _compare(self, tasks: Sequence[str | None]) -> list[Comparison]:
        """For each objective."""
        defaults, found = self._finals.defaults, []
        for index, goal in enumerate(self._goals):
            rows = [
                Score(name, seed, value, task)
                for name, final in self._entries.items()
                for task, values in zip(self._tasks, self._found[final.name][index], strict=True)
                for seed, value in zip(final.arms[0].seeds, values, strict=True)
                if task in tasks
            ]
            found.append(
                compare(Scores(rows, goal.name, goal.higher_is_better), defaults.name if defaults else None)
            )
        return found

    def _tested(self, final: Finalist) -> list[Estimate]:
        """On the tasks that were tuned on, and in the units of tuning."""
        tuned = [task not in self._held_out for task in self._tasks]
        return [mean_interval(each) for each in self._finals.scale.pooled(self._found[final.name][:, tuned])]

    def _row(self, final: Finalist) -> dict[str, Any]:
        tuning, point = final.tuning, final.point
        own = {key: tuning.spec.setting(tuning.name, key) for key in tuning.search.ranges}
        overrides = tuning.overrides(point) if point else {}
        by_task = zip(self._tasks, self._found[final.name].swapaxes(0, 1), strict=True)
        return {
            "arm": final.name,
            "of": tuning.name,
            "point": point.number if point else None,
            "settings": point.lineage[0].settings if point else {},
            "changes": overrides.get("train.changes", []),
            "defaults": {key: value for key, value in own.items() if value is not MISSING},
            "tuning": [estimate._asdict() for estimate in tuning.board.estimates(point)] if point else None,
            "test": [estimate._asdict() for estimate in self._tested(final)],
            "tasks": {task: [mean_interval(s)._asdict() for s in found] for task, found in by_task if task},
        }

    def _losses(self) -> list[dict[str, Any]]:
        """What a task's own best point gains on the winner there, in the first objective, seed by seed."""
        sign, losses = 1 if self._goals[0].higher_is_better else -1, []
        for winner in self.winners:
            for best in (best for best in self._finals.task_bests if best.tuning is winner.tuning):
                own = seed_scores(self._sweep, [best.arm], self._goals)[0, 0]
                shared = self._found[winner.name][0, self._tasks.index(best.arm.task)]
                place = {"arm": winner.name, "task": best.arm.task, "point": best.point.number}
                scores = {"own": mean_interval(own), "loss": mean_interval(sign * (own - shared))}
                losses.append(place | {name: each._asdict() for name, each in scores.items()})
        return losses

    def _sentences(self) -> list[str]:
        if not self._leader:
            return ["There is no winner: every finalist failed or diverged on a test seed."]
        winner, defaults = self._entries[self._leader], self._finals.defaults
        rivals = {name: name for name in self._entries if name != self._leader}
        if defaults:
            rivals = {defaults.name: "the defaults"}
        found = [self._arms_sentence(winner) if winner.tuning.name else self._winner_sentence(winner)]
        if winner is defaults:
            return [*found, *(list(self._why_others_lost(winner)) or ["No point did better in tuning."])]
        over = f"Over the {len(self._tasks)} tasks it" if len(self._tasks) > 1 else "It"
        found += self._against(over, rivals, self._comparisons)
        if self._held_out:
            subject = f"On {' and '.join(self._held_out)} alone, which tuning never saw, it"
            found += self._against(subject, rivals, self._compare(self._held_out))
        return [*found, *self._why_others_lost(winner)] if defaults else found

    def _why_others_lost(self, winner: Finalist) -> Iterator[str]:
        """Why the finalists that tuning ranked higher didn't win."""
        reasons, defaults = defaultdict(list), self._finals.defaults
        assert defaults
        for final in takewhile(lambda final: final is not winner, self._finals.finalists):
            reason = "lost to the defaults" if self._lost(final, defaults) else "did worse"
            reason = reason if final.name in self._unfailed else "failed or diverged"
            reasons[reason].append(final.name.removesuffix("-test").replace("defaults", "the defaults"))
        for reason, names in reasons.items():
            yield f"At least as good in tuning, {' and '.join(names)} {reason} on the test seeds."

    def _winner_sentence(self, winner: Finalist) -> str:
        tuning, point, test = winner.tuning, winner.point, self._tested(winner)[0]
        name = f"{'scaled ' * (len(tuning.tasks) > 1)}{self._goals[0].name}"
        tested = f"mean {name} on {test.n} test seeds is {with_interval(test)}."
        if not point or winner is self._finals.defaults:
            return f"The winner is the spec as it stands, with its defaults. Its {tested}"
        what, again = point.name, ""
        if tuning.search.sampler == "pbt":
            what, again = f"the schedule of {what}", "trained from scratch, "
        if (tuned := tuning.board.estimates(point)[0]).n == 1:
            return f"The winner is {what}. {f'{again}its'.capitalize()} {tested}"
        return (
            f"The winner is {what}. Its {tuning.search.score} {name} in tuning was {with_interval(tuned)}, "
            f"and {again}its {tested.replace(f' {name}', '', 1)}"
        )

    def _arms_sentence(self, winner: Finalist) -> str:
        counts = {each.name: sum(not point.parent for point in each.board.points) for each in self._tunings}
        unit = "members" if winner.tuning.search.sampler == "pbt" else "points"
        tried = f"{', '.join(f'{name} on {n}' for name, n in counts.items())} {unit}"
        if len(set(counts.values())) == 1:
            tried = f"each on {counts[winner.tuning.name]} {unit}"
        lost = [str(name) for name in counts if name not in self._entries]
        return (
            f"The arms were tuned, {tried}, and their winners met on {len(winner.arms[0].seeds)} test seeds. "
            + f"No point of {' or '.join(lost)} finished. " * bool(lost)
            + f"{self._leader} leads."
        )

    def _against(self, subject: str, rivals: dict[str, str], comparisons: list[Comparison]) -> list[str]:
        if len(comparisons) == 1:
            way = which_way(comparisons[0].higher_is_better)
            verdicts = {
                called: _verdict(comparisons[0], self._leader, name) for name, called in rivals.items()
            }
            clauses = [
                f"{words} {' and '.join(names)}"
                for verdict, words in _ALONE.items()
                if (names := [called for called in verdicts if verdicts[called] == verdict])
            ]
            return [f"{subject} {', but '.join(clauses)} ({way})."] if clauses else []
        sentences = []
        for name, called in rivals.items():
            clauses = []
            for each in comparisons:
                means = [each.arms[arm].mean for arm in (str(self._leader), name)]
                figures = " against ".join(Digits(means).number(mean.value) for mean in means)
                clause = f"{_AMONG_OTHERS[_verdict(each, self._leader, name)]} in {each.metric}"
                clauses.append(
                    f"{clause} ({f'{figures}; ' * (not each.tasks)}{which_way(each.higher_is_better)})"
                )
            sentences.append(
                f"Against {called}, {subject[0].lower()}{subject[1:]} is {', and '.join(clauses)}."
            )
        return sentences


def _verdict(comparison: Comparison, one: str | None, other: str) -> str | None:
    """Whether the `one` is better or worse than the `other`, if either is shown."""
    for pair in comparison.verdicts:
        if {pair.a, pair.b} == {one, other} and pair.verdict in ("better", "worse"):
            return "better" if (pair.verdict == "better") == (pair.a == one) else "worse"
    return None
