"""The models of a spec's top level, and of `resources`, `limits` and `report`, which no run's id covers."""

from collections import Counter
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field

from trustlab.goal import Goal
from trustlab.plugin import installed
from trustlab.plugin.score import matches, short_name
from trustlab.plugin.settings import Device, Duration, NonNegative, Number, Seed, Settings
from trustlab.spec.search import Search, Until
from trustlab.wording import suggestion

MAX_RUNS = 1_000_000


def _has_unit(size: int) -> int:
    if size < 10**6:
        raise ValueError("write at least a megabyte, with its unit, such as 2GB")
    return size


def _whole_past_one(gpus: float) -> float:
    if gpus > 1 and gpus % 1:
        raise ValueError("ask for a fraction of one GPU, or for whole ones")
    return gpus


class Resources(Settings):
    """What Ray sets aside for one run, or for one pack of runs."""

    cpus: Annotated[Number, Field(ge=0.01)] = 1
    """Cores, or a fraction of one. Libraries are told to use that many threads."""
    gpus: Annotated[NonNegative, AfterValidator(_whole_past_one)] | None = None
    """GPUs, or a fraction of one. By default none, or one with `device: cuda`."""
    memory: Annotated[ByteSize, AfterValidator(_has_unit)] | None = None
    """Such as `2GB`. Ray starts no more runs on a node than fit, but doesn't hold a run to it."""
    wait: Duration = 1800
    """How long a cluster is given to gain a node that has these, such as `2h`. By default 30 minutes."""

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))


class Limits(Settings):
    """A run past one of these is stopped, and counts as failed."""

    time: Duration | None = None
    """Wall-clock time, such as `2h`, each time that a run is started. The runs of a pack add theirs up."""
    silence: Duration | None = None
    """Time without progress, a metric or printed output, such as `10m`."""


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def _window(given: Any) -> Any:
    if isinstance(given, bool) or (isinstance(given, int | float) and (given < 1 or given % 1)):
        raise ValueError("give the number of points to average, such as 20")
    return given


class Report(Settings):
    """What the report draws. Changing it retrains nothing."""

    panels: Annotated[tuple[str, ...], BeforeValidator(_listed), Field(max_length=12)] = ()
    """The metrics that get a panel, by name or by a pattern such as `losses/*`. By default the main six."""
    smooth: Annotated[int, BeforeValidator(_window)] = 1
    """Each point of a seed's curve is drawn as the mean of its last so many. Scores are never smoothed."""

    @classmethod
    def of(cls, spec: Mapping[str, Any]) -> Self:
        """That of a stored spec."""
        return cls.model_validate(spec.get("report") or {})

    def chosen(self, names: Collection[str]) -> list[str]:
        """Those of these metrics' names that `panels` asks for, in its order."""
        return list(dict.fromkeys(name for panel in self.panels for name in matching_metrics(panel, names)))


def matching_metrics(panel: str, names: Collection[str]) -> list[str]:
    """The names that one entry of `panels` stands for. It may be written as `metric` may."""
    return matches(panel, names) or [name for name in names if fnmatchcase(short_name(name), panel)]


def check_name(name: str) -> str:
    """A sweep's name is that of its folder, which must stay inside the workspace."""
    if not name or name != name.strip() or not name.isprintable() or len(name.encode()) > 200:
        raise ValueError("a name is 1 to 200 bytes of printable text, with no space at either end")
    if "/" in name or "\\" in name or name.startswith("."):
        raise ValueError("a name can't contain a slash or begin with a dot")
    if name.lower().startswith(("mlflow.db", "optuna.db")):
        raise ValueError("the workspace keeps a database by that name")
    return name


def _seed_list(seeds: Any) -> Any:
    if isinstance(seeds, list | tuple | range):
        return seeds
    if isinstance(seeds, str) and seeds.strip().isdecimal():
        seeds = int(seeds)
    if (
        isinstance(seeds, bool)
        or not isinstance(seeds, int | float)
        or seeds % 1
        or not 1 <= seeds <= MAX_RUNS
    ):
        raise ValueError(f"give a count from 1 to {MAX_RUNS:,}, or a list such as [42, 43, 44]")
    return range(int(seeds))


def _distinct(seeds: tuple[int, ...]) -> tuple[int, ...]:
    [(seed, times)] = Counter(seeds).most_common(1)
    if times > 1:
        raise ValueError(f"seed {seed} is repeated, which would count one run twice")
    return seeds


Seeds = Annotated[
    tuple[Seed, ...], Field(min_length=1), BeforeValidator(_seed_list), AfterValidator(_distinct)
]


def _known_figure(name: str) -> str:
    if name not in installed().figures:
        raise ValueError(f"there is no such figure{suggestion(name, installed().figures)}")
    return name


class Outline(Settings):
    """The top level of a spec."""

    name: Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(check_name)]
    """Names the sweep's folder and its MLflow experiment. By default, the file's name."""
    description: str | None = None
    """One line on what the sweep is for."""
    env: Any = None
    """The environment, or a list of them, which are then the sweep's tasks."""
    agent: Any = None
    """A preset and the keys that override it, or else what trains and its settings."""
    train: Any = None
    """How long each run trains."""
    eval: Any = None
    """How trained runs are tested. Changing it retrains nothing."""
    seeds: Seeds = (0, 1, 2, 3, 4)
    """A count (seeds 0 to n − 1), or a list."""
    arms: dict[str, dict[str, Any] | None] | None = None
    """Named sets of overrides, by dotted key. Each may have its own `grid`, or in a study `search`."""
    grid: dict[str, Any] | None = None
    """A list of values for each dotted key. All combinations are crossed with the arms."""
    search: Search | None = None
    """Makes the sweep a study, whose arms Optuna proposes."""
    until: Until | None = None
    """Adds seeds until a comparison is settled."""
    metric: str | None = None
    """The metric that arms are compared by. By default the environment's own, such as `return`."""
    goal: Goal | None = None
    """Which way that metric is better. By default `min` for a loss, error, regret or cost, or else `max`."""
    direction: Literal["maximize", "minimize"] | None = None
    """Another way to write `goal`, in Optuna's words."""
    update: Literal["auto", "fused", "torch"] = "auto"
    """The update path. `auto` is fused where there is a C compiler. A sweep keeps the one it began with."""
    device: Device = "cpu"
    """`cuda` trains packs on GPUs, by the torch path."""
    resources: Resources = Resources()
    """What a run needs of a node."""
    limits: Limits = Limits()
    """When a run is given up."""
    reuse: bool = False
    """Copies runs that the workspace's other sweeps have finished, instead of training them again."""
    figures: tuple[Annotated[str, AfterValidator(_known_figure)], ...] = ()
    """Figures and tables, from the papers or other plugins, to add to the report."""
    report: Report = Report()
    """Which metrics get panels in the report, and how its curves are smoothed."""
