"""Lays a chart out and saves it. Margins are worked out here, since a layout engine doubles the time."""

import io
import itertools
import json
import logging
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar

import matplotlib
import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from trustlab import places
from trustlab.plugin.figures import Chart, Dots, Heat, Lines, Panel
from trustlab.report.drawing import labels, panels
from trustlab.report.drawing.styles import Style

WIDE, NARROW = 7.0, 3.5
"""All lengths are in inches. These are the widths of a paper's text, and of one column or a phone."""
LINE = 0.16
FURTHER_FONTS = ("Noto Sans CJK JP", "Noto Sans CJK SC", "Droid Sans Fallback", "Arial Unicode MS")

T = TypeVar("T")


class _ShownFigure(Figure):
    """A notebook shows a plain figure only once pyplot has been used. This one shows itself."""

    dots: list[tuple[int, int, int, float, float]]
    """Each seed's dot: its panel, row and seed, and how far across and down the figure it lies."""

    def _repr_png_(self) -> bytes:
        return _saved(self, "png", dpi=120)


def _saved(figure: Figure, kind: str, **options: Any) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=kind, **options)
    return file.getvalue()


def pictures(chart: Chart, styles: Mapping[str, Style]) -> dict[str, bytes]:
    """The chart's files, by the ends of their names. A PNG holds the places of its dots, as text."""

    def png(figure: _ShownFigure) -> bytes:
        return _saved(
            figure, "png", metadata={"dots": json.dumps(figure.dots)}, pil_kwargs={"compress_level": 3}
        )

    def files() -> dict[str, bytes]:
        figure = draw(chart, styles)
        return {
            ".png": png(figure),
            ".pdf": _saved(figure, "pdf", metadata={"CreationDate": None}),
            "-narrow.png": png(draw(chart, styles, narrow=True)),
        }

    return _drawn(files)


def notebook_figure(chart: Chart, styles: Mapping[str, Style]) -> Figure:
    """It has no pyplot window, and chooses no backend."""

    def with_ticks() -> Figure:
        figure = draw(chart, styles)
        figure.draw_without_rendering()  # Ticks are made when first drawn, in the style of that moment.
        return figure

    return _drawn(with_ticks)


def _drawn(drawing: Callable[[], T], awaited: tuple[ModuleType, ...] = ()) -> T:
    """Draws in our style, and starts again if that meets a module which another thread is still importing.

    matplotlib looks into `sys.modules` for libraries that it doesn't import, such as IPython. MLflow's client
    imports IPython on the mirror's thread, when it first writes to a server.
    """
    try:
        with own_settings():
            return drawing()
    except AttributeError as error:
        module = error.obj
        if not isinstance(module, ModuleType) or module in awaited:
            raise
    import_module(module.__name__)  # This waits for the other thread.
    return _drawn(drawing, (*awaited, module))


@contextmanager
def own_settings() -> Iterator[None]:
    """Our style in place of the user's, which comes back afterwards. No backend is chosen."""
    installed = {font.name for font in fontManager.ttflist}
    fonts = {"font.family": ["DejaVu Sans", *(name for name in FURTHER_FONTS if name in installed)]}
    subsetter = logging.getLogger("fontTools.subset")
    level = subsetter.level
    subsetter.setLevel(logging.ERROR)
    try:
        with (
            matplotlib.style.context(["default", places.bundled("dashboards") / "report.mplstyle", fonts]),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
            yield
    finally:
        subsetter.setLevel(level)


def draw(chart: Chart, styles: Mapping[str, Style], narrow: bool = False) -> _ShownFigure:
    whole, columns = (NARROW, 1) if narrow else (WIDE, min(chart.columns, len(chart.panels)))
    rows = [chart.panels[start : start + columns] for start in range(0, len(chart.panels), columns)]
    gutters = [max(_gutter(chart, row, c, narrow) for row in rows if c < len(row)) for c in range(columns)]
    scale = _colour_scale(chart)
    width = (whole - sum(gutters) - (0.85 if scale else 0.2)) / columns
    titles = [[labels.fitted(panel.title, width * 0.92, lines=2) for panel in row] for row in rows]
    above = [0.1 + 1.2 * LINE * max(len(title.splitlines()) for title in row) for row in titles]
    heights = [max(_height(panel, columns, narrow) for panel in row) for row in rows]
    below = 0.6 if scale or any(getattr(panel, "x_ticks", None) for panel in chart.panels) else 0.46
    x_labels = [[labels.fitted(panel.x_label, width, 1 + narrow) for panel in row] for row in rows]
    below += LINE * any("\n" in label for row in x_labels for label in row)
    entries, rules = _legend_entries(chart, styles)
    across = _legend_columns(list(entries), whole)
    legend_height = (0.1 + 0.175 * math.ceil(len(entries) / across)) * bool(entries)
    total = sum(above) + sum(heights) + below * len(rows) + legend_height

    figure = _ShownFigure(figsize=(whole, total))
    figure.dots = []
    FigureCanvasAgg(figure)
    top = total
    for r, (row, margin, height) in enumerate(zip(rows, above, heights, strict=True)):
        top -= margin + height
        for c, panel in enumerate(row):
            left = sum(gutters[: c + 1]) + c * width
            spare = (left - _gutter(chart, row, c, narrow)) * (narrow and isinstance(panel, Lines))
            axes = figure.add_axes(
                ((left - spare) / whole, top / total, (width + spare) / whole, height / total)
            )
            if isinstance(panel, Lines):
                panels.lines(axes, panel, styles, rules)
            elif isinstance(panel, Dots):
                dots = panels.dots(axes, panel, styles, rules, narrow)
                places = (axes.transData - figure.transFigure).transform(
                    [dot[2:] for dot in dots] or [(0, 0)]
                )
                figure.dots += [
                    (r * columns + c, *dot[:2], round(x, 4), round(1 - y, 4))
                    for dot, (x, y) in zip(dots, places.tolist(), strict=False)
                ]
            elif scale:
                panels.heat(axes, panel, scale, width, narrow)
            axes.set_title(titles[r][c], y=1)
            axes.set_xlabel(x_labels[r][c])
            if _repeats_labels(chart, row, c):
                axes.tick_params(labelleft=False)
            elif not isinstance(panel, Dots):
                axes.set_ylabel(labels.fitted(panel.y_label, height + 0.3))
        top -= below
    if chart.shared_y:
        _share_y(figure, [getattr(panel, "y_label", "") for panel in chart.panels])
    if scale:
        _colour_bar(figure, (total - above[0] - heights[0]) / total, heights[0] / total)
    if entries:
        # Labels are set afterwards, since a legend may leave out those that start with an underscore.
        legend = figure.legend(list(entries.values()), ["-"] * len(entries), loc="lower center", ncols=across)
        for text, name in zip(legend.get_texts(), entries, strict=True):
            text.set_text(labels.fitted(name, whole - 0.8))
    return figure


def _share_y(figure: Figure, measures: list[str]) -> None:
    for measure in set(measures):
        alike = [axes for axes, its in zip(figure.axes, measures, strict=True) if its == measure]
        limits = [limit for axes in alike for limit in axes.get_ylim()]
        for axes in alike:
            axes.set_ylim(min(limits), max(limits))


def _repeats_labels(chart: Chart, row: Sequence[Panel], column: int) -> bool:
    """Whether a panel's y axis would say what its left neighbour's does."""
    panel, before = row[column], row[column - 1]
    if column and isinstance(panel, Dots) and isinstance(before, Dots):
        return list(panels.row_labels(panel).values()) == list(panels.row_labels(before).values())
    same = isinstance(panel, Lines) and isinstance(before, Lines) and panel.y_label == before.y_label
    return bool(column) and chart.shared_y and same


def _gutter(chart: Chart, row: Sequence[Panel], column: int, narrow: bool) -> float:
    panel = row[column]
    if _repeats_labels(chart, row, column):
        return 0.25
    if isinstance(panel, Dots):
        return 0.2 + max(map(labels.width, panels.row_labels(panel, narrow).values()), default=0)
    if isinstance(panel, Heat):
        return 0.42 + min(
            panels.HEAT_LABEL_INCHES[narrow], max(map(labels.width, panels.heat_labels(panel)[1]))
        )
    alike = [other for other in chart.panels if isinstance(other, Lines)] if chart.shared_y else [panel]
    return 0.4 + max(map(panels.y_tick_inches, alike))


def _height(panel: Panel, columns: int, narrow: bool) -> float:
    if isinstance(panel, Dots):
        count, lanes = len({row.label for row in panel.rows}), len({row.series for row in panel.rows})
        lines = 1 + max((text.count("\n") for text in panels.row_labels(panel, narrow).values()), default=0)
        return 0.15 + count * max(0.19 * lanes, 0.38 if count <= 12 else 0.19, 0.04 + 0.15 * lines)
    if isinstance(panel, Heat):
        return min(6.0, max(1.2, 0.36 * len(panels.heat_labels(panel)[1])))
    return 1.8 if narrow else {1: 2.7, 2: 2.1}.get(columns, 1.8)


def _colour_scale(chart: Chart) -> Normalize | None:
    maps = [panel for panel in chart.panels if isinstance(panel, Heat)]
    means = [row.estimate.value for panel in maps for row in panel.cells.values()]
    finite = [value for value in means if abs(value) < 1e150] or [0.0]
    low, high = min(finite), max(finite)
    margin = 0 if high > low else abs(low) / 20 or 1
    return Normalize(low - margin, high + margin) if maps else None


def _colour_bar(figure: Figure, bottom: float, height: float) -> None:
    mesh, whole = figure.axes[0].collections[0], figure.get_figwidth()
    axes = figure.add_axes(((whole - 0.77) / whole, bottom, 0.1 / whole, height))
    figure.colorbar(mesh, cax=axes, ticks=MaxNLocator(5, steps=[1, 2, 5, 10]), format=labels.Ticks())


def _legend_entries(chart: Chart, styles: Mapping[str, Style]) -> tuple[dict[str, Artist], list[str]]:
    """The legend, and the labels of the ruled lines in the order that picks their dashes."""
    series: dict[str, Artist] = {}
    marks: dict[str, Artist] = {}
    rules: list[str] = []
    for panel in chart.panels:
        if isinstance(panel, Heat):
            continue
        if isinstance(panel, Lines):
            looks = {line.name: line.look for line in panel.series if line.name and line.look != "faint"}
        else:
            looks = {row.series: "dots" for row in panel.rows if row.series}
        for name, look in looks.items():
            series.setdefault(name, Line2D([], [], **panels.line_style(styles[name], look)))
        for mark in itertools.chain(panel.x_marks, getattr(panel, "y_marks", ())):
            if mark.stop is not None:
                marks[mark.label] = Patch(color=panels.SHADE)
            elif mark.label not in rules:
                marks[mark.label] = Line2D([], [], **panels.rule_style(len(rules)))
                rules.append(mark.label)
    return series | {label: handle for label, handle in marks.items() if label}, rules


def _legend_columns(names: list[str], inches: float) -> int:
    """The most that fit, evened out. A legend is filled column by column."""
    widths = [labels.width(name) + 0.56 for name in names]
    for depth in range(1, len(names) + 1):
        across = math.ceil(len(names) / depth)
        shortest, longer = divmod(len(names), across)
        starts = [c * shortest + min(c, longer) for c in range(across + 1)]
        if sum(max(widths[a:b]) for a, b in itertools.pairwise(starts)) <= inches - 0.1:
            return across
    return 1
