"""What a finished sweep prints. Running one again is quick, so only a grid imports anything slow."""

from dataclasses import replace

from rich import box
from rich.console import Console
from rich.table import Table as Grid

from trustlab.plugin import installed
from trustlab.plugin.blocks import Table
from trustlab.plugin.commands import literal
from trustlab.report import summary, verdict
from trustlab.report.view import SweepView
from trustlab.store import findings
from trustlab.store.meaning import meaning
from trustlab.store.sweep import Sweep
from trustlab.usercode import find_code

MOST_ROWS = 60


def show(sweep: Sweep, console: Console) -> None:
    for sentence in verdict.sentences(sweep):
        console.print(literal(sentence))
    figures = [installed().figures.get(name) for name in sweep.manifest.figures]
    tables = [find_code(figure.printed)(SweepView(sweep)) for figure in figures if figure and figure.printed]
    for table in tables:
        _print(table, console)
    if tables:
        console.print(literal(meaning(sweep, findings.comparable(sweep))))
    else:
        _print(_shortened(summary.headline(sweep, findings.comparable(sweep))), console)


def _shortened(table: Table) -> Table:
    if len(table.rows) <= MOST_ROWS:
        return table
    rest = f"The first {MOST_ROWS} of {len(table.rows):,} arms: the report has them all."
    return replace(table, rows=table.rows[:MOST_ROWS], caption=f"{table.caption} {rest}".strip())


def _print(table: Table, console: Console) -> None:
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name, side in zip(table.header, table.align, strict=True):
        number = side == "r"
        grid.add_column(literal(name), justify="right" if number else "left", no_wrap=number, overflow="fold")
    for index, row in enumerate(table.rows):
        grid.add_row(*map(literal, row), style="dim" if index in table.quoted else None)
    console.print(literal(table.title, "bold"))
    console.print(grid)
    if table.caption:
        console.print(literal(table.caption))
