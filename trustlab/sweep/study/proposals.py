"""Asking Optuna for points, so that they depend on the spec and the scores so far and on nothing else."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import count, islice

import optuna
from optuna.trial import FrozenTrial, TrialState

from trustlab.digests import digest
from trustlab.streams import stream
from trustlab.sweep.study.points import Leaderboard, Overrides, Point
from trustlab.sweep.study.space import Space, directions, quiet

TPE_TRIES = 5
OTHER_TRIES = 1000
"""How many repeated or invalid points a sampler may offer in a row before it is given up on."""
PERTURBATIONS = 20
NUDGE = 0.15
"""As a share of the range, since a factor suits a learning rate but not a discount."""
DRAWN_ANEW = 0.25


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
                offers = self._offers(study, number, len(taken))
                new = next((s for s in offers if digest(s) not in taken and self.is_valid(s)), None)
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

    def _offers(self, study: optuna.Study | None, number: int, taken: int) -> Iterator[Overrides]:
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
            self._lesson(point, places.get(point.number))
            if point.number < known
            else self.space.trial(point.settings, state=TrialState.RUNNING)
            for point in points
        )
        return study

    def _lesson(self, point: Point, place: int | None) -> FrozenTrial:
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
