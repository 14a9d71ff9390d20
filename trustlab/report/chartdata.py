"""The numbers behind a chart, as CSV."""

import csv
import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from trustlab.csvfile import as_text
from trustlab.plugin.blocks import Chart, Dots, Lines, Panel

COLUMNS = ["panel", "measure", "series", "x", "seed", "value", "low", "high", "n", "note"]


def as_csv(chart: Chart) -> str:
    """A row with a `seed` is that seed's own value. The others are estimates with their intervals."""
    table = io.StringIO()
    writer = csv.DictWriter(table, COLUMNS, lineterminator="\n")
    writer.writeheader()
    for panel in chart.panels:
        for row in _rows(panel):
            writer.writerow(
                {column: _cell(value) for column, value in (row | {"panel": panel.title}).items()}
            )
    return table.getvalue()


def _rows(panel: Panel) -> Iterator[dict[str, Any]]:
    if isinstance(panel, Lines):
        for series in panel.series:
            hollow = False if series.hollow is None else series.hollow
            columns = np.broadcast_arrays(np.atleast_1d(series.x), *series.y, hollow)
            for x, value, low, high, n, empty in zip(*(column.tolist() for column in columns), strict=True):
                place = {"measure": panel.y_label, "series": series.name, "x": x, "note": "hollow" * empty}
                yield place | {"value": value, "low": low, "high": high, "n": n}
        return
    if isinstance(panel, Dots):
        placed = [({"measure": panel.x_label, "series": r.series, "x": r.label}, r) for r in panel.rows]
    else:
        placed = [({"measure": r.series, "series": y, "x": x}, r) for (x, y), r in panel.cells.items()]
    for where, row in placed:
        yield where | row.estimate._asdict() | {"note": row.note}
        yield from (where | {"seed": seed, "value": value} for seed, value in row.seeds.items())


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return as_text(value)
    return None if isinstance(value, float) and not np.isfinite(value) else value
