"""What a study and a sequential sweep add to a report, from the documents that they store."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from trustlab.plugin.blocks import Block, Chart, Dots, Lines, Mark, Row, Series, Table
from trustlab.report import families
from trustlab.report import study_words as words
from trustlab.report.compare_words import p_value, with_interval
from trustlab.stats.digits import ABSENT, Digits
from trustlab.stats.intervals import Estimate, stack
from trustlab.store.findings import Finding, estimate, searches
from trustlab.wording import spoken

MOST_SETTINGS = 12

Fit = tuple[str | None, Finding, Finding]
"""An arm, its part of the study, and one fit to its points."""


def _score(point: Finding, objective: int = 0) -> Estimate:
    return estimate(point["scores"][objective] if point["scores"] else None)


def _bare(values: Any) -> Estimate:
    return Estimate(values, math.nan, math.nan, None)


def answer(document: Finding) -> Iterator[Block]:
    """Of a study that has reached its test seeds."""
    yield document["confirmation"]["sentence"]
    yield from words.spreads(document)
    yield from words.settings(document)


def study(document: Finding) -> Iterator[Block]:
    parts = searches(document)
    yield from document["warnings"]
    yield from words.scale(document)
    if document["confirmation"]:
        yield _confirmation(document)
        yield from words.tasks(document)
    else:
        yield from words.unfinished(document)
        yield from words.spreads(document)
    if len(parts) > 1 and all(part.get("expected_best") for part in parts.values()):
        yield _budgets(document)
    yield from families.charts(document)
    complete = {
        arm: part for arm, part in parts.items() if any(p["state"] == "complete" for p in part["points"])
    }
    if complete and document["sampler"] != "pbt":
        yield _history(complete)
        if len(document["objectives"]) > 1:
            yield _pareto(complete)
    fits = [
        (arm, part, found)
        for arm, part in parts.items()
        for found in part["sensitivity"] or ()
        if found["settings"]
    ]
    if several := [fit for fit in fits if len(fit[2]["settings"]) > 1]:
        yield _importances(several)
    if fits:
        yield _responses(fits)
    for index, (arm, part) in enumerate(parts.items()):
        if part["points"]:
            yield _points(part, arm, f"study-points{f'-{index + 1}' * bool(arm)}")


def _confirmation(document: Finding) -> Chart:
    panels = []
    for index, objective in enumerate(words.objectives(document)):
        rows = [
            Row(
                row["arm"].removesuffix("-test"),
                words.tuned(row, index) if seeds == "tuning" else estimate(row["test"][index]),
                series=f"{seeds} seeds",
            )
            for row in document["confirmation"]["rows"]
            for seeds in ("tuning", "test")
        ]
        panels.append(Dots("", spoken(objective), rows))
    caption = (
        "The finalists were picked on the tuning seeds, which flatters them. Go by the test seeds, which "
        "the search never saw. With 95% intervals."
    )
    return Chart("study-confirmation", "Tuning against test scores", caption, panels, of_arms=False)


def _budgets(document: Finding) -> Chart:
    panels = []
    for index, objective in enumerate(words.objectives(document)):
        lines = []
        for arm, part in document["arms"].items():
            found = part["expected_best"][index]
            mean, low, high = (np.array(found[name], dtype=float) for name in ("mean", "low", "high"))
            look: Any = "band" if len(mean) > 1 else "level"
            y = Estimate(mean, low, high, None) if len(mean) > 1 else _bare(mean[0])
            lines.append(Series(arm, found["budgets"], y, look))
        panels.append(Lines("", "points tried", f"expected best {spoken(objective)}", lines))
    caption = (
        "The best tuning score among that many of an arm's points, drawn at random; 95% of such draws end "
        "within the band. Lines that cross mean that the verdict turns on the budget. Tuning scores flatter "
        "all arms, a pruned point counts as it stopped, and TPE's points are better than random ones."
    )
    return Chart(
        "study-budgets", "Expected best score against the tuning budget", caption, panels, of_arms=False
    )


def _history(parts: dict[str | None, Finding]) -> Chart:
    panels = []
    for arm, part in parts.items():
        for index, (objective, name) in enumerate(
            zip(part["objectives"], words.objectives(part), strict=True)
        ):
            lines = []
            for state in ("complete", "pruned", "failed"):
                points = [p for p in part["points"] if p["state"] == state and _score(p, index).n]
                if points:
                    x, scores = [p["number"] for p in points], stack([_score(p, index) for p in points])
                    lines.append(Series(f"{state} points", x, scores, "dots"))
                    if state == "complete":
                        best = (np.fmax if objective["higher_is_better"] else np.fmin).accumulate(
                            scores.value
                        )
                        lines.append(Series("best so far", x, _bare(best), "steps"))
            panels.append(Lines(arm or "", "point", spoken(name), lines))
    caption = "Scores on the tuning seeds, with 95% intervals. A pruned point has its score when it stopped."
    return Chart("study-history", "History", caption, panels, shared_y=len(parts) > 1, of_arms=False)


def _pareto(parts: dict[str | None, Finding]) -> Chart:
    panels = []
    for arm, part in parts.items():
        complete = sorted(
            (p for p in part["points"] if p["state"] == "complete"), key=lambda p: _score(p).value
        )
        front = [point for point in complete if point["number"] in part["pareto"]]
        rest = [point for point in complete if point["number"] not in part["pareto"]]
        first, *others = map(spoken, words.objectives(part))
        for index, other in enumerate(others, 1):
            lines = [
                Series(name, [_score(p).value for p in some], stack([_score(p, index) for p in some]), "dots")
                for name, some in (("complete points", rest), ("Pareto front", front))
                if some
            ]
            lines[-1] = replace(lines[-1], labels=[str(point["number"]) for point in front])
            panels.append(Lines(arm or "", first, other, lines))
    caption = (
        "Scores on the tuning seeds. No point beats one on the front in every objective. Those carry their "
        "numbers in the table of points."
    )
    return Chart("study-pareto", "Pareto front", caption, panels, of_arms=False)


def _importances(fits: list[Fit]) -> Chart:
    names = [f"{f'{arm}: ' * bool(arm)}{found['objective']}" for arm, _, found in fits]
    panels = [
        Dots(
            spoken(name),
            "importance",
            [Row(key, estimate({"value": s["importance"]})) for key, s in found["settings"].items()],
            [Mark("", 0)],
        )
        for name, (_, _, found) in zip(names, fits, strict=True)
    ]
    explained = ", ".join(
        f"{name} {found['explained']:.2f}"
        for name, (_, _, found) in zip(names, fits, strict=True)
        if found["explained"] is not None
    )
    caption = "From a model of the points' scores, and only as good as its fit"
    return Chart(
        "study-importances", "Importances", f"{caption} (cross-validated R²: {explained or 'none'}).", panels
    )


def _responses(fits: list[Fit]) -> Chart:
    panels = []
    for arm, part, found in fits:
        name, _, where = found["objective"].partition(", where ")
        title = ", ".join(filter(None, (arm, where)))
        for key, response in list(found["settings"].items())[:MOST_SETTINGS]:
            mean, low, high = (np.array(response[name], dtype=float) for name in ("mean", "low", "high"))
            y, bounds = Estimate(mean, low, high, None), part["ranges"][key]
            if bounds.get("choices"):
                ticks = {float(place): words.shown(choice) for place, choice in enumerate(response["x"])}
                panels.append(
                    Lines(title, key, spoken(name), [Series("", list(ticks), y, "dots")], x_ticks=ticks)
                )
            else:
                line = Series("", response["x"], y)
                panels.append(Lines(title, key, spoken(name), [line], log_x=bool(bounds.get("log"))))
    caption = "The modelled score along each setting, averaged over the others. One seed gives no band."
    columns = 3 if len(fits[0][2]["settings"]) % 3 == 0 else 2
    return Chart("study-responses", "Response curves", caption, panels, columns, shared_y=True)


def _points(document: Finding, arm: str | None, name: str) -> Table:
    points, keys, objectives = document["points"], list(document["ranges"]), words.objectives(document)
    digits = [Digits(_score(point, index) for point in points) for index in range(len(objectives))]
    family = ["round", "parent"] if document.get("rounds") else []
    rows = [
        [
            str(point["number"]),
            point["state"] + ", Pareto" * (len(objectives) > 1 and point["number"] in document["pareto"]),
            *(ABSENT if point[key] is None else str(point[key]) for key in family),
            *(words.shown(point["settings"][key]) if key in point["settings"] else ABSENT for key in keys),
            str(_score(point).n),
            *(column.with_margin(_score(point, index)) for index, column in enumerate(digits)),
        ]
        for point in points
    ]
    header = ["Point", "State", *map(str.capitalize, family), *keys, "n", *objectives]
    caption = (
        f"The {document['score']} over n tuning seeds ± its 95% interval. Where n is 1, that run's score."
    )
    return Table(name, words.extent(document, arm), caption, header, rows, "rl" + "r" * (len(header) - 2))


def sequential(document: Finding) -> Iterator[Block]:
    if not (looks := document["looks"]):
        return
    name, x = f"{document['a']} − {document['b']}", [look["seeds"] for look in looks]
    differences = [estimate(look["difference"]) for look in looks]
    line = Series("", x, stack(differences), "bars")
    ticks = {float(seeds): str(seeds) for seeds in x}
    panel = Lines(name, "seeds", spoken(document["metric"]), [line], (), [Mark("", 0)], ticks)
    caption = (
        "Each interval is at its look's own level, so the test stops when one leaves out zero. That keeps "
        f"the error rate at {document['alpha']:g} over all looks."
    )
    yield Chart("looks", "The difference at each look", caption, [panel])
    rows = []
    for look, difference in zip(looks, differences, strict=True):
        p = p_value(look["p"])
        rows.append([str(look["seeds"]), with_interval(difference), p, f"{look['threshold']:.2g}"])
    yield Table("looks", "Looks", caption, ["Seeds", name, "p", "Threshold"], rows, "rrrr")
