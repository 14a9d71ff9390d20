"""One look for each name, throughout a report."""

from collections.abc import Iterable, Mapping
from itertools import cycle
from typing import NamedTuple

from trustlab.plugin.figures import Chart, Dots, Lines

# Okabe and Ito's palette for colour-blind readers, with a wine red for its faint yellow.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#882255")
MARKERS = "osD^vPX<>"
DASHES = ((), (), (5, 1.5), (1.2, 1.2), (5, 1.2, 1.2, 1.2))


class Style(NamedTuple):
    colour: str
    marker: str
    dashes: tuple[float, ...]


NEUTRAL = Style("#555c66", "o", ())
OTHERS = (
    Style("#332288", "o", ()),
    Style("#C8962A", "s", ()),
    Style("#BB5566", "D", (5, 1.5)),
    Style("#44AA99", "^", (1.2, 1.2)),
)
"""For what is not an arm, after Paul Tol's palettes."""


def assign(charts: Iterable[Chart], first: Iterable[str] = ()) -> dict[str, Style]:
    """A style for each name in a legend. The three cycles have coprime lengths, so 360 names all differ."""
    named = dict.fromkeys(name for chart in charts if chart.of_arms for name in legend(chart))
    order = dict.fromkeys([*first, *named])
    return {name: Style(COLOURS[i % 8], MARKERS[i % 9], DASHES[i % 5]) for i, name in enumerate(order)}


def of(chart: Chart, arms: Mapping[str, Style]) -> dict[str, Style]:
    """The styles to draw a chart with, given those that `assign` chose."""
    return dict(arms) if chart.of_arms else dict(zip(legend(chart), cycle(OTHERS)))


def legend(chart: Chart) -> list[str]:
    names: list[str | None] = []
    for panel in chart.panels:
        if isinstance(panel, Lines):
            names += [series.name for series in panel.series if series.look != "faint"]
        elif isinstance(panel, Dots):
            names += [row.series for row in panel.rows]
    return [name for name in dict.fromkeys(names) if name]
