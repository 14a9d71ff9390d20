"""What a study and a sequential sweep add to a report, from the documents that they store."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from trustlab.plugin.blocks import Block, Chart, Dots, Lines, Mark, Row, Series, Table
from trustlab.report.compare_words import p_value, with_interval
from trustlab.spec.sweep import label_for
from trustlab.stats.digits import Digits
from trustlab.stats.intervals import Estimate, stack
from trustlab.store.findings import Finding, estimate
from trustlab.wording import counted, spoken

MOST_SETTINGS = 12


def _score(point: Finding, objective: int = 0) -> Estimate:
    return estimate(point["scores"][objective] if point["scores"] else None)


def _bare(values: Any) -> Estimate:
    return Estimate(values, math.nan, math.nan, None)


def _shown(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else label_for(value)


def study(document: Finding) -> Iterator[Block]:
    yield from document["warnings"]
    if document["confirmation"]:
        yield _confirmation(document)
    if any(point["state"] == "complete" for point in document["points"]):
        yield _history(document)
        if len(document["objectives"]) > 1:
            yield _pareto(document)
    if sensitivity := [found for found in document["sensitivity"] or () if found and found["settings"]]:
        yield _importances(sensitivity)
        yield _responses(document, sensitivity)
    if document["points"]:
        yield _points(document)


def _confirmation(document: Finding) -> Chart:
    panels = []
    for index, objective in enumerate(document["objectives"]):
        rows = [
            Row(
                row["arm"].removesuffix("-test"),
                estimate(row[seeds][index] if row[seeds] else None),
                series=f"{seeds} seeds",
            )
            for row in document["confirmation"]["rows"]
            for seeds in ("tuning", "test")
        ]
        panels.append(Dots("", spoken(objective["name"]), rows))
    caption = (
        "The finalists were picked on the tuning seeds, which flatters them. Go by the test seeds, which "
        "the search never saw. With 95% intervals."
    )
    return Chart("study-confirmation", "Tuning against test scores", caption, panels, of_arms=False)


def _history(document: Finding) -> Chart:
    panels = []
    for index, objective in enumerate(document["objectives"]):
        lines = []
        for state in ("complete", "pruned", "failed"):
            points = [p for p in document["points"] if p["state"] == state and _score(p, index).n]
            if points:
                x, scores = [p["number"] for p in points], stack([_score(p, index) for p in points])
                lines.append(Series(f"{state} points", x, scores, "dots"))
                if state == "complete":
                    best = (np.fmax if objective["higher_is_better"] else np.fmin).accumulate(scores.value)
                    lines.append(Series("best so far", x, _bare(best), "steps"))
        panels.append(Lines("", "point", spoken(objective["name"]), lines))
    caption = "Scores on the tuning seeds, with 95% intervals. A pruned point has its score when it stopped."
    return Chart("study-history", "History", caption, panels, of_arms=False)


def _pareto(document: Finding) -> Chart:
    complete = sorted(
        (p for p in document["points"] if p["state"] == "complete"), key=lambda p: _score(p).value
    )
    front = [point for point in complete if point["number"] in document["pareto"]]
    rest = [point for point in complete if point["number"] not in document["pareto"]]
    first, *others = (spoken(objective["name"]) for objective in document["objectives"])
    panels = []
    for index, other in enumerate(others, 1):
        lines = [
            Series(name, [_score(p).value for p in points], stack([_score(p, index) for p in points]), "dots")
            for name, points in (("complete points", rest), ("Pareto front", front))
            if points
        ]
        panels.append(Lines("", first, other, lines))
    caption = "Scores on the tuning seeds. No point beats one on the front in every objective."
    return Chart("study-pareto", "Pareto front", caption, panels, of_arms=False)


def _importances(sensitivity: list[Finding]) -> Chart:
    panels = [
        Dots(
            spoken(found["objective"]),
            "importance",
            [Row(key, estimate({"value": s["importance"]})) for key, s in found["settings"].items()],
            [Mark("", 0)],
        )
        for found in sensitivity
    ]
    fits = ", ".join(
        f"{f['objective']} {f['explained']:.2f}" for f in sensitivity if f["explained"] is not None
    )
    caption = "From a model of the points' scores, and only as good as its fit"
    return Chart(
        "study-importances", "Importances", f"{caption} (cross-validated R²: {fits or 'none'}).", panels
    )


def _responses(document: Finding, sensitivity: list[Finding]) -> Chart:
    panels = []
    for found in sensitivity:
        for key, response in list(found["settings"].items())[:MOST_SETTINGS]:
            mean, low, high = (np.array(response[name], dtype=float) for name in ("mean", "low", "high"))
            y = Estimate(mean, low, high, None)
            name, bounds = spoken(found["objective"]), document["ranges"][key]
            if bounds.get("choices"):
                ticks = {float(place): _shown(choice) for place, choice in enumerate(response["x"])}
                panels.append(Lines("", key, name, [Series("", list(ticks), y, "dots")], x_ticks=ticks))
            else:
                line = Series("", response["x"], y)
                panels.append(Lines("", key, name, [line], log_x=bool(bounds.get("log"))))
    caption = "The modelled score along each setting, averaged over the others, with its interval."
    columns = 3 if len(document["ranges"]) % 3 == 0 else 2
    return Chart("study-responses", "Response curves", caption, panels, columns, shared_y=True)


def _points(document: Finding) -> Table:
    points, keys = document["points"], list(document["ranges"])
    objectives = [objective["name"] for objective in document["objectives"]]
    digits = [Digits(_score(point, index) for point in points) for index in range(len(objectives))]
    rows = [
        [
            str(point["number"]),
            point["state"] + ", Pareto" * (len(objectives) > 1 and point["number"] in document["pareto"]),
            *(_shown(point["settings"].get(key)) for key in keys),
            str(_score(point).n),
            *(column.with_margin(_score(point, index)) for index, column in enumerate(digits)),
        ]
        for point in points
    ]
    header = ["Point", "State", *keys, "n", *objectives]
    title = f"{counted(len(points), 'point')} of {document['budget']:,}, by the {document['sampler']} sampler"
    caption = f"The {document['score']} over n tuning seeds ± its 95% interval."
    return Table("study-points", title, caption, header, rows, "rl" + "r" * (len(header) - 2))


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
