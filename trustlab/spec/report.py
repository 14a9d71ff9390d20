"""The `report` section: what a sweep's report draws. It is no part of a run's id, and changes no score."""

from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field

from trustlab.plugin import Settings
from trustlab.plugin.score import matches, short_name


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
        return list(dict.fromkeys(name for panel in self.panels for name in fitting(panel, names)))


def fitting(panel: str, names: Collection[str]) -> list[str]:
    """The names that one entry of `panels` stands for. It may be written as `metric` may."""
    return matches(panel, names) or [name for name in names if fnmatchcase(short_name(name), panel)]
