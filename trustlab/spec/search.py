"""The two sections that let results decide what trains next: `search` (a study) and `until` (more seeds)."""

import difflib
import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import ConfigDict, Field, model_validator

from trustlab.digests import digest
from trustlab.goal import Goal
from trustlab.plugin.settings import Count, Duration, Number, Probability, Seed, Settings, Whole
from trustlab.spec.document import Document, Key, flatten, validate
from trustlab.spec.ranges import Range, satisfies
from trustlab.wording import shown, suggestion

MAX_POINTS = 10_000
MAX_LOOKS = 20
OWN = "search"
"""The key of an arm that holds its own ranges."""
ARM = "arm"
"""In `when`, this stands for the arm's name."""
MISSING: Any = object()
"""The value of a setting that an arm lacks."""


class Objective(Settings):
    """A score that a study optimises. It may be written as the metric's name alone."""

    metric: str
    """A metric of results.csv."""
    condition: str | None = None
    """One condition. By default, the mean over the conditions without a comma in their name."""
    goal: Goal | None = None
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


class Rung(NamedTuple):
    """How much of a point is trained: these seeds, to this fraction of their steps."""

    seeds: tuple[int, ...]
    fraction: float

    @property
    def runs(self) -> float:
        """A run that is trained in part counts in part."""
        return len(self.seeds) * self.fraction


def rungs_for(pruning: Pruning | None, seeds: tuple[int, ...]) -> list[Rung]:
    """The rungs, of which the last is the whole of every seed."""
    whole = Rung(seeds, 1.0)
    if pruning is None:
        return [whole]
    if pruning.by == "steps":
        return [*(Rung(seeds, share) for share in pruning.rungs), whole]
    counts = {max(1, round(share * len(seeds))) for share in pruning.rungs} - {len(seeds)}
    return [*(Rung(seeds[:count], 1.0) for count in sorted(counts)), whole]


class Search(Settings):
    """The `search` section. Each dotted key in it, such as `agent.lr`, gives that setting's range."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Range] = Field(init=False)

    budget: Annotated[Count, Field(le=MAX_POINTS)] = 24
    """The most points an arm: no limit by default for a grid, `runs` or `time`. For `pbt`, its members."""
    runs: Count | None = None
    """The most tuning runs an arm. `seeds` is then the most that a point gets."""
    time: Duration | None = None
    """Wall-clock time for the whole study, its test seeds included, such as `8h`."""
    start_from: tuple[Annotated[str, Field(coerce_numbers_to_str=True)], ...] = ()
    """Earlier sweeps of the workspace, whose best settings are tried first."""
    batch: Count = 8
    """How many points are proposed and trained together."""
    sampler: Literal["tpe", "random", "qmc", "grid", "pbt"] | None = None
    """What proposes the points. By default `random` where they are pruned by seeds, and else `tpe`."""
    sampler_seed: Seed = 0
    """Decides the sampler's draws."""
    objectives: tuple[Objective, ...] = ()
    """What to optimise; by default the spec's metric. With several, the first picks the winner."""
    score: Literal["mean", "iqm"] = "mean"
    """How a point's tuning seeds become its score."""
    pruning: Pruning | None = None
    """`seeds`, `steps` or `none`. By default `seeds` under `runs` or `time`, or on four seeds or more."""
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
        for key in ("test_tasks", "start_from"):
            if isinstance(given.get(key), str):
                given = {**given, key: [given[key]]}
        if isinstance(given.get("objectives"), str | dict):
            return {**given, "objectives": [given["objectives"]]}
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_population()
        self._check_conditions()
        if self.pruning and len(self.objectives) > 1:
            raise ValueError("pruning ranks points by one objective; remove it, or keep one objective")
        if self.start_from and self.points <= len(self.start_from) and self.points < self.size:
            raise ValueError('the defaults and each sweep of "start_from" take a point; raise "budget"')
        if len({objective.name for objective in self.objectives}) < len(self.objectives):
            raise ValueError("an objective is listed twice")
        if isinstance(self.test_seeds, tuple) and len(set(self.test_seeds)) < max(2, len(self.test_seeds)):
            raise ValueError("test_seeds must list at least two seeds, each once")
        for key, values in self.ranges.items():
            if self.sampler == "grid" and math.isinf(values.size):
                raise ValueError(f"the grid sampler needs a list of choices or a step for {key}")
            if self.sampler == "grid" and values.weights:
                raise ValueError(f"the grid sampler tries every choice of {key}, so remove its weights")
        if self.sampler == "grid" and (size := self.combinations) > MAX_POINTS:
            raise ValueError(f"a grid may have {MAX_POINTS:,} points, not {size:,}; use qmc or tpe")
        return self

    def _check_population(self) -> None:
        if self.sampler != "pbt":
            for key in self.model_fields_set & {"rounds", "replace"}:
                raise ValueError(f'"{key}" is for the sampler pbt; remove it')
        elif self.pruning or "batch" in self.model_fields_set or len(self.objectives) > 1:
            raise ValueError('pbt ranks its whole population by one objective: no "batch" or "pruning"')
        elif self.bounded:
            raise ValueError('pbt can\'t stop before its last round, so it takes no "runs" or "time"')
        elif self.budget < 2 or self.budget * self.rounds > MAX_POINTS:
            raise ValueError(f"pbt needs a budget of 2 members or more, and {MAX_POINTS:,} over all rounds")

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
        if math.prod(self.ranges[key].size for key in self._deciding) > MAX_POINTS:
            raise ValueError(f'the ranges that "when" names may have {MAX_POINTS:,} combinations')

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
            if all(
                at in settings and satisfies(settings[at], to) for at, to in (ranges[key].when or {}).items()
            )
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
        """The most points that the study tries."""
        unlimited = (self.sampler == "grid" or self.bounded) and "budget" not in self.model_fields_set
        return int(min(MAX_POINTS if unlimited else self.budget, self.size))

    @property
    def fewest_points(self) -> int:
        """What `runs` and `time` always allow: the defaults, `start_from`, and one of the sampler's."""
        return 2 + len(self.start_from)

    @property
    def bounded(self) -> bool:
        """Whether runs or time end the search, and not only a number of points."""
        return bool(self.runs or self.time)

    def holds(self, settings: dict[str, Any]) -> bool:
        """Whether a sampler could propose them. The defaults may lie outside the ranges."""
        applying = self.applying(dict.fromkeys(self.ranges) | settings)
        return applying.keys() == settings.keys() and all(
            self.ranges[key].holds(value) for key, value in settings.items()
        )

    def finalists_for(self, arms: bool) -> int:
        """How many points of each search go on to the test seeds."""
        return 1 if arms and "finalists" not in self.model_fields_set else self.finalists

    def samplers(self, seeds: tuple[int, ...]) -> tuple[str, ...]:
        """That of a new search, then any that a stored one may keep. See benchmarks/samplers.py."""
        if self.sampler:
            return (self.sampler,)
        pruning = self.pruning_for(seeds)
        return ("random", "tpe") if pruning and pruning.by == "seeds" else ("tpe", "random")

    def pruning_for(self, seeds: tuple[int, ...]) -> Pruning | None:
        """Unless told otherwise, prunes by seeds in the kind of study where that was measured to pay."""
        pruning = self.pruning
        if "pruning" not in self.model_fields_set and len(self.objectives) <= 1 and len(seeds) > 1:
            suits = self.bounded or (self.sampler in (None, "tpe") and len(seeds) >= 4)
            pruning = Pruning(by="seeds") if suits else None
        if self.bounded and pruning and pruning.by == "seeds" and "rungs" not in pruning.model_fields_set:
            doubling = tuple(2**power / len(seeds) for power in range((len(seeds) - 1).bit_length()))
            return pruning.model_copy(update={"rungs": doubling})
        return pruning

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


@dataclass(frozen=True)
class ArmSearch:
    """What one arm of a study searches: the shared ranges that apply to it, and its own.

    A study without `arms` has one, whose `arm` is None.
    """

    arm: str | None
    search: Search
    """The only conditions left in it are on other ranges."""
    written: Document


def fixed_keys(arm: Document) -> Document:
    """What an arm of a study sets, without its ranges."""
    kept = {key: value for key, value in arm.value.items() if key != OWN and not _is_range(value)}
    return Document(kept, arm.places)


def arm_searches(
    shared: Document, arms: Mapping[str | None, Document], setting: Callable[[str | None, str], Any]
) -> list[ArmSearch]:
    """`setting` gives an arm's value for a dotted key, or MISSING."""
    options = {key: shared[key] for key in shared.value if key in Search.model_fields}
    common = {key: shared[key] for key in shared.value if key not in options}
    found, every_range, applied = [], dict[str, Document](), set[str]()
    for name, arm in arms.items():
        fixed = flatten(fixed_keys(arm)).keys() | fixed_keys(arm).value.keys()
        ranges = {key: values for key, values in common.items() if key not in fixed} | _own_ranges(arm)
        every_range |= common | ranges
        kept = _active_ranges(ranges, lambda key: name if key == ARM else setting(name, key))  # noqa: B023
        applied |= kept.keys()
        places: dict[Key, str] = {(): shared.place(())}
        places |= {(key, *at): place for key, each in kept.items() for at, place in each.places.items()}
        places |= {(key,): each.place(()) for key, each in options.items()}
        written = Document({key: each.value for key, each in (options | kept).items()}, places)
        found.append(ArmSearch(name, validate(Search, written, "search"), written))
    for key in every_range.keys() - applied:
        problem = f'the range of "{key}" applies to no arm: each sets that key itself, or fails its "when"'
        raise every_range[key].refuse((), problem)
    if not applied:
        raise shared.refuse(
            (), "give at least one range, such as agent.lr: {low: 1e-5, high: 1e-3, log: true}"
        )
    return found


def _is_range(value: Any) -> bool:
    keys = set(value) if isinstance(value, dict) else set()
    return keys <= Range.model_fields.keys() and ({"low", "high"} <= keys or "choices" in keys)


def _own_ranges(arm: Document) -> dict[str, Document]:
    ranges = {key: arm[key] for key, value in arm.value.items() if key != OWN and _is_range(value)}
    if OWN not in arm.value:
        return ranges
    if not isinstance(arm.value[OWN], dict):
        raise arm.refuse((OWN,), "an arm's search holds its own ranges, by dotted key")
    for key in arm.value[OWN].keys() & Search.model_fields.keys():
        raise arm.refuse(
            (OWN, key), f'all arms are tuned alike, so "{key}" belongs in the study\'s own search'
        )
    return ranges | {key: arm[OWN][key] for key in arm.value[OWN]}


def _active_ranges(ranges: dict[str, Document], setting: Callable[[str], Any]) -> dict[str, Document]:
    """Settles each condition that isn't on another range."""
    kept = {}
    for key, written in ranges.items():
        when = validate(Range, written, f"search.{key}").when or {}
        settled = {other: setting(other) for other in when if other not in ranges}
        for other in when.keys() & {"env", "env.id"} - ranges.keys():
            raise written.refuse(
                ("when",), f'a study tunes one setting for all tasks, so "{other}" is no condition'
            )
        for other in when.keys() - ranges.keys() - {ARM}:
            if not other.startswith(("agent.", "env.", "train.")):
                hint = suggestion(other, [ARM, "agent.preset", *ranges])
                raise written.refuse(("when",), f"{shown(other)} is no setting's dotted key{hint}")
        if all(value is not MISSING and satisfies(value, when[other]) for other, value in settled.items()):
            left = {other: wanted for other, wanted in when.items() if other in ranges}
            value = written.value | {"when": left or None} if when else written.value
            kept[key] = Document(value, written.places)
    if len(kept) < len(ranges):  # A range that went may have been another's condition.
        return _active_ranges(kept, setting)
    return kept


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
        if len(looks) > MAX_LOOKS:
            raise ValueError(f"that makes {len(looks)} looks and the limit is {MAX_LOOKS}; raise batch")
        return looks
