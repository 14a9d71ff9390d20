"""The scores of several sweeps or files as one table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from trustlab.errors import InputError
from trustlab.report.compare_scores import Score, Scores
from trustlab.store import findings
from trustlab.store.sweep import Sweep


class Source(NamedTuple):
    name: str
    scores: Scores
    sweep: Sweep | None = None


def joined(sources: Sequence[Source], apart: bool = False) -> Scores:
    """Arms of one name are one arm, unless `apart` or two sources share a run's name: then `SOURCE/ARM`."""
    if len(sources) == 1:
        return sources[0].scores
    if empty := [source.name for source in sources if not source.scores.rows]:
        raise InputError(f"{empty[0]} has no finished runs to compare")
    if len(metrics := {source.scores.metric for source in sources} - {"value"}) > 1:
        raise InputError(f"these hold {' and '.join(sorted(metrics))}; choose one with --metric")
    sweeps = [source for source in sources if source.sweep]
    named = ({row._replace(value=0) for row in each.scores.rows if row.seed is not None} for each in sources)
    runs = Counter(run for each in named for run in each)
    apart = apart or max(runs.values(), default=0) > 1
    if len({source.name for source in sources}) < len(sources):
        sources = [source._replace(name=f"{source.name}#{place}") for place, source in enumerate(sources, 1)]
        sweeps = [source for source in sources if source.sweep]
    tables, warnings = _on_shared_tasks(sources, apart)
    rows = [
        row._replace(arm=f"{source.name}/{row.arm}") if apart else row
        for source, table in zip(sources, tables, strict=True)
        for row in table
    ]
    own = [f"{source.name}: " * apart + each for source in sources for each in source.scores.warnings]
    meanings = {source.name: source.scores.meaning for source in sweeps if source.scores.meaning}
    alike = len(set(meanings.values())) == 1 and len(sweeps) == len(sources)
    said = [*meanings.values()][:1] if alike else [f"{name}: {text}" for name, text in meanings.items()]
    ways = {source.scores.higher_is_better for source in sweeps or sources}
    return replace(
        (sweeps or sources)[0].scores,
        rows=rows,
        metric=next(iter(metrics), "value"),
        higher_is_better=ways.pop() if len(ways) == 1 else None,
        warnings=(*own, *warnings, *_differences(sweeps, {row.task for row in rows})),
        meaning=" ".join(said),
        labels={} if apart else {arm: at for source in sources for arm, at in source.scores.labels.items()},
    )


def _on_shared_tasks(sources: Sequence[Source], apart: bool) -> tuple[list[Sequence[Score]], list[str]]:
    """Each source's rows. Arms that are kept apart can meet only on the tasks that all sources have."""
    tables = [source.scores.rows for source in sources]
    tasks = [{row.task for row in table} for table in tables]
    every, shared = set.union(*tasks), set.intersection(*tasks)
    has = "; ".join(
        f"{source.name} has {', '.join(sorted(task or 'none' for task in its))}"
        for source, its in zip(sources, tasks, strict=True)
    )
    if None in every and len(every) > 2:
        raise InputError(f"only some of these name their tasks ({has}); add a task column to the others")
    if None in every:
        [task] = every - {None} or {None}
        return [[row._replace(task=task) for row in table] for table in tables], []
    if shared == every or not apart:
        return tables, []
    if not shared:
        raise InputError(f"these have no task in common, so their scores can't be compared: {has}")
    left = ", ".join(sorted(map(str, every - shared)))
    kept: list[Sequence[Score]] = [[row for row in table if row.task in shared] for table in tables]
    return kept, [f"Tasks that only some of these have are left out: {left}."]


def _differences(sources: Sequence[Source], tasks: set[str | None]) -> list[str]:
    """What makes sweeps' scores less than like for like. A script need state no `env` and no steps."""
    arms = [
        [arm for arm in findings.comparable(source.sweep) if not arm.task or arm.task in tasks]
        for source in sources
        if source.sweep
    ]
    facts: dict[str, list[set]] = {
        "train.steps": [{arm.steps for arm in own} - {1} for own in arms],
        "env": [
            {a.settings.env.model_dump_json() for a in own if a.settings.env.id != "none"} for own in arms
        ],
        "eval": [{arm.evaluation.model_dump_json(exclude_defaults=True) for arm in own} for own in arms],
    }
    lengths = set().union(*facts["train.steps"])
    imported = any(source.sweep and source.sweep.manifest.imported for source in sources)
    if imported and lengths and max(lengths) < 1.05 * min(lengths):  # Logs seldom end on a round number.
        del facts["train.steps"]
    differing = [name for name, each in facts.items() if len({frozenset(said) for said in each if said}) > 1]
    return [f"The sweeps differ in their settings of {' and '.join(differing)}."] * bool(differing)
