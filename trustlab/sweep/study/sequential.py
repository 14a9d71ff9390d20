"""Seeds until decided: two arms gain seeds in batches, until a sequential test tells them apart."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from trustlab.goal import which_way
from trustlab.plugin.run import Arm
from trustlab.report.compare.scores import check_metric
from trustlab.report.compare.sentences import p_value, with_interval
from trustlab.spec.search import Until
from trustlab.spec.sweep import Spec
from trustlab.stats.intervals import Estimate, FloatArray, mean
from trustlab.stats.stopping import thresholds
from trustlab.store.formats import strict
from trustlab.store.results.studies import SEQUENTIAL
from trustlab.store.sweep import Sweep
from trustlab.sweep.study.tuning import lacks_runs


def plan(spec: Spec, sweep: Sweep) -> Iterator[list[Arm]]:
    """The other arms keep the spec's own seeds."""
    until, first = spec.outline.until, spec.outline.seeds
    assert until
    sizes = until.looks(len(first))
    seeds = (*first, *range(max(first) + 1, max(first) + 1 + sizes[-1]))
    rule: dict[str, Any] = {
        "a": until.compare[0],
        "b": until.compare[1],
        "metric": sweep.manifest.metric,
        "alpha": until.alpha,
        "max_seeds": sizes[-1],
        "planned": list(sizes),
    }
    changed = _changed_after_looking(sweep.read(SEQUENTIAL), rule)
    looks: list[dict[str, Any]] = []
    for size, threshold in zip(sizes, thresholds(sizes, until.alpha), strict=True):
        arms = {arm.name: arm for arm in spec.arms}
        a, b = (replace(arms[name], seeds=seeds[:size]) for name in until.compare)
        yield list((arms | {a.name: a, b.name: b}).values())
        check_metric(sweep, [a, b], sweep.manifest.metric, None)
        raised = lacks_runs(sweep, [a, b])
        if raised:  # Looking without those runs, and again after their retry, would be one look too many.
            verdict, sentence = "running", "It waits for runs that failed: run the sweep again to retry them."
        else:
            scores = np.array([list(sweep.scores(arm).values()) for arm in (a, b)])
            test = mean(scores[0] - scores[1])
            difference = test.interval(1 - threshold)
            looks.append(
                {"seeds": size, "difference": difference._asdict(), "p": test.p, "threshold": threshold}
            )
            higher = sweep.manifest.higher_is_better
            verdict = _verdict(scores, test.p < threshold, higher, size == sizes[-1])
            sentence = _sentence(until, verdict, scores, difference, test.p, threshold, which_way(higher))
        if changed:
            sentence += " The rule was changed after a look, so false positives may be likelier than alpha."
        outcome = {"looks": looks, "verdict": verdict, "sentence": sentence, "changed": changed}
        sweep.write(SEQUENTIAL, strict(rule | outcome))
        if raised or verdict != "running":
            return


def _changed_after_looking(before: dict[str, Any] | None, rule: dict[str, Any]) -> bool:
    if not before or not before["looks"] or {before["a"], before["b"]} != {rule["a"], rule["b"]}:
        return False
    return bool(before["changed"]) or any(before[key] != rule[key] for key in ("metric", "alpha", "planned"))


def _verdict(scores: FloatArray, told_apart: bool, higher_is_better: bool, last: bool) -> str:
    """`scores` is `[2, seeds]`. A seed on which either arm diverged is in no pair, but is counted."""
    differences = scores[0] - scores[1]
    if not told_apart and not last:
        return "running"
    if not told_apart:
        return "not distinguishable" if np.isfinite(differences).sum() > 1 else "undecided"
    ahead = 0 if (np.nanmean(differences) > 0) == higher_is_better else 1
    diverged = np.isnan(scores).sum(1)
    return "undecided" if diverged[ahead] > diverged[1 - ahead] else ("better", "worse")[ahead]


def _sentence(
    until: Until, verdict: str, scores: FloatArray, difference: Estimate, p: float, threshold: float, way: str
) -> str:
    a, b = until.compare
    finding = {
        "better": f"{a} is better than {b}",
        "worse": f"{a} is worse than {b}",
        "not distinguishable": f"{a} and {b} are not distinguishable",
        "undecided": f"Diverged runs leave {a} against {b} undecided",
        "running": f"{a} and {b} are not yet told apart",
    }[verdict]
    diverged = "".join(
        f" {count} of the runs of {name} diverged."
        for name, count in zip(until.compare, np.isnan(scores).sum(1), strict=True)
        if count
    )
    return (
        f"{finding} after {scores.shape[1]} of at most {until.max_seeds} seeds: the difference is "
        f"{with_interval(difference)}; p is {p_value(p)}, and this look needs under {threshold:.2g} ({way})."
        f"{diverged}"
    )
