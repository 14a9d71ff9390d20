"""The charts of a study by population-based training."""

import math
from collections.abc import Iterator
from typing import Any

from trustlab.plugin.blocks import Chart, Lines, Series
from trustlab.report import study_words as words
from trustlab.stats.intervals import Estimate
from trustlab.store.findings import Finding, estimate, searches
from trustlab.wording import spoken

WINNER = "the winner's line"
MOST_SETTINGS = 6


def charts(study: Finding) -> Iterator[Chart]:
    trees, schedules = [], []
    for arm, search in searches(study).items():
        if not search.get("rounds") or not search["points"]:
            continue
        points = {point["number"]: point for point in search["points"]}
        line = [points[row["point"]] for row in words.winners(study) if row.get("of") == arm]
        while line and line[0]["parent"] is not None:
            line.insert(0, points[line[0]["parent"]])
        size = sum(point["round"] == 1 for point in points.values())
        members = {number: number % size for number in points}
        scores = {number: estimate(point["scores"][0]).value for number, point in points.items()}
        trees.append(Lines(arm or "", "steps", "member", _descent(search, members, line)))
        trees.append(
            Lines(arm or "", "steps", spoken(words.objectives(study)[0]), _descent(search, scores, line))
        )
        schedules += [_schedule(search, key, line, arm) for key in list(search["ranges"])[:MOST_SETTINGS]]
    caption = (
        "Each dot is a member at the end of a round, joined to the one that it went on from. A line that "
        "ends was replaced. The scores are of tuning, and flatter the survivors."
    )
    if trees:
        yield Chart("study-family", "Family tree", caption, trees, of_arms=False)
        caption = "Each member's numbers in each round. The winner's line is the schedule that was tested."
        yield Chart("study-schedule", "Schedule", caption, schedules, of_arms=False)


def _bare(values: Any) -> Estimate:
    return Estimate(values, math.nan, math.nan, None)


def _descent(search: Finding, heights: dict[int, Any], line: list[Finding]) -> list[Series]:
    points, ends = search["points"], [0, *search["rounds"]]

    def through(name: str, some: list[Finding], look: Any) -> Series:
        return Series(
            name, [ends[p["round"]] for p in some], _bare([heights[p["number"]] for p in some]), look
        )

    series = [
        Series(
            "",
            ends[p["round"] - 1 : p["round"] + 1],
            _bare([heights[p["parent"]], heights[p["number"]]]),
            "faint",
        )
        for p in points
        if p["parent"] is not None
    ]
    return [*series, through("members", points, "dots"), *([through(WINNER, line, "bars")] if line else [])]


def _schedule(search: Finding, key: str, line: list[Finding], arm: str | None) -> Lines:
    """A range that is sampled by its logarithm is drawn by it."""
    ends, log = [0, *search["rounds"]], search["ranges"][key].get("log")

    def height(point: Finding) -> float:
        return math.log10(point["settings"][key]) if log else float(point["settings"][key])

    series = [
        Series("", ends[point["round"] - 1 : point["round"] + 1], _bare([height(point)] * 2), "faint")
        for point in search["points"]
    ]
    series += [Series(WINNER, ends, _bare([*map(height, line), height(line[-1])]), "steps")] if line else []
    return Lines(arm or "", "steps", f"log₁₀ {key}" if log else key, series)
