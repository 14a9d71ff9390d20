"""The `resources` and `limits` sections: what one run may use. Neither is part of a run's id."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field

from trustlab.plugin import NonNegative, Number, Positive, Settings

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
