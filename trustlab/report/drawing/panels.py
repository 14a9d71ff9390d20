"""Draws one panel on its axes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from matplotlib.transforms import Bbox, ScaledTranslation

from trustlab.plugin.figures import Dots, Heat, Lines, Mark, Row, Series
from trustlab.report.drawing import labels
from trustlab.report.drawing.styles import NEUTRAL, Style
from trustlab.stats.digits import Digits

FAINT = "#b8bdc4"
SHADE = "#efede7"
RULES = ((1, 2), (4, 2), (4, 1.5, 1, 1.5))
ROW_LABEL_INCHES, NARROW_ROW_LABEL_INCHES = 4.0, 1.25
HEAT_LABEL_INCHES = {False: 1.2, True: 0.6}
"""By whether the figure is narrow."""
Y_TICKS = 6
CORNERS = ((1, 1), (-1, 1), (1, -1), (-1, -1))


def line_style(style: Style, look: str) -> dict[str, Any]:
    dashes = (0, style.dashes) if style.dashes else "-"
    marker = style.marker if look in ("bars", "dots") else None
    return {"color": style.colour, "marker": marker, "linestyle": "none" if look == "dots" else dashes}


def rule_style(index: int) -> dict[str, Any]:
    return {"color": "#555555", "linewidth": 0.8, "linestyle": (0, RULES[index % len(RULES)])}


def lines(axes: Axes, panel: Lines, styles: Mapping[str, Style], rules: Sequence[str]) -> None:
    axes.set_xscale("log" if panel.log_x else "linear")
    faint = [_finite(np.column_stack([s.x, s.y.value])) for s in panel.series if s.look == "faint"]
    if faint:
        axes.add_collection(LineCollection(faint, colors=FAINT, linewidths=0.6, zorder=1.6))
        axes.autoscale_view()
    barred = [series.name for series in panel.series if series.look == "bars" and not panel.diagonal]
    for series in panel.series:
        if series.look != "faint":
            nudge = barred.index(series.name) - (len(barred) - 1) / 2 if series.name in barred else 0
            _series(axes, series, styles.get(series.name, NEUTRAL), nudge * min(2, 8 / (len(barred) or 1)))
    if barred or panel.x_ticks:
        axes.margins(x=0.5 / max(1, len(panel.x_ticks) - 1) if panel.x_ticks else 0.08)
    if panel.diagonal:
        axes.plot(*[np.clip(axes.get_xlim(), 0, 1)] * 2, color=FAINT, linewidth=0.8, zorder=1.6)
    _marks(axes, panel.x_marks, rules)
    for mark in panel.y_marks:
        axes.axhline(mark.start, zorder=1.7, **rule_style(rules.index(mark.label)))
    if any(series.labels for series in panel.series):
        axes.margins(0.1)
    if panel.y_limits:
        axes.set_ylim(panel.y_limits)
    _numbers(axes.xaxis, panel.log_x, _inches(axes))
    axes.yaxis.set(major_locator=_even_ticks(Y_TICKS), major_formatter=labels.Ticks())
    if panel.x_ticks:
        _named_ticks(axes, panel.x_ticks)
    elif isinstance(locator := axes.xaxis.get_major_locator(), MaxNLocator):
        places = (x for series in panel.series for x in np.ravel(series.x).tolist())
        locator.set_params(integer=all(isinstance(x, int) for x in places))
    _name_points(axes, panel)


def _name_points(axes: Axes, panel: Lines) -> None:
    """Each label takes the first free corner of its marker. In a crowd, one that finds none is left out."""
    taken: list[Bbox] = []
    for series in (series for series in panel.series if series.labels is not None):
        x, y = np.broadcast_arrays(_finite(series.x), _finite(series.y.value))
        for name, point in zip(series.labels or (), np.column_stack([x, y]), strict=True):
            for right, up in CORNERS if np.isfinite(point).all() else ():
                text = axes.annotate(
                    labels.fitted(name, 1.0),
                    point,
                    (3 * right, 2 * up),
                    textcoords="offset points",
                    size=7,
                    ha="left" if right > 0 else "right",
                    va="bottom" if up > 0 else "top",
                )
                box = text.get_window_extent()
                if axes.bbox.count_contains(box.corners()) == 4 and not box.count_overlaps(taken):
                    taken.append(box)
                    break
                text.remove()


def _named_ticks(axes: Axes, ticks: dict[float, str]) -> None:
    every = math.ceil(len(ticks) * 0.4 / _inches(axes))
    places, room = list(ticks)[::every], 0.95 * every * _inches(axes) / len(ticks)
    names = [ticks[place].replace(",", ", ") if "[" in ticks[place] else ticks[place] for place in places]
    axes.set_xticks(places, [labels.fitted(name, room, lines=2) for name in names])


def y_tick_inches(panel: Lines) -> float:
    """How wide the numbers on its y axis will be."""
    values = [np.ravel(_finite(part)) for series in panel.series for part in series.y[:3]]
    span = np.concatenate([*values, [mark.start for mark in panel.y_marks]])
    span = np.asarray(panel.y_limits or span[np.isfinite(span)])
    ticks = (
        _even_ticks(Y_TICKS).tick_values(span.min(), span.max()) if len(span) and np.ptp(span) else [-0.05]
    )
    return max(0.3, *map(labels.width, labels.Ticks().format_ticks(list(ticks))))


def _series(axes: Axes, series: Series, style: Style, nudge: float) -> None:
    """`nudge` moves it sideways by that many points, so that equal series don't hide each other."""
    x, y, low, high = np.broadcast_arrays(*map(_finite, (series.x, *series.y[:3])))
    look = line_style(style, series.look)
    if series.look == "level":
        if np.isfinite(y):
            axes.axhline(y.item(), **look)
        if np.isfinite(low):
            axes.axhspan(low.item(), high.item(), color=style.colour, alpha=0.12, linewidth=0)
        return
    if np.isfinite(y).sum() == 1:
        look["marker"] = style.marker
    [line] = axes.plot(x, y, drawstyle="steps-post" if series.look == "steps" else "default", **look)
    drawn = [line]
    if series.hollow is not None:
        empty = np.asarray(series.hollow)
        hollow: dict[str, Any] = look | {"linestyle": "none", "markerfacecolor": "white"}
        drawn += axes.plot(x[empty], y[empty], **hollow)
    if series.look in ("bars", "dots"):
        ends = np.column_stack([low, high, low * np.nan]).ravel()
        drawn += axes.plot(np.repeat(x, 3), ends, color=style.colour, linewidth=0.8, alpha=0.7)
    elif np.isfinite(low).any():
        step: Any = "post" if series.look == "steps" else None
        axes.fill_between(x, low, high, color=style.colour, alpha=0.16, linewidth=0, step=step, zorder=1.8)
    for line in drawn:
        line.set_transform(axes.transData + ScaledTranslation(nudge / 72, 0, axes.figure.dpi_scale_trans))


def row_labels(panel: Dots, narrow: bool = False) -> dict[str, str]:
    """The text beside each line of dots. It carries the row's note where the line has only that row."""
    alone = not any(row.series for row in panel.rows)
    notes = {row.label: f" ({row.note})" if row.note and alone else "" for row in panel.rows}
    if narrow:
        return {
            label: "\n".join(
                labels.fitted(text, NARROW_ROW_LABEL_INCHES, 2) for text in (label, note)
            ).strip()
            for label, note in notes.items()
        }
    return {
        label: labels.fitted(label, min(3.2, max(1.2, ROW_LABEL_INCHES - labels.width(note)))) + note
        for label, note in notes.items()
    }


def dots(
    axes: Axes, panel: Dots, styles: Mapping[str, Style], rules: Sequence[str], narrow: bool
) -> list[tuple[int, int, float, float]]:
    """Gives each seed's dot: its row, its seed, and its place on the axes."""
    named = row_labels(panel, narrow)
    places = {label: place for place, label in enumerate(named)}
    lanes = list(dict.fromkeys(row.series for row in panel.rows))
    grouped: dict[Style, list[tuple[float, Row]]] = {}
    spread = 0.36 / (len(lanes) or 1) * any(row.seeds for row in panel.rows)
    drawn = []
    for number, row in enumerate(panel.rows):
        height = places[row.label] + (lanes.index(row.series) - (len(lanes) - 1) / 2) * 0.8 / len(lanes)
        grouped.setdefault(styles.get(row.series or row.label, NEUTRAL), []).append((height, row))
        drawn += [(number, *dot) for dot in _strip(row, height, spread)]
    for style, rows in grouped.items():
        _rows(axes, rows, style, spread)
    _marks(axes, panel.x_marks, rules)
    axes.set_yticks(range(len(named)), list(named.values()))
    axes.set_ylim(len(named) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    _numbers(axes.xaxis, False, _inches(axes))
    return drawn


def _strip(row: Row, height: float, spread: float) -> list[tuple[int, float, float]]:
    """Steps of the golden ratio spread any number of seeds evenly, and the same way each time."""
    return [
        (int(seed), score, height - spread * ((index * 0.618 + 0.5) % 1))
        for index, (seed, score) in enumerate(row.seeds.items())
        if abs(score) < 1e150
    ]


def _rows(axes: Axes, rows: list[tuple[float, Row]], style: Style, spread: float) -> None:
    """The seeds lie in a strip `spread` high, just above their estimate, so that neither hides the other."""
    scattered = [dot[1:] for height, row in rows for dot in _strip(row, height, spread)]
    x, y = _finite(scattered).reshape(-1, 2).T
    axes.plot(x, y, "o", color=style.colour, markersize=3, markeredgewidth=0, alpha=0.5)
    value, low, high = _finite([row.estimate[:3] for _, row in rows]).T
    heights = np.array([height for height, _ in rows]) + 0.45 * spread
    ends = np.column_stack([low, high, low * np.nan]).ravel()
    axes.plot(ends, np.repeat(heights, 3), color=style.colour, linewidth=1.3, solid_capstyle="butt")
    axes.plot(value, heights, style.marker, color=style.colour, markersize=5, markeredgewidth=0.5)


def heat_labels(panel: Heat) -> tuple[list[str], list[str]]:
    return list(dict.fromkeys(x for x, _ in panel.cells)), list(dict.fromkeys(y for _, y in panel.cells))


def heat(axes: Axes, panel: Heat, scale: Normalize, inches: float, narrow: bool) -> None:
    xs, ys = heat_labels(panel)
    values = np.full((len(ys), len(xs)), np.nan)
    digits = Digits(row.estimate for row in panel.cells.values())
    for (x, y), row in panel.cells.items():
        column, line = xs.index(x), ys.index(y)
        values[line, column] = value = _finite(row.estimate.value)
        text = f"{digits.number(value)}{'*' * bool(row.note)}\n{digits.margin(row.estimate)}".strip()
        if labels.width(text) * 7 / labels.SIZE < inches / len(xs) and len(panel.cells) <= 150:
            colour = "white" if math.isfinite(value) and scale(value) < 0.55 else "black"
            axes.text(column + 0.5, line + 0.5, text, color=colour, size=7, ha="center", va="center")
    axes.pcolormesh(values, norm=scale, cmap=colormaps["cividis"].with_extremes(bad="#eeeeee"))
    every_x = math.ceil(len(xs) * 0.5 / inches)
    shown = [labels.fitted(x, 0.95 * every_x * inches / len(xs), lines=2) for x in xs[::every_x]]
    axes.set_xticks(np.arange(len(xs))[::every_x] + 0.5, shown)
    every_y = math.ceil(len(ys) / 30)
    shown = [
        labels.fitted(y, HEAT_LABEL_INCHES[narrow], 1 + (narrow and len(ys) < 17)) for y in ys[::every_y]
    ]
    axes.set_yticks(np.arange(len(ys))[::every_y] + 0.5, shown)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.grid(False)
    axes.spines[:].set_visible(False)


def _marks(axes: Axes, marks: Sequence[Mark], rules: Sequence[str]) -> None:
    for mark in marks:
        if mark.stop is None:
            axes.axvline(mark.start, zorder=1.7, **rule_style(rules.index(mark.label)))
        else:
            axes.axvspan(mark.start, mark.stop, color=SHADE, linewidth=0, zorder=0)


def _inches(axes: Axes) -> float:
    return axes.bbox.width / axes.figure.dpi


def _even_ticks(most: int) -> MaxNLocator:
    return MaxNLocator(most, steps=[1, 2, 5, 10], min_n_ticks=3)


def _numbers(axis: Axis, log: bool, inches: float) -> None:
    axis.set_major_formatter(labels.Ticks())
    axis.set_minor_locator(NullLocator())
    low, high = axis.get_view_interval()
    widest = max(map(labels.width, labels.Ticks().format_ticks(list(_even_ticks(5).tick_values(low, high)))))
    most = max(2, min(8, int(inches / (widest + 0.1))))
    if log and high > 8 * low:
        axis.set_major_locator(
            LogLocator(subs=(1,) if high > 10 ** (most / 2) * low else (1, 3), numticks=most)
        )
    else:
        axis.set_major_locator(_even_ticks(most))
    if not log and (overhang := widest / 2 - 0.12) > 0:
        axis.axes.set_xlim(low, high + (high - low) * overhang / inches)
    # A locator gives three ticks or more, whether they fit or not.
    low, end = axis.get_view_interval()
    if not log and len(ticks := [tick for tick in axis.get_majorticklocs() if low <= tick <= end]) > 1:
        widest = max(map(labels.width, labels.Ticks().format_ticks(ticks)))
        scale = inches / (end - low)
        every = math.ceil((widest + 0.04) / (scale * (ticks[1] - ticks[0])))
        if (kept := [tick for tick in ticks if (end - tick) * scale > widest / 2 - 0.18][::every]) != ticks:
            axis.set_ticks(kept)


def _finite(values: Any) -> Any:
    """With NaN for what no axis could span."""
    values = np.asarray(values, dtype=np.float64)
    return np.where(np.abs(values) < 1e150, values, np.nan)
