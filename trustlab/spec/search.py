"""The two sections that let results decide what trains next: `search` (a study) and `until` (more seeds)."""

import difflib
import itertools
import math
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from trustlab.digests import digest
from trustlab.plugin.settings import Count, Number, Probability, Seed, Settings, Whole
from trustlab.spec.ranges import Range, meets
from trustlab.wording import shown

MOST_POINTS = 10_000
MOST_LOOKS = 20


class Objective(Settings):
    """A score that a study optimises. It may be written as the metric's name alone."""

    metric: str
    """A metric of results.csv."""
    condition: str | None = None
    """One condition. By default, the mean over the conditions without a comma in their name."""
    goal: Literal["max", "min"] | None = None
    """Which way is better. By default, as `trustlab compare` ranks this metric."""

    @model_validator(mode="before")
    @classmethod
    def _name_means_metric(cls, given: Any) -> Any:
        return {"metric": given} if isinstance(given, str) else given

    @property
    def name(self) -> str:
        return self.metric if self.condition is None else f"{self.metric} at {self.condition}"


class Pruning(Settings):
    """Stops a batch's worse points early. It may be written as `seeds` or `steps` alone."""

    by: Literal["seeds", "steps"]
    """Whether a rung is a share of the tuning seeds or of training."""
    rungs: Annotated[tuple[Annotated[Number, Field(gt=0, lt=1)], ...], Field(min_length=1)] = (0.25, 0.5)
    """The shares at which all points of a batch wait and are ranked."""
    keep: Annotated[Probability, Field(gt=0, lt=1)] = 0.5
    """A point goes on if it is in this best share of all the points that have reached the rung."""

    @model_validator(mode="before")
    @classmethod
    def _name_means_by(cls, given: Any) -> Any:
        return {"by": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if list(self.rungs) != sorted(set(self.rungs)):
            raise ValueError("rungs must rise, as in [0.25, 0.5]")
        return self


class Search(Settings):
    """The `search` section. Each dotted key in it, such as `agent.lr`, gives that setting's range."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Range] = Field(init=False)

    budget: Annotated[Count, Field(le=MOST_POINTS)] = 24
    """How many points each arm tries; a grid tries all by default. For `pbt`, the population's size."""
    batch: Count = 8
    """How many points are proposed and trained together."""
    sampler: Literal["tpe", "random", "qmc", "grid", "pbt"] = "tpe"
    """What proposes the points. `grid` needs choices, whole numbers or a step in every range."""
    sampler_seed: Seed = 0
    """Decides the sampler's draws."""
    objectives: tuple[Objective, ...] = ()
    """What to optimise; by default the spec's metric. With several, the first picks the winner."""
    score: Literal["mean", "iqm"] = "mean"
    """How a point's tuning seeds become its score."""
    pruning: Pruning | None = None
    """`seeds`, `steps` or `none`. Left out, `seeds` for TPE with one objective and at least four seeds."""
    finalists: Count = 3
    """How many of the best points are trained again on the test seeds. With `arms`, by default 1 of each."""
    test_seeds: Annotated[Whole, Field(ge=2, le=10_000)] | tuple[Seed, ...] = 10
    """Seeds that the search never sees: a count (from 1000 up, skipping tuning seeds), or a list."""
    test_tasks: tuple[str, ...] = ()
    """Those of the environments under `env` that the search never sees. The test is on all."""
    rounds: Annotated[Whole, Field(ge=2, le=50)] = 8
    """For `pbt`: the equal parts of training, after each of which the population is ranked."""
    replace: Annotated[Number, Field(gt=0, le=0.5)] = 0.25
    """For `pbt`: this worst share of the members then copies as many of the best."""
    storage: str | None = Field(default=None, exclude=True, repr=False)
    """A database URL, never stored or shown. By default TRUSTLAB_OPTUNA_URL, or WORKSPACE/optuna.db."""

    @model_validator(mode="before")
    @classmethod
    def _only_dotted_keys_are_ranges(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in cls.model_fields and not str(key).startswith(("agent.", "env.", "train.")):
                close = difflib.get_close_matches(str(key), cls.model_fields, n=1)
                hint = f'did you mean "{close[0]}"?' if close else "a range's key is dotted, as in agent.lr"
                raise ValueError(f'unknown key "{key}"; {hint}')
        if given.get("pruning") == "none":
            given = {**given, "pruning": None}
        if isinstance(given.get("test_tasks"), str):
            given = {**given, "test_tasks": [given["test_tasks"]]}
        if isinstance(given.get("objectives"), str | dict):
            return {**given, "objectives": [given["objectives"]]}
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_population()
        self._check_conditions()
        if self.pruning and len(self.objectives) > 1:
            raise ValueError("pruning ranks points by one objective; remove it, or keep one objective")
        if len({objective.name for objective in self.objectives}) < len(self.objectives):
            raise ValueError("an objective is listed twice")
        if isinstance(self.test_seeds, tuple) and len(set(self.test_seeds)) < max(2, len(self.test_seeds)):
            raise ValueError("test_seeds must list at least two seeds, each once")
        for key, values in self.ranges.items():
            if self.sampler == "grid" and math.isinf(values.size):
                raise ValueError(f"the grid sampler needs a list of choices or a step for {key}")
            if self.sampler == "grid" and values.weights:
                raise ValueError(f"the grid sampler tries every choice of {key}, so remove its weights")
        if self.sampler == "grid" and (size := self.combinations) > MOST_POINTS:
            raise ValueError(f"a grid may have {MOST_POINTS:,} points, not {size:,}; use qmc or tpe")
        return self

    def _check_population(self) -> None:
        if self.sampler != "pbt":
            for key in self.model_fields_set & {"rounds", "replace"}:
                raise ValueError(f'"{key}" is for the sampler pbt; remove it')
        elif self.pruning or "batch" in self.model_fields_set or len(self.objectives) > 1:
            raise ValueError('pbt ranks its whole population by one objective: no "batch" or "pruning"')
        elif self.budget < 2 or self.budget * self.rounds > MOST_POINTS:
            raise ValueError(f"pbt needs a budget of 2 members or more, and {MOST_POINTS:,} over all rounds")

    def _check_conditions(self) -> None:
        for key, values in self.ranges.items():
            for other, wanted in (values.when or {}).items():
                if other not in self.ranges:
                    continue
                choices = self.ranges[other].choices
                if self.sampler == "pbt" or not choices or other == key:
                    raise ValueError(
                        f'the "when" of {key} needs {other} to be fixed, or another range with choices '
                        "and a sampler other than pbt"
                    )
                listed = wanted if isinstance(wanted, list) and wanted not in choices else [wanted]
                for value in (value for value in listed or [wanted] if value not in choices):
                    raise ValueError(f'the "when" of {key} asks for {shown(value)}, no choice of {other}')
        if math.prod(self.ranges[key].size for key in self._deciding) > MOST_POINTS:
            raise ValueError(f'the ranges that "when" names may have {MOST_POINTS:,} combinations')

    @property
    def _deciding(self) -> list[str]:
        """The ranges that others depend on."""
        named = {other for values in self.ranges.values() for other in values.when or ()}
        return [key for key in self.ranges if key in named]

    def applying(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Of a value for each range, those whose conditions hold."""
        ranges = self.ranges
        kept = {
            key: value
            for key, value in settings.items()
            if all(at in settings and meets(settings[at], to) for at, to in (ranges[key].when or {}).items())
        }
        return kept if len(kept) == len(settings) else self.applying(kept)

    def branches(self) -> list[dict[str, Any]]:
        """Each way in which the conditions can fall: the keys that then apply, with the deciding values."""
        deciding, found = self._deciding, {}
        for values in itertools.product(*(self.ranges[key].choices or () for key in deciding)):
            branch = self.applying(dict.fromkeys(self.ranges) | dict(zip(deciding, values, strict=True)))
            found[digest(branch)] = branch
        return list(found.values())

    def context(self, key: str) -> dict[str, Any]:
        """Values of other ranges under which that of `key` applies."""
        if not self.ranges[key].when:
            return {}
        branch = next((branch for branch in self.branches() if key in branch), {})
        return {other: branch[other] for other in self._deciding if other in branch}

    @property
    def ranges(self) -> dict[str, Range]:
        """The range of each searched setting, by dotted key, in alphabetical order."""
        return dict(sorted(self.__pydantic_extra__.items()))

    @property
    def combinations(self) -> float:
        """Of all ranges, whether they apply or not."""
        return math.prod(values.size for values in self.ranges.values())

    @cached_property
    def size(self) -> float:
        """How many points there are, which may be infinite."""
        sizes = {key: values.size for key, values in self.ranges.items() if key not in self._deciding}
        return sum(math.prod(sizes.get(key, 1) for key in branch) for branch in self.branches())

    @property
    def points(self) -> int:
        """How many points the study tries."""
        whole_grid = self.sampler == "grid" and "budget" not in self.model_fields_set
        return int(self.size if whole_grid else min(self.budget, self.size))

    def extremes(self) -> dict[str, list[Any]]:
        """A few values for each dotted key. If a setting accepts them, it should accept its whole range."""
        return {key: values.extremes() for key, values in self.ranges.items()}

    def finalists_for(self, arms: bool) -> int:
        """How many points of each search go on to the test seeds."""
        return 1 if arms and "finalists" not in self.model_fields_set else self.finalists

    def pruning_for(self, seeds: tuple[int, ...]) -> Pruning | None:
        """Unless told otherwise, prunes by seeds in the kind of study where that was measured to pay."""
        if "pruning" in self.model_fields_set:
            return self.pruning
        suits = self.sampler == "tpe" and len(self.objectives) <= 1 and len(seeds) >= 4
        return Pruning(by="seeds") if suits else None

    def held_out(self, tuning: tuple[int, ...]) -> tuple[int, ...]:
        """The test seeds. Raises ValueError if the `tuning` seeds don't suit this search."""
        if self.pruning and self.pruning.by == "seeds" and len(tuning) < 2:
            raise ValueError("pruning by seeds needs more than one seed; raise seeds, or prune by steps")
        if not isinstance(self.test_seeds, tuple):
            free = sorted(set(range(1000, 1000 + self.test_seeds + len(tuning))) - set(tuning))
            return tuple(free[: self.test_seeds])
        if shared := sorted(set(self.test_seeds) & set(tuning)):
            raise ValueError(f"seed {shared[0]} is in both seeds and test_seeds; a test seed must be new")
        return self.test_seeds


class Until(Settings):
    """The `until` section: seeds are added in batches until two arms are told apart."""

    compare: tuple[str, str]
    """The names of the two arms."""
    max_seeds: Annotated[Whole, Field(ge=2, le=10_000)] = 30
    """The most seeds an arm. The error rate is spread over the looks up to it, so choose it in advance."""
    batch: Count | None = None
    """Seeds added at each look. By default, as many as the spec's `seeds`."""
    alpha: Annotated[Number, Field(ge=0.001, le=0.2)] = 0.05
    """The chance, over all looks, of telling apart two arms that are equally good."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.compare[0] == self.compare[1]:
            raise ValueError("compare must name two different arms")
        return self

    def looks(self, first: int) -> tuple[int, ...]:
        """The number of seeds at each look, after a `first` batch. Raises ValueError if they can't work."""
        if first < 2:
            raise ValueError("the first look needs at least 2 seeds; raise seeds")
        if first > self.max_seeds:
            raise ValueError(f"max_seeds ({self.max_seeds}) is less than the first batch of {first} seeds")
        looks = (*range(first, self.max_seeds, self.batch or first), self.max_seeds)
        if len(looks) > MOST_LOOKS:
            raise ValueError(f"that makes {len(looks)} looks and the limit is {MOST_LOOKS}; raise batch")
        return looks
