"""What a report is made of. Blocks hold numbers and plain text, and know nothing of how they are shown."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from numpy.typing import ArrayLike

from trustlab.stats.intervals import Estimate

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
