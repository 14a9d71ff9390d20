"""The `resources` and `limits` sections: what one run may use. Neither is part of a run's id."""

import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field

from trustlab.plugin import NonNegative, Number, Positive, Settings
from trustlab.plugin.score import matches, short_name

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_SPAN = re.compile(
    r"(\d+\.?\d*|\.\d+) *(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?) *"
)


def _seconds(given: Any) -> Any:
    if not isinstance(given, str) or given.strip().isdecimal():
        return given
    if _SPAN.sub("", text := given.strip().lower()) or not text:
        raise ValueError("write a time such as 90s, 10m, 2h or 1h30m")
    return sum(float(amount) * _UNITS[unit[0]] for amount, unit in _SPAN.findall(text))


def _has_unit(size: int) -> int:
    if size < 10**6:
        raise ValueError("write at least a megabyte, with its unit, such as 2GB")
    return size


def _whole_past_one(gpus: float) -> float:
    if gpus > 1 and gpus % 1:
        raise ValueError("ask for a fraction of one GPU, or for whole ones")
    return gpus


Duration = Annotated[Positive, BeforeValidator(_seconds)]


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


# JOINED The `report` section: what a sweep's report draws. It is no part of a run's id, and changes no score.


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
