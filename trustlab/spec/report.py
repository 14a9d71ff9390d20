"""The `report` section: what a sweep's report draws. It is no part of a run's id, and changes no score."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from trustlab.plugin import Settings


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
