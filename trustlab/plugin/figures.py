"""What a plugin's figure is given and is made of. The names here are public; see docs/plugins.md."""

from trustlab.plugin.arm import Arm, along
from trustlab.plugin.blocks import (
    BANDS,
    BARS,
    DOTS,
    MEANS,
    MOST_COLOURED,
    MOST_PANELS,
    Block,
    Chart,
    Dots,
    Lines,
    Mark,
    Row,
    Series,
    Table,
)
from trustlab.plugin.view import NothingToDraw, View
from trustlab.stats.digits import ABSENT, Digits
from trustlab.stats.intervals import Estimate, mean_interval, stack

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
