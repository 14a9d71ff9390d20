"""What a plugin's figure is given and is made of. The names here are public; see docs/plugins.md."""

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


# JOINED What a report is made of. Blocks hold numbers and plain text, and know nothing of how they are shown.


MOST_PANELS = 12
MOST_COLOURED = 8
"""The lines of a panel that can be told apart by colour."""

MEANS = "Means over seeds, with 95% intervals."
BARS = f"{MEANS} Lines are set slightly apart sideways, so that none is hidden."
BANDS = "Lines are means over seeds, with 95% intervals. A seed that stopped early counts until it did."
DOTS = "Each small dot is a seed. The large one is their mean, on its 95% interval."


@dataclass(frozen=True)
class Series:
    """A line with its interval. In a report an arm always has one colour. No name means no legend entry."""

    name: str
    x: ArrayLike
    y: Estimate
    look: Literal["band", "bars", "steps", "dots", "level", "faint"] = "band"
    """`level` is one value across the panel. `faint` is a grey line that the legend doesn't name."""
    hollow: ArrayLike | None = None
    """Which markers are drawn empty."""
    labels: Sequence[str] | None = None
    """Small text beside each marker."""


@dataclass(frozen=True)
class Mark:
    """A place on an axis, or with `stop` a shaded stretch."""

    label: str
    start: float
    stop: float | None = None


@dataclass(frozen=True)
class Lines:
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
    """An estimate, beside the seeds that it comes from. Rows with one label share a line."""

    label: str
    estimate: Estimate
    seeds: dict[int, float] = field(default_factory=dict)
    series: str | None = None
    """What gives it its colour and its entry in the legend. Without one, the label gives the colour."""
    note: str = ""


@dataclass(frozen=True)
class Dots:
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
    name: str
    """The stem of its files: always ours, never a user's text."""
    title: str
    caption: str
    panels: Sequence[Panel]
    columns: int = 2
    shared_y: bool = False
    """Whether panels with the same y label have the same y axis."""
    of_arms: bool = True
    """Whether its lines are arms. Other things have a palette of their own, lest they be taken for arms."""


@dataclass(frozen=True)
class Table:
    name: str
    """The stem of its files."""
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str
    """`l` or `r` for each column."""
    quoted: frozenset[int] = frozenset()
    """The rows that repeat someone else's figures."""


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


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


# JOINED A stored sweep as a figure or a plugin's command sees it.


class NothingToDraw(Exception):
    """Says what a figure needs that the sweep lacks. The report passes that on, in the figure's place."""


class View(Protocol):
    """Where a method takes a `metric` and a `condition`, they default to the sweep's own metric and to the
    mean over the conditions without a comma in their name.
    """

    metric: str
    """What the sweep's arms are compared by."""
    arms: list[Arm]
    """Those that can be compared: all, but of a study only the ones on its test seeds."""
    all_arms: list[Arm]

    def arm(self, name: str | None) -> Arm:
        """The arm with that `name`, or the first. Raises InputError."""

    def finished(self, arm: Arm) -> list[int]:
        """The seeds of `arm` that have results."""

    def scores(self, arm: Arm, metric: str | None = None, condition: str | None = None) -> dict[int, float]:
        """By seed, for the runs of `arm` that have ended: NaN where one failed or diverged."""

    def estimate(self, arm: Arm, metric: str | None = None, condition: str | None = None) -> Estimate:
        """The mean of those scores, with its 95% interval."""

    def conditions(self, arm: Arm) -> dict[str, list[str]]:
        """The names of the metrics that any run of `arm` has, under each condition."""

    def ranked(self, arms: Iterable[Arm]) -> list[Arm]:
        """`arms`, best first. One that lost a seed comes after those that lost none."""

    def few(self, arms: list[Arm], most: int = 12) -> tuple[list[Arm], str]:
        """At most the best `most` of `arms`, in their own order, and a remark if any were left out."""

    def left_out(self, arms: Iterable[Arm]) -> str:
        """A sentence for a caption, if seeds of `arms` are lost or unfinished."""

    def curves(self, arm: Arm) -> dict[str, dict[int, FloatArray]]:
        """For each curve and seed of `arm`, `[points, 2]` of steps and values."""

    def series(self, arm: Arm, curve: str, name: str | None = None) -> Series:
        """The mean of that `curve` over the seeds of `arm`, under the arm's name or else `name`."""

    def panel(self, arms: Sequence[Arm], curve: str, title: str = "") -> Lines:
        """Those series for the `arms` that have the `curve`, with their phases marked."""

    def phases(self, arms: Sequence[Arm]) -> list[Mark]:
        """The phases of training on which `arms` agree."""

    def selection(self, panels: Sequence[Lines]) -> str:
        """A sentence for a caption, if not all arms of these `panels` are in colour."""

    def run(self, arm: Arm, seed: int | None = None) -> Run:
        """The run of `arm` on `seed`, by default its first, with its code and data usable here."""

    def trained(self, arm: Arm, seed: int | None = None) -> tuple[Run, Snapshot]:
        """That run and its latest checkpoint. Raises InputError if it has none, or diverged."""
