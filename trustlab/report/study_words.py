"""What the report and the terminal both say of a study."""

import math
from collections.abc import Iterator
from typing import Any

from trustlab.plugin.blocks import Table
from trustlab.report.compare_words import number, p_value
from trustlab.spec.sweep import label_for
from trustlab.stats.digits import ABSENT, Digits
from trustlab.stats.intervals import Estimate
from trustlab.store.findings import Finding, estimate, searches
from trustlab.wording import counted

DEFAULTS = "defaults-test"


def shown(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else label_for(value)


def objectives(study: Finding) -> list[str]:
    """Over several tasks a score is the mean of theirs, each from its lowest run (0) to its highest (1)."""
    return [f"{'scaled ' * is_scaled(study)}{objective['name']}" for objective in study["objectives"]]


def is_scaled(study: Finding) -> bool:
    return len(study.get("tuning_tasks", ())) > 1


def extent(search: Finding, arm: str | None) -> str:
    points = counted(len(search["points"]), "point")
    size = f"of {search['budget']:,}" if search["budget"] else f"in {counted(search['runs'], 'run')}"
    if rounds := search.get("rounds"):
        size += f" members in {len(rounds)} rounds"
    return f"{f'{arm}: ' * bool(arm)}{points} {size}, by the {search['sampler']} sampler"


def scale(study: Finding) -> Iterator[str]:
    if is_scaled(study):
        yield (
            f"A scaled score is the mean over {', '.join(study['tuning_tasks'])}, each on a scale from its "
            "lowest tuning run (0) to its highest (1)."
        )


def spreads(study: Finding) -> Iterator[str]:
    """Where the points don't differ beyond seed noise, that is said in place of importances."""
    for arm, search in searches(study).items():
        for found, name in zip(search.get("spreads", ()), objectives(study), strict=False):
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


def unfinished(study: Finding) -> Iterator[str]:
    if leaders := study.get("best_so_far"):
        yield f"The best so far, in winner.yaml and not yet confirmed on test seeds: {', '.join(leaders)}."


def tuned(row: Finding, objective: int = 0) -> Estimate:
    """A finalist's tuning score, unless that rests on one seed."""
    found = estimate(row["tuning"][objective] if row["tuning"] else None)
    return found if found.n > 1 else estimate(None)


def winners(study: Finding) -> list[Finding]:
    confirmation = study["confirmation"] or {"rows": []}
    names = confirmation.get("winners", [confirmation.get("winner")])
    return [row for row in confirmation["rows"] if row["arm"] in names]


def settings(study: Finding) -> Iterator[Table]:
    """Each winner's, beside the defaults. A schedule has a row for each of its stages."""
    found, rows = [row for row in winners(study) if row["arm"] != DEFAULTS], []
    for row in found:
        arm, defaults = [row["of"]] if row.get("of") else [], row.get("defaults", {})
        for key in sorted(row["settings"].keys() | defaults.keys()):
            stages = [shown(row["settings"][key]) if key in row["settings"] else "not set"]
            stages += [f"{shown(c[key])} from step {c['at']:,}" for c in row.get("changes", ()) if key in c]
            rows.append(
                [*arm, key, ", then ".join(stages), shown(defaults[key]) if key in defaults else ABSENT]
            )
    if rows:
        header = [*["Arm"] * bool(found[0].get("of")), "Setting", "Winner", "Defaults"]
        title = "Each arm's winner" if found[0].get("of") else "The winner's settings"
        yield Table("study-winner", title, "All else is as in the spec.", header, rows, "l" * len(header))


def tasks(study: Finding) -> Iterator[Table]:
    """The winners and the defaults on each task, and what a task loses by sharing its settings."""
    confirmation = study["confirmation"]
    if not confirmation or not (entries := [row for row in winners(study) if row.get("tasks")]):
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
