"""A stored sweep as a figure or a plugin's command sees it."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from trustlab.plugin.arm import Arm
from trustlab.plugin.blocks import Lines, Mark, Series
from trustlab.plugin.run import Run
from trustlab.plugin.state import Snapshot
from trustlab.stats.intervals import Estimate, FloatArray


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
