"""A sweep, a comparison and a study on the terminal. Of these, only a grid's effects import anything slow."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table as Grid
from rich.text import Text

from trustlab.goal import which_way
from trustlab.plugin import installed
from trustlab.plugin.commands import literal
from trustlab.plugin.figures import Table
from trustlab.report import summary
from trustlab.report.compare import effects
from trustlab.report.compare.result import Comparison, Effect, Overall, OverallPair, Pair, Profiles, Summary
from trustlab.report.compare.sentences import (
    SCALES_DIFFER,
    answer,
    correction,
    correction_on_tasks,
    ends,
    number,
    p_value,
    percent,
    with_interval,
)
from trustlab.report.sections import comparisons, studies
from trustlab.report.view import SweepView
from trustlab.spec.sweep import label_for
from trustlab.stats.intervals import Estimate
from trustlab.store.results import studies as stored
from trustlab.store.results.descriptions import describe_score
from trustlab.store.results.studies import StudyResult, estimate
from trustlab.store.sweep import Sweep
from trustlab.usercode import find_code

MOST_ROWS = 60
MOST_PAIRS = 15
MOST_POINTS = 10
STYLES = {"better": "green", "worse": "red"}
BARS = "▁▂▃▄▅▆▇█"


def show(sweep: Sweep, console: Console) -> None:
    """What a finished sweep prints."""
    for sentence in comparisons.effect_sentences(sweep):
        console.print(literal(sentence))
    figures = [installed().figures.get(name) for name in sweep.manifest.figures]
    tables = [find_code(figure.printed)(SweepView(sweep)) for figure in figures if figure and figure.printed]
    for table in tables:
        _print(table, console)
    if tables:
        console.print(literal(describe_score(sweep, stored.comparable_arms(sweep))))
    else:
        _print(_shortened(summary.headline(sweep, stored.comparable_arms(sweep))), console)


def _shortened(table: Table) -> Table:
    if len(table.rows) <= MOST_ROWS:
        return table
    rest = f"The first {MOST_ROWS} of {len(table.rows):,} arms: the report has them all."
    return replace(table, rows=table.rows[:MOST_ROWS], caption=f"{table.caption} {rest}".strip())


def _print(table: Table, console: Console) -> None:
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name, side in zip(table.header, table.align, strict=True):
        number = side == "r"
        grid.add_column(literal(name), justify="right" if number else "left", no_wrap=number, overflow="fold")
    for index, row in enumerate(table.rows):
        grid.add_row(*map(literal, row), style="dim" if index in table.quoted else None)
    console.print(literal(table.title, "bold"))
    console.print(grid)
    if table.caption:
        console.print(literal(table.caption))


def render(comparison: Comparison) -> RenderableType:
    over = f" on {len(comparison.tasks)} tasks" if comparison.tasks else ""
    over += f" on {comparison.task}" if comparison.task else ""
    metric = next(iter(comparison.by_task.values()), comparison).metric
    return Group(
        literal(f"{metric} ({which_way(comparison.higher_is_better)}){over}, with 95% intervals", "bold"),
        *_effects(comparison.effects),
        *[literal(comparison.meaning)] * bool(comparison.meaning),
        *(_several_tasks(comparison, comparison.overall) if comparison.overall else _one_task(comparison)),
        *(literal(f"Warning: {warning}", "yellow") for warning in comparison.warnings),
    )


def _effects(found: Sequence[Effect]) -> Iterator[RenderableType]:
    yield from map(literal, effects.headline(found))
    for block in (comparisons.effects_table(found), comparisons.levels_table(found)) if found else ():
        yield _grid(block.header, block.rows[:MOST_ROWS], names=block.align.index("r"))
        yield literal(block.caption + " --json has the other rows." * (len(block.rows) > MOST_ROWS), "dim")


def _one_task(comparison: Comparison) -> Iterator[RenderableType]:
    yield _grid(
        ("arm", "n", "mean", "IQM", "median", "worst", "sd"),
        (
            (
                arm.name,
                _count(arm),
                *map(_stacked, (arm.mean, arm.iqm, arm.median)),
                number(arm.worst) + ("" if arm.worst_seed is None else f"\nseed {arm.worst_seed}"),
                number(arm.sd),
            )
            for arm in comparison.arms.values()
        ),
    )
    pairs = comparison.pairs[:MOST_PAIRS]
    if tested := [pair for pair in pairs if pair.difference.n]:
        yield _grid(
            ("a against b", "a − b", "Welch's t", "P(a better)", "variance a/b"),
            (
                (
                    f"{pair.a}\n{pair.b}",
                    _stacked(pair.difference),
                    Text(number(round(pair.welch.t, 2))).append(f"\np {p_value(pair.welch.p)}", "dim"),
                    _stacked(Estimate(*(round(part, 2) for part in pair.improvement))),
                    _stacked(Estimate(*(float(f"{part:.2g}") for part in pair.variance_ratio))),
                )
                for pair in tested
            ),
        )
    yield from _sentences(comparison.pairs, comparison.tests)


def _several_tasks(comparison: Comparison, overall: Overall) -> Iterator[RenderableType]:
    if len(overall.arms) > 2:
        yield _grid(
            ("arm", "n", "beats another arm's run on the same task"),
            ((name, _count(comparison.arms[name]), percent(chance)) for name, chance in overall.arms.items()),
        )
    else:
        yield ""
    yield from _sentences(overall.pairs, overall.tests) if overall.pairs else [literal(answer(comparison))]

    yield literal("\nTask by task", "bold")
    tasks = comparison.by_task.items()
    means = [
        (task, arm.name, _count(arm), with_interval(arm.mean))
        for task, on in tasks
        for arm in on.arms.values()
    ]
    yield _grid(("task", "arm", "n", "mean"), means[:MOST_ROWS], names=2)
    pairs = [
        (
            task,
            f"{pair.a}\n{pair.b}",
            _stacked(pair.difference),
            p_value(pair.p_holm),
            Text(pair.verdict, STYLES.get(pair.verdict, "")),
        )
        for task, on in tasks
        for pair in on.pairs
    ]
    if pairs:
        yield _grid(("task", "a against b", "a − b", "p", "a is"), pairs[:MOST_ROWS], names=2)
    if next(iter(comparison.by_task.values())).tests > 1:
        yield literal(correction_on_tasks(comparison), "dim")
    if max(len(means), len(pairs)) > MOST_ROWS:
        yield literal(f"A table stops at {MOST_ROWS} rows. --json has them all, and --task shows one task.")

    if comparison.profiles and SCALES_DIFFER not in comparison.warnings:
        yield literal(f"\nPooled {comparison.metric}, which takes the tasks to share a scale", "bold")
        yield _grid(("arm", "IQM"), ((arm.name, with_interval(arm.iqm)) for arm in comparison.arms.values()))
        yield _profiles(comparison.profiles)
        told = [pair for pair in comparison.pairs[:MOST_PAIRS] if pair.difference.n]
        yield from (literal(f"By pooled IQM, {pair.sentence}", "dim") for pair in told)


def _sentences(pairs: Sequence[Pair | OverallPair], tests: int) -> Iterator[RenderableType]:
    yield from (literal(pair.sentence, STYLES.get(pair.verdict, "")) for pair in pairs[:MOST_PAIRS])
    if rest := pairs[MOST_PAIRS:]:
        told = sum(pair.verdict in STYLES for pair in rest)
        yield literal(f"Of {len(rest):,} more pairs, {told:,} are told apart. --json lists them all.")
    if tests > 1:
        yield literal(correction(tests, pairs), "dim")


def _profiles(profiles: Profiles) -> Grid:
    shown = slice(5, None, 10)
    return _grid(
        ("share of runs above", *map(number, profiles.thresholds[shown])),
        ((name, *(f"{part:.0%}" for part in share.value[shown])) for name, share in profiles.arms.items()),
    )


def _count(arm: Summary) -> Text:
    return Text(f"{arm.n:,}").append(f"\n{arm.failed:,} failed" if arm.failed else "", "red")


def outcome(sweep: Sweep) -> RenderableType | None:
    """None for a plain sweep, or before there is anything to tell."""
    if study := stored.study(sweep):
        return Group(*_study(sweep, study))
    if decision := stored.sequential(sweep):
        header = ("seeds", f"{decision['metric']}: {decision['a']} − {decision['b']}", "p", "needs under")
        looks = _grid(header, map(studies.look_row, decision["looks"]))
        return Group(looks, literal(decision["sentence"], STYLES.get(decision["verdict"], "")))
    return None


def _study(sweep: Sweep, study: StudyResult) -> Iterator[RenderableType]:
    names, warnings = studies.objective_names(study), study["warnings"]
    for arm, search in stored.searches(study).items():
        yield from _search(search, arm)
    yield from map(literal, (*studies.scale(study), *studies.spreads(study)))
    if confirmation := study["confirmation"]:
        yield _grid(
            ("finalists", f"tuning {names[0]}", *(f"test {name}" for name in names)),
            (
                (row["arm"], _stacked(studies.tuned(row)), *map(_cell, row["test"]))
                for row in confirmation["rows"]
            ),
        )
        yield literal(describe_score(sweep, stored.tested_arms(sweep)))
        for block in (*studies.tasks(study), *studies.settings(study)):
            yield _grid([name.lower() for name in block.header], block.rows)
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
        yield from map(literal, studies.unfinished(study))
    yield from (literal(f"Warning: {warning}", "yellow") for warning in warnings)


def _search(search: StudyResult, arm: str | None) -> Iterator[RenderableType]:
    points, names = search["points"], studies.objective_names(search)
    states = ", ".join(f"{n} {state}" for state, n in sorted(Counter(p["state"] for p in points).items()))
    seeds, fewer = len(search["tuning_seeds"]), any(p["seeds"] < len(search["tuning_seeds"]) for p in points)
    scored = (
        f"the {search['score']} of {'up to ' * fewer}{seeds:,} tuning seeds"
        if seeds > 1
        else "one tuning seed"
    )
    yield literal(f"{studies.extent(search, arm)} ({states}), scored by {scored}", "bold")
    several = len(names) > 1
    shown = [p for p in points if (p["number"] in search["pareto"] if several else p["state"] == "complete")]
    shown.sort(key=lambda p: p["scores"][0]["value"], reverse=search["objectives"][0]["higher_is_better"])
    if shown := shown[: MOST_POINTS if several else 5]:
        yield _grid(
            ("Pareto front" if several else "best points", "settings", *names),
            ((p["arm"], _settings(p["settings"]), *map(_cell, p["scores"])) for p in shown),
        )
    yield from map(_sensitivity, search["sensitivity"])


def _sensitivity(fit: StudyResult) -> RenderableType:
    curves = sorted(fit["settings"].items(), key=lambda item: -item[1]["importance"])
    low, high = (extreme(value for _, curve in curves for value in curve["mean"]) for extreme in (min, max))
    rows = []
    for key, curve in curves:
        heights = [round(7 * (value - low) / (high - low or 1)) for value in curve["mean"]]
        ends = [x if isinstance(x, str) else number(x) for x in (curve["x"][0], curve["x"][-1])]
        bars = "".join(BARS[height] for height in heights)
        rows.append((key, f"{curve['importance']:.0%}", f"{bars}\n{ends[0]} to {ends[1]}"))
    return _grid(
        (f"effect on {fit['objective']}", "importance", f"response, {number(low)} to {number(high)}"), rows
    )


def _settings(settings: dict[str, Any]) -> str:
    return "\n".join(f"{key.partition('.')[2]}={label_for(value)}" for key, value in settings.items())


def _cell(score: StudyResult) -> Text:
    return _stacked(estimate(score))


def _stacked(estimate: Estimate) -> Text:
    """A value above its interval."""
    value, between = Text(number(estimate.value, estimate.high - estimate.low)), ends(estimate)
    return value.append(f"\n{between}", "dim") if between else value


def _grid(header: Sequence[str], rows: Iterable[Sequence[str | Text]], names: int = 1) -> Grid:
    """`names` columns on the left, then figures. A narrow terminal folds cells, and cuts no digits off."""
    result = Grid(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(header):
        result.add_column(literal(name), justify="left" if index < names else "right", overflow="fold")
    for row in rows:
        result.add_row(*(literal(cell) if isinstance(cell, str) else cell for cell in row))
    return result
