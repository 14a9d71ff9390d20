"""Writes a sweep's report.html, figures/ and tables/ from its stored results."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from trustlab import places
from trustlab.plugin.figures import Chart, Table
from trustlab.report import html_page, tables
from trustlab.report.drawing import styles
from trustlab.report.files import Files, digest
from trustlab.report.html_page import Runs
from trustlab.report.sections import account, contents
from trustlab.report.view import SweepView
from trustlab.store.sweep import Sweep

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REPORT = "report.html"
STYLE = "report.mplstyle"


def build(sweep: Sweep) -> None:
    account.spec(sweep)  # Before any log or error is shown.
    view = SweepView(sweep)
    sections = contents.sections(sweep, view)
    blocks = [block for section in sections for block in section.blocks]
    charts = [block for block in blocks if isinstance(block, Chart)]
    looks = styles.assign(charts, contents.coloured_first(sweep))
    files = Files(sweep)
    for chart in charts:
        _save(chart, styles.of(chart, looks), files)
    for table in (block for block in blocks if isinstance(block, Table)):
        for kind, written in (("csv", tables.table_csv), ("md", tables.markdown), ("tex", tables.latex)):
            files.write(f"tables/{table.name}.{kind}", written(table))
    sweep.folder.write(REPORT, html_page.html(sweep, sections, files.contents, Runs(view.stored_curves)))
    files.finish()


def figure(sweep: Sweep, chart: Chart) -> "Figure":
    """A chart of the `sweep`, with the colours that its arms have in the report."""
    from trustlab.report.drawing.figure import notebook_figure

    looks = styles.assign([chart], contents.coloured_first(sweep))
    return notebook_figure(chart, styles.of(chart, looks))


def _save(chart: Chart, looks: Mapping[str, styles.Style], files: Files) -> None:
    """Writes a chart's files, drawing it only if it or the drawing code has changed."""
    code = [*sorted(Path(__file__).with_name("drawing").glob("*.py")), places.bundled("dashboards") / STYLE]
    made_from = digest(pickle.dumps((chart, looks, [path.read_bytes() for path in code])))
    stem = f"figures/{chart.name}"
    files.write(f"{stem}.csv", tables.chart_csv(chart))
    if not all(files.reuse(stem + end, made_from) for end in (".png", ".pdf", "-narrow.png")):
        from trustlab.report.drawing.figure import pictures

        for end, content in pictures(chart, looks).items():
            files.write(stem + end, content, made_from)
