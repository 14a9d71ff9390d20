"""Writes a sweep's report.html, figures/ and tables/ from its stored results."""

import hashlib
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from trustlab import places
from trustlab.errors import InputError
from trustlab.plugin.figures import Chart, Table
from trustlab.report import html_page, tables
from trustlab.report.drawing import styles
from trustlab.report.sections import account, contents
from trustlab.report.view import SweepView
from trustlab.store.sweep import Sweep

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REPORT = "report.html"
STYLE = "report.mplstyle"
INDEX = "report.json"
_OURS = re.compile(r"(figures|tables)/[\w-]+\.\w+")


def build(sweep: Sweep) -> None:
    account.masked_spec(sweep)  # Before any log or error is shown.
    view = SweepView(sweep)
    sections = contents.sections(view)
    blocks = [block for section in sections for block in section.blocks]
    charts = [block for block in blocks if isinstance(block, Chart)]
    looks = styles.assign(charts, contents.coloured_first(sweep))
    files = Files(sweep)
    for chart in charts:
        _save(chart, styles.of(chart, looks), files)
    for table in (block for block in blocks if isinstance(block, Table)):
        for kind, written in (("csv", tables.table_csv), ("md", tables.markdown), ("tex", tables.latex)):
            files.write(f"tables/{table.name}.{kind}", written(table))
    sweep.folder.write(REPORT, html_page.html(view, sections, files.contents))
    files.finish()


def figure(sweep: Sweep, chart: Chart) -> "Figure":
    """A chart of the `sweep`, with the colours that its arms have in the report."""
    from trustlab.report.drawing.figure import notebook_figure

    looks = styles.assign([chart], contents.coloured_first(sweep))
    return notebook_figure(chart, styles.of(chart, looks))


class Files:
    """A list of what was written tells our files from the user's, and current ones from stale."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        try:
            self._before: dict[str, dict[str, str]] = (sweep.read(INDEX) or {}).get("files", {})
        except InputError:
            self._before = {}
        self._now: dict[str, dict[str, str]] = {}
        self.contents: dict[str, bytes] = {}
        """Of this build's files, by name."""

    def write(self, name: str, content: bytes | str, made_from: str = "") -> None:
        data = content.encode() if isinstance(content, str) else content
        if (there := self._sweep.folder.read(name)) != data:
            self._rescue(name, there)
            self._sweep.folder.write(name, data)
        self._now[name] = {"digest": _digest(data), "made_from": made_from}
        self.contents[name] = data

    def reuse(self, name: str, made_from: str) -> bool:
        """Keeps the last build's file, if that was `made_from` the same thing and nobody has changed it."""
        there = self._sweep.folder.read(name)
        if there is None or self._before.get(name) != {"digest": _digest(there), "made_from": made_from}:
            return False
        self._now[name], self.contents[name] = self._before[name], there
        return True

    def finish(self) -> None:
        """Removes what the last build wrote and this one didn't."""
        for name in filter(_OURS.fullmatch, self._before.keys() - self._now.keys()):
            self._rescue(name, self._sweep.folder.read(name))
            self._sweep.folder.remove(name)
        self._sweep.write(INDEX, {"files": self._now})

    def _rescue(self, name: str, there: bytes | None) -> None:
        """Keeps a copy of a file that isn't as the last build left it, since it may be the user's work."""
        if there is not None and _digest(there) != self._before.get(name, {}).get("digest"):
            stem, _, suffix = name.rpartition(".")
            self._sweep.folder.write(f"{stem}.kept-{_digest(there)[:8]}.{suffix}", there)


def _save(chart: Chart, looks: Mapping[str, styles.Style], files: Files) -> None:
    """Writes a chart's files, drawing it only if it or the drawing code has changed."""
    code = [*sorted(Path(__file__).with_name("drawing").glob("*.py")), places.bundled("dashboards") / STYLE]
    made_from = _digest(pickle.dumps((chart, looks, [path.read_bytes() for path in code])))
    stem = f"figures/{chart.name}"
    files.write(f"{stem}.csv", tables.chart_csv(chart))
    if not all(files.reuse(stem + end, made_from) for end in (".png", ".pdf", "-narrow.png")):
        from trustlab.report.drawing.figure import pictures

        for end, content in pictures(chart, looks).items():
            files.write(stem + end, content, made_from)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
