"""Asking Optuna for points, so that they depend on the spec and the scores so far and on nothing else."""

import json
import math
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate, count, islice
from typing import Any, cast
from warnings import catch_warnings, simplefilter

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from trustlab.digests import digest
from trustlab.spec.ranges import Range
from trustlab.spec.search import Search
from trustlab.streams import stream
from trustlab.sweep.study.points import Goal, Leaderboard, Overrides, Point

TPE_TRIES = 5
OTHER_TRIES = 1000
"""How many repeated or invalid points a sampler may offer in a row before it is given up on."""
PERTURBATIONS = 20
NUDGE = 0.15
"""As a share of the range, since a factor suits a learning rate but not a discount."""
DRAWN_ANEW = 0.25


class Space:
    """A search's ranges and points in Optuna's terms.

    Its samplers know only even distributions. So for `sampling`, a shaped range is its quantiles.
    """

    def __init__(self, search: Search, sampling: bool = False) -> None:
        self.ranges, self._applying = search.ranges, search.applying
        self._shaped = {
            key
            for key, values in self.ranges.items()
            if sampling and values.shaped and search.sampler != "grid"
        }
        self.distributions = {
            key: FloatDistribution(0, 1) if key in self._shaped else _distribution(values)
            for key, values in self.ranges.items()
        }

    def settings(self, params: dict[str, Any]) -> Overrides:
        """Every range is drawn from, and then those that don't apply are left out."""
        drawn = {
            key: (_at_quantile if key in self._shaped else _setting)(values, params[key])
            for key, values in self.ranges.items()
        }
        return self._applying(drawn)

    def nudged(self, key: str, setting: Any, share: float) -> Any:
        """A number moved by that signed `share` of its range, and at least to its neighbour if it has one."""
        values = self.ranges[key]
        if values.choices is not None:
            ordered = sorted(cast(tuple[float, ...], values.choices))
            place = ordered.index(setting) + round(math.copysign(max(1, abs(share) * len(ordered)), share))
            return ordered[min(max(place, 0), len(ordered) - 1)]
        assert values.low is not None and values.high is not None
        low, high, step = values.low, values.high, values.step or values.round or int(values.int)
        move = setting * ((high / low) ** share - 1) if values.log else share * (high - low)
        if step:
            move = math.copysign(max(1, round(abs(move) / step)) * step, share)
        return _setting(values, min(max(setting + move, low), high))

    def params(self, settings: Overrides) -> dict[str, Any]:
        """Optuna refuses a value outside its range, as a default may be."""
        return {
            key: (_quantile if key in self._shaped else _param)(values, settings[key])
            for key, values in self.ranges.items()
            if key in settings and values.holds(settings[key])
        }

    def trial(self, settings: Overrides, **fields: Any) -> optuna.trial.FrozenTrial:
        params = self.params(settings)
        distributions = {key: self.distributions[key] for key in params}
        return optuna.trial.create_trial(params=params, distributions=distributions, **fields)

    def grid(self) -> dict[str, list[Any]]:
        return {key: _every_param(values) for key, values in self.ranges.items()}


class Proposer:
    """Never repeats a point, nor proposes one that `is_valid` refuses."""

    def __init__(self, board: Leaderboard, sampler: str, is_valid: Callable[[Overrides], bool]) -> None:
        self.board, self.sampler = board, sampler
        self.search = board.search
        self.space = Space(board.search, sampling=True)
        self.is_valid = is_valid

    def propose(self, size: int, given: Sequence[Overrides] = ()) -> list[Overrides]:
        """Those `given`, then new points: fewer than `size` in all if the ranges have no more to offer."""
        batch = list(given)
        taken = {digest(settings) for settings in (*given, *(point.settings for point in self.board.points))}
        with quiet():
            study = self._history() if self.sampler == "tpe" else None
            for number in range(len(self.board.points) + len(given), len(self.board.points) + size):
                candidates = self._candidates(study, number, len(taken))
                new = next((s for s in candidates if digest(s) not in taken and self.is_valid(s)), None)
                if new is None:
                    break
                batch.append(new)
                taken.add(digest(new))
                if study:
                    study.add_trial(self.space.trial(new, state=TrialState.RUNNING))
        return batch

    def perturbed(self, settings: Overrides, number: int) -> Overrides:
        """For a population's member with that `number`: each value nudged, or now and then drawn anew."""
        random = stream(self.search.sampler_seed, "perturbation", number)
        with quiet():
            for drawn in islice(self._random(self._seed(number)), PERTURBATIONS):
                nudged = {
                    key: self.space.nudged(key, value, float(random.choice([-NUDGE, NUDGE])))
                    if self.search.ranges[key].holds(value)
                    else drawn[key]
                    for key, value in settings.items()
                }
                new = {key: (drawn if random.random() < DRAWN_ANEW else nudged)[key] for key in settings}
                if new != settings and self.is_valid(new):
                    return new
        return settings

    def _candidates(self, study: optuna.Study | None, number: int, taken: int) -> Iterator[Overrides]:
        for attempt in range(TPE_TRIES) if study else ():
            assert study
            # Each draw has a sampler of its own, so none depends on what this process drew before.
            seed = self._seed(number, attempt)
            given = self.board.points[: self.search.fewest_points]
            outside = sum(not self.search.holds(point.settings) for point in given)
            startup = max(min(max(self.search.batch, 5), 10) - outside, 4)
            study.sampler = optuna.samplers.TPESampler(
                seed=seed,
                n_startup_trials=startup,
                multivariate=True,
                group=any(values.when for values in self.search.ranges.values()),
            )
            yield self._ask(study)
        if study:
            yield from islice(self._random(self._seed(number, TPE_TRIES)), OTHER_TRIES + 10 * taken)
        else:
            yield from islice(self._sequence, None if self.sampler == "grid" else OTHER_TRIES + 10 * taken)

    def _history(self) -> optuna.Study:
        """What was known at the last whole batch. A budget that ends inside one then changes no point."""
        known = len(self.board.points) // self.search.batch * self.search.batch
        points = [point for point in self.board.points if self.search.holds(point.settings)]
        sound = [point for point in points if point.number < known and point.state != "failed"]
        places = {point.number: place for place, point in enumerate(self.board.standings(sound))}
        study = optuna.create_study(directions=directions(self.board.goals))
        study.add_trials(
            self._ended_trial(point, places.get(point.number))
            if point.number < known
            else self.space.trial(point.settings, state=TrialState.RUNNING)
            for point in points
        )
        return study

    def _ended_trial(self, point: Point, place: int | None) -> FrozenTrial:
        """TPE goes by order alone, so it is told a point's place, in which ties are broken.

        It ignores a failed trial and would return to its region, but ranks one that is pruned at once last.
        """
        if place is None:
            return self.space.trial(point.settings, state=TrialState.PRUNED)
        if len(self.board.goals) > 1:
            return self.space.trial(point.settings, values=point.scores[-1].tolist())
        return self.space.trial(
            point.settings, value=-place if self.board.goals[0].higher_is_better else place
        )

    @cached_property
    def _sequence(self) -> Iterator[Overrides]:
        """The samplers that ignore scores give one fixed sequence, whose used points a new process skips."""
        seed = self._seed()
        if self.sampler == "random":
            yield from self._random(seed)
        elif self.sampler == "grid":
            study = optuna.create_study(sampler=optuna.samplers.GridSampler(self.space.grid(), seed=seed))
            yield from (
                self.space.settings(study.ask(self.space.distributions).params)
                for _ in range(int(self.search.combinations))
            )
        else:
            sampler, study = optuna.samplers.QMCSampler(scramble=True, seed=seed), optuna.create_study()
            blank = optuna.trial.create_trial(state=TrialState.RUNNING)
            for _ in count():
                yield self.space.settings(sampler.sample_relative(study, blank, self.space.distributions))

    def _random(self, seed: int) -> Iterator[Overrides]:
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
        while True:
            yield self._ask(study)

    def _ask(self, study: optuna.Study) -> Overrides:
        trial = study.ask(self.space.distributions)
        study.tell(trial, state=TrialState.FAIL)  # Leaves no trace in a sampler's model.
        return self.space.settings(trial.params)

    def _seed(self, *index: int) -> int:
        return int(stream(self.search.sampler_seed, "sampler", *index).integers(2**32))


def directions(goals: Sequence[Goal]) -> list[Any]:
    return ["maximize" if goal.higher_is_better else "minimize" for goal in goals]


@contextmanager
def quiet() -> Iterator[None]:
    """Optuna announces each study and trial, and each use of a feature that it calls experimental."""
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with catch_warnings():
            simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(before)


def _distribution(values: Range) -> BaseDistribution:
    if values.choices is not None:
        return CategoricalDistribution(_every_param(values))
    assert values.low is not None and values.high is not None
    if values.int:
        return IntDistribution(round(values.low), round(values.high), values.log, round(values.step or 1))
    return FloatDistribution(values.low, values.high, values.log, values.step)


def _every_param(values: Range) -> list[Any]:
    if values.choices is not None:
        return [_param(values, choice) for choice in values.choices]
    assert values.low is not None
    return [_setting(values, values.low + index * (values.step or 1)) for index in range(int(values.size))]


def _param(values: Range, setting: Any) -> Any:
    """Optuna stores only numbers and words, so choices among lists or mappings become JSON text."""
    nested = any(isinstance(choice, list | dict) for choice in values.choices or ())
    return json.dumps(setting, sort_keys=True) if nested else setting


def _setting(values: Range, param: Any) -> Any:
    if values.choices is not None:
        return next(choice for choice in values.choices if _param(values, choice) == param)
    assert values.low is not None and values.high is not None
    if values.int or values.round:
        return values.nearest(param) if values.round else round(param)
    # Four digits of the range are plenty, and keep the winner's spec readable.
    narrowness = max(abs(values.low), abs(values.high)) / (values.high - values.low)
    digits = 14 if values.step else 4 + max(0, math.floor(math.log10(narrowness)))
    rounded = round(float(f"{param:.{digits}g}"), 14) if values.step else float(f"{param:.{digits}g}")
    return min(max(rounded, values.low), values.high)


def _scipy_distribution(values: Range) -> Any:
    """SciPy's distribution of a shaped range's values, or with `log` of their logarithms."""
    from scipy import stats

    assert values.low is not None and values.high is not None
    low, high = map(math.log if values.log else float, (values.low, values.high))
    if values.beta:
        return stats.beta(*values.beta, low, high - low)
    assert values.normal
    mean, deviation = values.normal
    return stats.truncnorm((low - mean) / deviation, (high - mean) / deviation, mean, deviation)


def _at_quantile(values: Range, quantile: float) -> Any:
    if values.choices and values.weights:
        ends = list(accumulate(values.weights))
        return values.choices[min(bisect(ends, quantile * ends[-1]), len(ends) - 1)]
    value = float(_scipy_distribution(values).ppf(quantile))
    return _setting(values, math.exp(value) if values.log else value)


def _quantile(values: Range, setting: Any) -> float:
    if values.choices and values.weights:
        place = values.choices.index(setting)
        return (sum(values.weights[:place]) + values.weights[place] / 2) / sum(values.weights)
    return float(_scipy_distribution(values).cdf(math.log(setting) if values.log else setting))
