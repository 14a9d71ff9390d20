"""On the terminal, what a study or a sweep with `until` has found."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from rich.console import Group, RenderableType

from trustlab.plugin.commands import literal
from trustlab.report import study_words as words
from trustlab.report.compare_view import STYLES, stacked
from trustlab.report.compare_words import SCALES_DIFFER, number, p_value, with_interval
from trustlab.report.console import table
from trustlab.spec.sweep import label_for
from trustlab.store import findings
from trustlab.store.findings import estimate
from trustlab.store.meaning import meaning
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
    names, warnings = words.objectives(study), study["warnings"]
    for arm, search in findings.searches(study).items():
        yield from _search(search, arm)
    yield from map(literal, (*words.scale(study), *words.spreads(study)))
    if confirmation := study["confirmation"]:
        yield table(
            ("finalists", f"tuning {names[0]}", *(f"test {name}" for name in names)),
            (
                (row["arm"], stacked(words.tuned(row)), *map(_cell, row["test"]))
                for row in confirmation["rows"]
            ),
        )
        yield literal(meaning(sweep, findings.tested(sweep)))
        for block in (*words.tasks(study), *words.settings(study)):
            yield table([name.lower() for name in block.header], block.rows)
        comparison = confirmation["comparison"]
        for pair in (comparison.get("overall") or comparison)["pairs"]:
            yield literal(f"In {comparison['metric']}: " * (len(names) > 1) + pair["sentence"])
        yield literal(f"\n{confirmation['sentence']}", "bold")
        if confirmation["winner"]:
            yield literal(f"{'The winning' if 'arms' in study else 'Its'} spec is {sweep.folder}/winner.yaml")
        warnings = [*warnings, *(each for each in comparison["warnings"] if each != SCALES_DIFFER)]
    elif study["finished"]:
        yield literal("There is no winner: no point finished all its tuning seeds.", "bold")
    else:
        yield literal("The study is not finished. Tuning scores flatter the best points.")
        yield from map(literal, words.unfinished(study))
    yield from (literal(f"Warning: {warning}", "yellow") for warning in warnings)


def _search(search: dict[str, Any], arm: str | None) -> Iterator[RenderableType]:
    points, names = search["points"], words.objectives(search)
    states = ", ".join(f"{n} {state}" for state, n in sorted(Counter(p["state"] for p in points).items()))
    seeds, fewer = len(search["tuning_seeds"]), any(p["seeds"] < len(search["tuning_seeds"]) for p in points)
    scored = (
        f"the {search['score']} of {'up to ' * fewer}{seeds:,} tuning seeds"
        if seeds > 1
        else "one tuning seed"
    )
    yield literal(f"{words.extent(search, arm)} ({states}), scored by {scored}", "bold")
    several = len(names) > 1
    shown = [p for p in points if (p["number"] in search["pareto"] if several else p["state"] == "complete")]
    shown.sort(key=lambda p: p["scores"][0]["value"], reverse=search["objectives"][0]["higher_is_better"])
    if shown := shown[: MOST_ROWS if several else 5]:
        yield table(
            ("Pareto front" if several else "best points", "settings", *names),
            ((p["arm"], _settings(p["settings"]), *map(_cell, p["scores"])) for p in shown),
        )
    yield from map(_sensitivity, search["sensitivity"])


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
