"""The figures and tables that a spec asks for by name. Each finds its arms by their settings."""

from trustlab.report import seeds
from trustlab.spec.arm import Arm
from trustlab.store.sweep import Sweep

MEANS = "Means over seeds, with 95% t intervals."
BARS = f"{MEANS} Lines are set slightly apart sideways, so that none is hidden."


class NothingToDraw(Exception):
    """Says what a figure needs that the sweep lacks."""


def few(sweep: Sweep, arms: list[Arm], most: int = 12) -> tuple[list[Arm], str]:
    """At most the best `most`, in their own order, and a remark for the caption if any were left out."""
    best = {arm.name for arm in seeds.ranked(sweep, arms)[:most]}
    remark = f" These are the best {most} of {len(arms):,} arms." * (len(arms) > most)
    return [arm for arm in arms if arm.name in best], remark
