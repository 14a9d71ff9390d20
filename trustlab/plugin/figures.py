"""What a plugin's figure is given and is made of.

A figure is a function from a `View` to blocks, which hold numbers and plain text. The report draws them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from numpy.typing import ArrayLike

from trustlab.plugin.run import Arm, Run, along
from trustlab.plugin.state import Snapshot
from trustlab.stats.digits import ABSENT, Digits
from trustlab.stats.intervals import Estimate, FloatArray, mean_interval, stack

__all__ = [
    "ABSENT",
    "BANDS",
    "BARS",
    "DOTS",
    "MEANS",
    "MOST_COLOURED",
    "MOST_PANELS",
    "Arm",
    "Block",
    "Chart",
    "Digits",
    "Dots",
    "Estimate",
    "Lines",
    "Mark",
    "NothingToDraw",
    "Row",
    "Series",
    "Table",
    "View",
    "along",
    "mean_interval",
    "stack",
]


MOST_PANELS = 12
"""The most panels that a chart should have."""
MOST_COLOURED = 8
"""The lines of a panel that can be told apart by colour."""

MEANS = "Means over seeds, with 95% intervals."
"""A caption for means."""
BARS = f"{MEANS} Lines are set slightly apart sideways, so that none is hidden."
"""A caption for series that look like `bars`."""
BANDS = "Lines are means over seeds, with 95% intervals. A seed that stopped early counts until it did."
"""A caption for learning curves."""
DOTS = "Each small dot is a seed. The large one is their mean, on its 95% interval."
"""A caption for `Dots`."""


@dataclass(frozen=True)
class Series:
    """A line with its interval. In a report, an arm always has one colour.

    Attributes:
        name: Its entry in the legend. An empty name gives none.
        x: `[points]`.
        y: An estimate whose fields are `[points]`.
        look: How it is drawn. `level` is one value across the panel. `faint` is a grey line that the legend
            doesn't name.
        hollow: `[points]`: which markers are drawn empty.
        labels: Small text beside each marker.

    Example:
        >>> from trustlab.plugin.figures import mean_interval
        >>> Series("ppo", x=[0.1, 0.2], y=mean_interval([[1, 2, 3], [4, 6, 8]]), look="dots").y.value
        array([2., 6.])
    """

    name: str
    x: ArrayLike
    y: Estimate
    look: Literal["band", "bars", "steps", "dots", "level", "faint"] = "band"
    hollow: ArrayLike | None = None
    labels: Sequence[str] | None = None


@dataclass(frozen=True)
class Mark:
    """A place on an axis, or a shaded stretch of it.

    Attributes:
        label: What is written there.
        start: The place.
        stop: The end of a stretch.

    Example:
        >>> marks = [Mark("chance", 0.5), Mark("storm", 10_000, 20_000)]
    """

    label: str
    start: float
    stop: float | None = None


@dataclass(frozen=True)
class Lines:
    """A panel of lines.

    Attributes:
        title: What stands above it.
        x_label: The name of the x axis.
        y_label: The name of the y axis.
        series: Its lines.
        x_marks: What is marked along x.
        y_marks: What is marked along y.
        x_ticks: The places and words of the ticks, in place of the usual ones.
        log_x: Whether x is on a logarithmic scale.
        y_limits: The ends of the y axis.
        diagonal: Whether the line y = x is drawn.

    Example:
        >>> from trustlab.plugin.figures import Series, mean_interval
        >>> line = Series("ppo", [1e-4, 1e-3], mean_interval([[1, 2, 3], [4, 6, 8]]))
        >>> panel = Lines("CartPole", "learning rate", "return", [line], log_x=True)
    """

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    x_marks: Sequence[Mark] = ()
    y_marks: Sequence[Mark] = ()
    x_ticks: dict[float, str] | None = None
    log_x: bool = False
    y_limits: tuple[float, float] | None = None
    diagonal: bool = False


@dataclass(frozen=True)
class Row:
    """An estimate, beside the seeds that it comes from. Rows with one label share a line.

    Attributes:
        label: What stands beside it, such as an arm's name.
        estimate: A value with its interval.
        seeds: The score of each seed.
        series: What gives it its colour and its entry in the legend. By default its label gives the colour.
        note: Small text beside it.

    Example:
        >>> from trustlab.plugin.figures import mean_interval
        >>> scores = {0: 410.0, 1: 500.0, 2: 470.0}
        >>> float(Row("ppo", mean_interval(list(scores.values())), scores).estimate.value)
        460.0
    """

    label: str
    estimate: Estimate
    seeds: dict[int, float] = field(default_factory=dict)
    series: str | None = None
    note: str = ""


@dataclass(frozen=True)
class Dots:
    """A panel of estimates, one below the other, with a dot for each seed.

    Attributes:
        title: What stands above it.
        x_label: The name of what is estimated.
        rows: The estimates.
        x_marks: What is marked along the axis.

    Example:
        >>> from trustlab.plugin.figures import Mark, Row, mean_interval
        >>> panel = Dots("", "return", [Row("ppo", mean_interval([410, 500, 470]))], [Mark("solved", 475)])
    """

    title: str
    x_label: str
    rows: Sequence[Row]
    x_marks: Sequence[Mark] = ()


@dataclass(frozen=True)
class Heat:
    title: str
    x_label: str
    y_label: str
    cells: dict[tuple[str, str], Row]
    """By their labels along x and y."""


Panel = Lines | Dots | Heat


@dataclass(frozen=True)
class Chart:
    """A figure of one or more panels. The report draws it, and writes it as PDF, PNG and CSV.

    Attributes:
        name: The stem of its files, which must never be a user's text.
        title: What stands above it.
        caption: What stands below it.
        panels: Each a `Lines` or a `Dots`.
        columns: How many panels stand side by side.
        shared_y: Whether panels with the same y label have the same y axis.
        of_arms: Whether its lines are arms. Other things get other colours, so as not to be taken for arms.

    Example:
        >>> from trustlab.plugin.figures import DOTS, Dots, Row, mean_interval
        >>> panel = Dots("", "return", [Row("ppo", mean_interval([410, 500, 470]))])
        >>> chart = Chart("returns", "Final returns", DOTS, [panel])
    """

    name: str
    title: str
    caption: str
    panels: Sequence[Panel]
    columns: int = 2
    shared_y: bool = False
    of_arms: bool = True


@dataclass(frozen=True)
class Table:
    """A table of text.

    Attributes:
        name: The stem of its files.
        title: What stands above it.
        caption: What stands below it.
        header: The name of each column.
        rows: The text of each cell.
        align: `l` or `r` for each column.
        quoted: The places of the rows that repeat someone else's figures.

    Example:
        >>> header, rows = ["arm", "return"], [["ppo", "460"], ["dqn", "315"]]
        >>> table = Table("returns", "Final returns", "Means over seeds.", header, rows, align="lr")
    """

    name: str
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str
    quoted: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Listing:
    """Text to be shown as it is, such as a command. A folded one opens on a click."""

    title: str
    text: str
    folded: bool = False


@dataclass(frozen=True)
class Video:
    file: str
    """Its path in the sweep's folder."""
    caption: str
    content: bytes
    """As MP4."""


Block = str | Table | Chart | Listing | Video
"""What a figure may yield. A string is a paragraph."""


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


class NothingToDraw(Exception):
    """Says what a figure needs that the sweep lacks. The report passes that on, in the figure's place.

    Example:
        >>> def wind(sweep):
        ...     if not any(map(sweep.finished, sweep.arms)):
        ...         raise NothingToDraw("a finished run")
    """


class View(Protocol):
    """A stored sweep, as a figure is given it and as `trustlab.view` opens it.

    Attributes:
        metric: What the sweep's arms are compared by.
        arms: Those that can be compared: all, but of a study only the ones on its test seeds.
        all_arms: Those and a study's points.

    Example:
        >>> from trustlab.plugin.figures import DOTS, Chart, Dots, Row
        >>> def ranking(sweep: View):
        ...     arms = sweep.ranked(sweep.arms)
        ...     rows = [Row(arm.name, sweep.estimate(arm), sweep.scores(arm)) for arm in arms]
        ...     yield Chart("ranking", "The arms, best first", DOTS, [Dots("", sweep.metric, rows)])
    """

    metric: str
    arms: list[Arm]
    all_arms: list[Arm]

    def arm(self, name: str | None) -> Arm:
        """Finds an arm. Raises InputError if there is none by that name.

        Args:
            name: Its name, or None for the first.
        """

    def finished(self, arm: Arm) -> list[int]:
        """Gives the seeds that have results.

        Args:
            arm: One of the sweep's arms.
        """

    def scores(self, arm: Arm, metric: str | None = None, condition: str | None = None) -> dict[int, float]:
        """Gives the score of each seed whose run has ended: NaN where it failed or diverged.

        Args:
            arm: One of the sweep's arms.
            metric: By default the sweep's own.
            condition: By default the mean over the conditions without a comma in their name.
        """

    def estimate(self, arm: Arm, metric: str | None = None, condition: str | None = None) -> Estimate:
        """Gives the mean of an arm's `scores`, with its 95% interval.

        Args:
            arm: One of the sweep's arms.
            metric: As for `scores`.
            condition: As for `scores`.
        """

    def conditions(self, arm: Arm) -> dict[str, list[str]]:
        """Gives the names of the metrics that any of an arm's runs has, under each condition.

        Args:
            arm: One of the sweep's arms.
        """

    def ranked(self, arms: Iterable[Arm]) -> list[Arm]:
        """Orders arms from the best down. One that lost a seed comes after those that lost none.

        Args:
            arms: Some of the sweep's arms.
        """

    def few(self, arms: list[Arm], most: int = 12) -> tuple[list[Arm], str]:
        """Gives the best few arms in their own order, and a sentence for a caption if any were left out.

        Args:
            arms: Some of the sweep's arms.
            most: How many to keep.
        """

    def left_out(self, arms: Iterable[Arm]) -> str:
        """Gives a sentence for a caption, if any seeds are lost or unfinished.

        Args:
            arms: Those that a figure shows.
        """

    def curves(self, arm: Arm) -> dict[str, dict[int, FloatArray]]:
        """Gives `[points, 2]` of steps and values, by the curve's name and then by seed.

        Args:
            arm: One of the sweep's arms.
        """

    def series(self, arm: Arm, curve: str, name: str | None = None) -> Series:
        """Gives the mean of a curve over an arm's seeds, with its interval.

        Args:
            arm: One of the sweep's arms.
            curve: The curve's name.
            name: Its entry in the legend. By default the arm's name.
        """

    def panel(self, arms: Sequence[Arm], curve: str, title: str = "") -> Lines:
        """Gives a panel of a curve's `series`, with the phases of training marked.

        Args:
            arms: The arms to show. Those that lack the curve are left out.
            curve: The curve's name.
            title: What stands above the panel.
        """

    def phases(self, arms: Sequence[Arm]) -> list[Mark]:
        """Gives the phases of training on which arms agree.

        Args:
            arms: Those that a panel shows.
        """

    def selection(self, panels: Sequence[Lines]) -> str:
        """Gives a sentence for a caption, if not all arms are in colour.

        Args:
            panels: Those of a chart.
        """

    def run(self, arm: Arm, seed: int | None = None) -> Run:
        """Gives a run, with its code and data usable in this process.

        Args:
            arm: One of the sweep's arms.
            seed: By default the arm's first.
        """

    def trained(self, arm: Arm, seed: int | None = None) -> tuple[Run, Snapshot]:
        """Gives that `run` and its latest checkpoint. Raises InputError if it has none, or diverged.

        Args:
            arm: One of the sweep's arms.
            seed: By default the arm's first.
        """
