"""A study as a plan: each arm is tuned, all side by side, and then the finalists meet the test seeds."""

from collections.abc import Iterator
from itertools import zip_longest

from trustlab.plugin.run import Arm
from trustlab.spec.sweep import Spec
from trustlab.store.sweep import Sweep
from trustlab.sweep.study.finalists import FinalTest
from trustlab.sweep.study.outcome import write_outcome
from trustlab.sweep.study.points import Goal, Scale
from trustlab.sweep.study.population import Population
from trustlab.sweep.study.time_budget import TimeBudget
from trustlab.sweep.study.tuning import PROPOSALS, Tuning, lacks_runs


def check_starts(spec: Spec, sweep: Sweep) -> None:
    """Raises InputError for a `start_from` that a search yet to begin can't use."""
    for tuning in _tunings(spec, sweep):
        if not tuning.stored["searches"][tuning.identity]:
            tuning.starts  # noqa: B018


def _tunings(spec: Spec, sweep: Sweep) -> list[Tuning]:
    goals = [Goal(each.name, each.metric, each.condition, each.goal == "max") for each in spec.objectives()]
    stored = sweep.read(PROPOSALS) or {"searches": {}}
    return [
        (Population if each.search.sampler == "pbt" and each.search.ranges else Tuning)(
            spec, sweep, each, goals, stored
        )
        for each in spec.arm_searches
    ]


def plan(spec: Spec, sweep: Sweep) -> Iterator[list[Arm]]:
    """Yields all the arms so far whenever some have runs to train, and once more at the end."""
    tunings = _tunings(spec, sweep)
    budget = TimeBudget(tunings)
    for _ in zip_longest(*(tuning.search_steps(budget.runs) for tuning in tunings)):
        write_outcome(spec, sweep, tunings, None)
        with budget.timing(arms := [arm for tuning in tunings for arm in tuning.arms], tuning=True):
            yield arms
    scale = Scale.of([point for tuning in tunings for point in tuning.board.points])
    for tuning in tunings:
        tuning.board.score(scale)
        tuning.mirror()
    finals = FinalTest(tunings, scale, *budget.confirmation())
    if lacks_runs(sweep, finals.arms):
        write_outcome(spec, sweep, tunings, None)
    with budget.timing(finals.arms, tuning=False):
        yield [*(arm for tuning in tunings for arm in tuning.arms), *finals.arms]
    write_outcome(spec, sweep, tunings, finals, budget.warnings())
