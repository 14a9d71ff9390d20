"""What the report and the terminal say of a study, or of a sweep with `until`, from its stored result."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from trustlab.plugin.figures import Block, Chart, Dots, Lines, Mark, Row, Series, Table
from trustlab.report.compare.sentences import number, p_value, with_interval
from trustlab.spec.sweep import label_for
from trustlab.stats.digits import ABSENT, Digits
from trustlab.stats.intervals import Estimate, stack
from trustlab.store.results.studies import StudyResult, estimate, searches
from trustlab.wording import counted, spoken

DEFAULTS = "defaults-test"
WINNER = "the winner's line"
MOST_SETTINGS = 12
MOST_SCHEDULES = 6

Fit = tuple[str | None, StudyResult, StudyResult]
"""An arm, its part of the study, and one fit to its points."""


def answer(document: StudyResult) -> Iterator[Block]:
    """Of a study that has reached its test seeds."""
    yield document["confirmation"]["sentence"]
    yield from spreads(document)
    yield from settings(document)


def study(document: StudyResult) -> Iterator[Block]:
    parts = searches(document)
    yield from document["warnings"]
    yield from scale(document)
    if document["confirmation"]:
        yield _confirmation(document)
        yield from tasks(document)
    else:
        yield from unfinished(document)
        yield from spreads(document)
    if len(parts) > 1 and all(part.get("expected_best") for part in parts.values()):
        yield _budgets(document)
    yield from _population_charts(document)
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


def objective_names(study: StudyResult) -> list[str]:
    """Over several tasks a score is the mean of theirs, each from its lowest run (0) to its highest (1)."""
    return [f"{'scaled ' * _is_scaled(study)}{objective['name']}" for objective in study["objectives"]]


def _is_scaled(study: StudyResult) -> bool:
    return len(study.get("tuning_tasks", ())) > 1


def extent(search: StudyResult, arm: str | None) -> str:
    points = counted(len(search["points"]), "point")
    size = f"of {search['budget']:,}" if search["budget"] else f"in {counted(search['runs'], 'run')}"
    if rounds := search.get("rounds"):
        size += f" members in {len(rounds)} rounds"
    return f"{f'{arm}: ' * bool(arm)}{points} {size}, by the {search['sampler']} sampler"


def scale(study: StudyResult) -> Iterator[str]:
    if _is_scaled(study):
        yield (
            f"A scaled score is the mean over {', '.join(study['tuning_tasks'])}, each on a scale from its "
            "lowest tuning run (0) to its highest (1)."
        )


def spreads(study: StudyResult) -> Iterator[str]:
    """Where the points don't differ beyond seed noise, that is said in place of importances."""
    for arm, search in searches(study).items():
        for found, name in zip(search.get("spreads", ()), objective_names(study), strict=False):
            points = f"The {found['points']:,} points{f' of {arm}' * bool(arm)}"
            if found["gap"] == 0:
                yield f"{points} all have the same {name}, so no setting is shown to matter."
            elif found["differ"] is False:
                yield (
                    f"{points} don't differ in {name} beyond seed noise (p is {p_value(found['p'])}), so no "
                    "setting is shown to matter."
                ) + (
                    f" Their means are up to {number(found['gap'])} apart, and with 95% confidence no two "
                    f"truly differ by more than {number(found['bound'])}."
                ) * all(point["seeds"] > 1 for point in search["points"])


def unfinished(study: StudyResult) -> Iterator[str]:
    if leaders := study.get("best_so_far"):
        yield f"The best so far, in winner.yaml and not yet confirmed on test seeds: {', '.join(leaders)}."


def tuned(row: StudyResult, objective: int = 0) -> Estimate:
    """A finalist's tuning score, unless that rests on one seed."""
    found = estimate(row["tuning"][objective] if row["tuning"] else None)
    return found if found.n > 1 else estimate(None)


def _winners(study: StudyResult) -> list[StudyResult]:
    confirmation = study["confirmation"] or {"rows": []}
    names = confirmation.get("winners", [confirmation.get("winner")])
    return [row for row in confirmation["rows"] if row["arm"] in names]


def settings(study: StudyResult) -> Iterator[Table]:
    """Each winner's, beside the defaults. A schedule has a row for each of its stages."""
    found, rows = [row for row in _winners(study) if row["arm"] != DEFAULTS], []
    for row in found:
        arm, defaults = [row["of"]] if row.get("of") else [], row.get("defaults", {})
        for key in sorted(row["settings"].keys() | defaults.keys()):
            stages = [_setting(row["settings"][key]) if key in row["settings"] else "not set"]
            stages += [
                f"{_setting(c[key])} from step {c['at']:,}" for c in row.get("changes", ()) if key in c
            ]
            rows.append(
                [*arm, key, ", then ".join(stages), _setting(defaults[key]) if key in defaults else ABSENT]
            )
    if rows:
        header = [*["Arm"] * bool(found[0].get("of")), "Setting", "Winner", "Defaults"]
        title = "Each arm's winner" if found[0].get("of") else "The winner's settings"
        yield Table("study-winner", title, "All else is as in the spec.", header, rows, "l" * len(header))


def tasks(study: StudyResult) -> Iterator[Table]:
    """The winners and the defaults on each task, and what a task loses by sharing its settings."""
    confirmation = study["confirmation"]
    if not confirmation or not (entries := [row for row in _winners(study) if row.get("tasks")]):
        return
    entries += [row for row in confirmation["rows"] if row["arm"] == DEFAULTS and row not in entries]
    losses = {(loss["arm"], loss["task"]): loss for loss in confirmation["losses"]}
    rows = []
    for task in entries[0]["tasks"]:
        digits = Digits(estimate(row["tasks"][task][0]) for row in entries)
        for row in entries:
            cells = [task + " (held out)" * (task in study["test_tasks"]), row["arm"].removesuffix("-test")]
            cells.append(digits.with_interval(estimate(row["tasks"][task][0])))
            if not (loss := losses.get((row["arm"], task))):
                rows.append([*cells, ABSENT, ABSENT])
            else:
                lost = estimate(loss["loss"])
                own = loss["point"] == row["point"] and not math.isnan(lost.value)
                rows.append([*cells, f"point-{loss['point']}", "none" if own else digits.with_interval(lost)])
    caption = (
        "Means on the test seeds, with 95% intervals. A task's own best point was picked on its tuning seeds "
        "alone; the loss is what that point gains on the winner on the test seeds, and may be negative."
    )
    header = ["Task", "Entry", f"Test {study['objectives'][0]['name']}", "Own best", "Loss"]
    yield Table("study-tasks", "Each task", caption, header, rows, "llrlr")


def _points(document: StudyResult, arm: str | None, name: str) -> Table:
    points, keys, objectives = document["points"], list(document["ranges"]), objective_names(document)
    digits = [Digits(_score(point, index) for point in points) for index in range(len(objectives))]
    family = ["round", "parent"] if document.get("rounds") else []
    rows = [
        [
            str(point["number"]),
            point["state"] + ", Pareto" * (len(objectives) > 1 and point["number"] in document["pareto"]),
            *(ABSENT if point[key] is None else str(point[key]) for key in family),
            *(_setting(point["settings"][key]) if key in point["settings"] else ABSENT for key in keys),
            str(_score(point).n),
            *(column.with_margin(_score(point, index)) for index, column in enumerate(digits)),
        ]
        for point in points
    ]
    header = ["Point", "State", *map(str.capitalize, family), *keys, "n", *objectives]
    caption = (
        f"The {document['score']} over n tuning seeds ± its 95% interval. Where n is 1, that run's score."
    )
    return Table(name, extent(document, arm), caption, header, rows, "rl" + "r" * (len(header) - 2))


def _confirmation(document: StudyResult) -> Chart:
    panels = []
    for index, objective in enumerate(objective_names(document)):
        rows = [
            Row(
                row["arm"].removesuffix("-test"),
                tuned(row, index) if seeds == "tuning" else estimate(row["test"][index]),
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


def _budgets(document: StudyResult) -> Chart:
    panels = []
    for index, objective in enumerate(objective_names(document)):
        lines = []
        for arm, part in document["arms"].items():
            found = part["expected_best"][index]
            if len((band := _band(found)).value) > 1:
                lines.append(Series(arm, found["budgets"], band))
            else:
                lines.append(Series(arm, found["budgets"], _no_interval(band.value[0]), "level"))
        panels.append(Lines("", "points tried", f"expected best {spoken(objective)}", lines))
    caption = (
        "The best tuning score among that many of an arm's points, drawn at random; 95% of such draws end "
        "within the band. Lines that cross mean that the verdict turns on the budget. Tuning scores flatter "
        "all arms, a pruned point counts as it stopped, and TPE's points are better than random ones."
    )
    return Chart(
        "study-budgets", "Expected best score against the tuning budget", caption, panels, of_arms=False
    )


def _history(parts: dict[str | None, StudyResult]) -> Chart:
    panels = []
    for arm, part in parts.items():
        for index, name in enumerate(objective_names(part)):
            lines, better = [], np.fmax if part["objectives"][index]["higher_is_better"] else np.fmin
            for state in ("complete", "pruned", "failed"):
                points = [p for p in part["points"] if p["state"] == state and _score(p, index).n]
                if points:
                    x, scores = [p["number"] for p in points], stack([_score(p, index) for p in points])
                    lines.append(Series(f"{state} points", x, scores, "dots"))
                    if state == "complete":
                        best = better.accumulate(scores.value)
                        lines.append(Series("best so far", x, _no_interval(best), "steps"))
            panels.append(Lines(arm or "", "point", spoken(name), lines))
    caption = "Scores on the tuning seeds, with 95% intervals. A pruned point has its score when it stopped."
    return Chart("study-history", "History", caption, panels, shared_y=len(parts) > 1, of_arms=False)


def _pareto(parts: dict[str | None, StudyResult]) -> Chart:
    panels = []
    for arm, part in parts.items():
        complete = sorted(
            (p for p in part["points"] if p["state"] == "complete"), key=lambda p: _score(p).value
        )
        front = [point for point in complete if point["number"] in part["pareto"]]
        rest = [point for point in complete if point["number"] not in part["pareto"]]
        first, *others = map(spoken, objective_names(part))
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
            y, bounds = _band(response), part["ranges"][key]
            if bounds.get("choices"):
                ticks = {float(place): _setting(choice) for place, choice in enumerate(response["x"])}
                panels.append(
                    Lines(title, key, spoken(name), [Series("", list(ticks), y, "dots")], x_ticks=ticks)
                )
            else:
                line = Series("", response["x"], y)
                panels.append(Lines(title, key, spoken(name), [line], log_x=bool(bounds.get("log"))))
    caption = "The modelled score along each setting, averaged over the others. One seed gives no band."
    columns = 3 if len(fits[0][2]["settings"]) % 3 == 0 else 2
    return Chart("study-responses", "Response curves", caption, panels, columns, shared_y=True)


def _population_charts(study: StudyResult) -> Iterator[Chart]:
    """Of population-based training: who descends from whom, and the settings that each had."""
    trees, schedules = [], []
    for arm, search in searches(study).items():
        if not search.get("rounds") or not search["points"]:
            continue
        points = {point["number"]: point for point in search["points"]}
        line = [points[row["point"]] for row in _winners(study) if row.get("of") == arm]
        while line and line[0]["parent"] is not None:
            line.insert(0, points[line[0]["parent"]])
        size = sum(point["round"] == 1 for point in points.values())
        members = {number: number % size for number in points}
        scores = {number: estimate(point["scores"][0]).value for number, point in points.items()}
        trees.append(Lines(arm or "", "steps", "member", _descent(search, members, line)))
        trees.append(
            Lines(arm or "", "steps", spoken(objective_names(study)[0]), _descent(search, scores, line))
        )
        schedules += [_schedule(search, key, line, arm) for key in list(search["ranges"])[:MOST_SCHEDULES]]
    caption = (
        "Each dot is a member at the end of a round, joined to the one that it went on from. A line that "
        "ends was replaced. The scores are of tuning, and flatter the survivors."
    )
    if trees:
        yield Chart("study-family", "Family tree", caption, trees, of_arms=False)
        caption = "Each member's numbers in each round. The winner's line is the schedule that was tested."
        yield Chart("study-schedule", "Schedule", caption, schedules, of_arms=False)


def _descent(search: StudyResult, heights: dict[int, Any], line: list[StudyResult]) -> list[Series]:
    points, ends = search["points"], [0, *search["rounds"]]

    def through(name: str, some: list[StudyResult], look: Any) -> Series:
        return Series(
            name, [ends[p["round"]] for p in some], _no_interval([heights[p["number"]] for p in some]), look
        )

    series = [
        Series(
            "",
            ends[p["round"] - 1 : p["round"] + 1],
            _no_interval([heights[p["parent"]], heights[p["number"]]]),
            "faint",
        )
        for p in points
        if p["parent"] is not None
    ]
    return [*series, through("members", points, "dots"), *([through(WINNER, line, "bars")] if line else [])]


def _schedule(search: StudyResult, key: str, line: list[StudyResult], arm: str | None) -> Lines:
    """A range that is sampled by its logarithm is drawn by it."""
    ends, log = [0, *search["rounds"]], search["ranges"][key].get("log")

    def height(point: StudyResult) -> float:
        return math.log10(point["settings"][key]) if log else float(point["settings"][key])

    series = [
        Series("", ends[point["round"] - 1 : point["round"] + 1], _no_interval([height(point)] * 2), "faint")
        for point in search["points"]
    ]
    series += (
        [Series(WINNER, ends, _no_interval([*map(height, line), height(line[-1])]), "steps")] if line else []
    )
    return Lines(arm or "", "steps", f"log₁₀ {key}" if log else key, series)


def sequential(document: StudyResult) -> Iterator[Block]:
    if not (looks := document["looks"]):
        return
    name, x = f"{document['a']} − {document['b']}", [look["seeds"] for look in looks]
    line = Series("", x, stack([estimate(look["difference"]) for look in looks]), "bars")
    ticks = {float(seeds): str(seeds) for seeds in x}
    panel = Lines(name, "seeds", spoken(document["metric"]), [line], (), [Mark("", 0)], ticks)
    caption = (
        "Each interval is at its look's own level, so the test stops when one leaves out zero. That keeps "
        f"the error rate at {document['alpha']:g} over all looks."
    )
    yield Chart("looks", "The difference at each look", caption, [panel])
    yield Table("looks", "Looks", caption, ["Seeds", name, "p", "Threshold"], [*map(look_row, looks)], "rrrr")


def look_row(look: StudyResult) -> list[str]:
    difference = with_interval(estimate(look["difference"]))
    return [str(look["seeds"]), difference, p_value(look["p"]), f"{look['threshold']:.2g}"]


def _setting(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else label_for(value)


def _score(point: StudyResult, objective: int = 0) -> Estimate:
    return estimate(point["scores"][objective] if point["scores"] else None)


def _no_interval(values: Any) -> Estimate:
    return Estimate(values, math.nan, math.nan, None)


def _band(stored: StudyResult) -> Estimate:
    mean, low, high = (np.array(stored[name], dtype=float) for name in ("mean", "low", "high"))
    return Estimate(mean, low, high, None)
