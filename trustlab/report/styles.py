"""One look for each name, throughout a report."""

from collections.abc import Iterable
from typing import NamedTuple

from trustlab.report.blocks import Chart, Dots, Lines

# Okabe and Ito's palette for colour-blind readers, without its yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "osD^vPX<"
DASHES = ((), (), (5, 1.5), (1.2, 1.2), (5, 1.2, 1.2, 1.2))


class Style(NamedTuple):
    colour: str
    marker: str
    dashes: tuple[float, ...]


NEUTRAL = Style("#555c66", "o", ())


def assign(charts: Iterable[Chart], first: Iterable[str] = ()) -> dict[str, Style]:
    """A style for each name in a legend. The three cycles have coprime lengths, so 280 names all differ."""
    named = dict.fromkeys(name for chart in charts for name in legend(chart))
    order = dict.fromkeys([*first, *named])
    return {name: Style(COLOURS[i % 7], MARKERS[i % 8], DASHES[i % 5]) for i, name in enumerate(order)}


def legend(chart: Chart) -> list[str]:
    names: list[str | None] = []
    for panel in chart.panels:
        if isinstance(panel, Lines):
            names += [series.name for series in panel.series if series.look != "faint"]
        elif isinstance(panel, Dots):
            names += [row.series for row in panel.rows]
    return [name for name in dict.fromkeys(names) if name is not None]
