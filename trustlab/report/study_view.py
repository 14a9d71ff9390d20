"""On the terminal, what a study or a sweep with `until` has found."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from rich.console import Group, RenderableType

from trustlab.plugin.commands import literal
from trustlab.report.compare_view import STYLES, stacked
from trustlab.report.compare_words import number, p_value, with_interval
from trustlab.report.console import table
from trustlab.spec.sweep import label_for
from trustlab.store import findings
from trustlab.store.findings import estimate
from trustlab.store.sweep import Sweep

MOST_ROWS = 10
BARS = "▁▂▃▄▅▆▇█"


def outcome(sweep: Sweep) -> RenderableType | None:
    """None for a plain sweep, or before there is anything to tell."""
    if study := findings.study(sweep):
        return Group(*_study(sweep, study))
    if decision := findings.sequential(sweep):
        rows = (
            (
                str(look["seeds"]),
                with_interval(estimate(look["difference"])),
                p_value(look["p"]),
                f"{look['threshold']:.2g}",
            )
            for look in decision["looks"]
        )
        header = ("seeds", f"{decision['metric']}: {decision['a']} − {decision['b']}", "p", "needs under")
        return Group(table(header, rows), literal(decision["sentence"], STYLES.get(decision["verdict"], "")))
    return None


def _study(sweep: Sweep, study: dict[str, Any]) -> Iterator[RenderableType]:
    points, objectives = study["points"], study["objectives"]
    names = [objective["name"] for objective in objectives]
    states = ", ".join(f"{n} {state}" for state, n in sorted(Counter(p["state"] for p in points).items()))
    seeds = len(study["tuning_seeds"])
    yield literal(
        f"{len(points)} of {study['budget']} points by {study['sampler']} ({states}), "
        f"scored by the {study['score']} of {seeds} tuning seed{'s' * (seeds > 1)}",
        "bold",
    )
    several = len(names) > 1
    shown = [p for p in points if (p["number"] in study["pareto"] if several else p["state"] == "complete")]
    shown.sort(key=lambda point: point["scores"][0]["value"], reverse=objectives[0]["higher_is_better"])
    if shown:
        shown = shown[: MOST_ROWS if several else 5]
        yield table(
            ("Pareto front" if several else "best points", "settings", *names),
            ((p["arm"], _settings(p["settings"]), *map(_cell, p["scores"])) for p in shown),
        )
    yield from map(_sensitivity, study["sensitivity"])
    warnings = study["warnings"]
    if confirmation := study["confirmation"]:
        yield table(
            ("finalists", f"tuning {names[0]}", *(f"test {name}" for name in names)),
            (
                (row["arm"], _cell(row["tuning"][0]) if row["tuning"] else "–", *map(_cell, row["test"]))
                for row in confirmation["rows"]
            ),
        )
        yield from (literal(pair["sentence"]) for pair in confirmation["comparison"]["pairs"])
        yield literal(f"\n{confirmation['sentence']}", "bold")
        if confirmation["winner"]:
            yield literal(f"Its spec is {sweep.folder}/winner.yaml")
        warnings = [*warnings, *confirmation["comparison"]["warnings"]]
    elif study["finished"]:
        yield literal("There is no winner: no point finished all its tuning seeds.", "bold")
    else:
        yield literal("The study is not finished. Tuning scores flatter the best points.")
    yield from (literal(f"Warning: {warning}", "yellow") for warning in warnings)


def _sensitivity(fit: dict[str, Any]) -> RenderableType:
    curves = sorted(fit["settings"].items(), key=lambda item: -item[1]["importance"])
    low, high = (extreme(value for _, curve in curves for value in curve["mean"]) for extreme in (min, max))
    rows = []
    for key, curve in curves:
        heights = [round(7 * (value - low) / (high - low or 1)) for value in curve["mean"]]
        ends = [x if isinstance(x, str) else number(x) for x in (curve["x"][0], curve["x"][-1])]
        bars = "".join(BARS[height] for height in heights)
        rows.append((key, f"{curve['importance']:.0%}", f"{bars}\n{ends[0]} to {ends[1]}"))
    return table(
        (f"effect on {fit['objective']}", "importance", f"response, {number(low)} to {number(high)}"), rows
    )


def _settings(settings: dict[str, Any]) -> str:
    return "\n".join(f"{key.partition('.')[2]}={label_for(value)}" for key, value in settings.items())


def _cell(stored: dict[str, Any]) -> Any:
    return stacked(estimate(stored))
