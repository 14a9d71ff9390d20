"""What a run's score is, in a sentence: a number beside a curve is seldom the curve's last point."""

from collections.abc import Sequence

from trustlab.plugin import task_of, trainer_of
from trustlab.plugin.arm import Arm
from trustlab.plugin.score import Score
from trustlab.plugin.trainer import LAST_EVALUATIONS
from trustlab.store.scores import contrasts
from trustlab.store.sweep import Sweep

MOST_NAMED = 3
FROM_CURVE = {"return": "mean", "worst_return": "least"}
"""The metrics that `Task.evaluate` makes of the evaluations in training, under the condition `clean`."""


def meaning(
    sweep: Sweep, arms: Sequence[Arm], metric: str | None = None, condition: str | None = None
) -> str:
    """Such as "A run's return is its highest evaluation in training." Empty without scores."""
    metric = metric or sweep.manifest.metric
    groups: dict[str, list[str]] = {}
    for arm in arms:
        if phrase := _phrase(sweep, arm, metric, condition):
            groups.setdefault(phrase, []).append(arm.name)
    if len(groups) < 2:
        return "".join(f"A run's {metric} is {phrase}." for phrase in groups)
    parts = [f"{phrase} ({_some(names)})" for phrase, names in list(groups.items())[:MOST_NAMED]]
    parts += ["and so on"] * (len(groups) > MOST_NAMED)
    return f"A run's {metric} is not the same thing in every arm: {'; '.join(parts)}."


def rule_in_training(arm: Arm) -> Score | None:
    """Which points of its curve `return` make a run's return, if any do."""
    if trainer_of(arm.settings).evaluates_in_training and task_of(arm.settings).evaluated_in_training:
        return getattr(arm.evaluation, "score", None) or Score(last=LAST_EVALUATIONS)
    return None


def _phrase(sweep: Sweep, arm: Arm, metric: str, condition: str | None) -> str:
    metrics = next(filter(None, (sweep.metrics(arm, run, bool(condition)) for run in arm.runs)), {})
    if contrast := contrasts(metrics).get(metric):
        return f"its {contrast.metric} at {contrast.high} less that at {contrast.low}"
    plain = [name for name in metrics if "," not in name] or list(metrics)
    conditions = [at for at in ([condition] if condition else plain) if metric in metrics.get(at, {})]
    if not conditions:
        return ""
    if not trainer_of(arm.settings).needs_task:
        rule = getattr(arm.evaluation, "score", None) or Score(last=1)
        return _chosen(rule, "mean", "reported value", metric)
    if conditions == ["clean"] and metric in FROM_CURVE and (rule := rule_in_training(arm)):
        return _chosen(rule, FROM_CURVE[metric], "evaluation", "return") + " in training"
    if len(conditions) > 1:
        return f"tested after training, and averaged over {len(conditions)} conditions ({_some(conditions)})"
    return "measured when its training ends" + f", at {conditions[0]}" * (conditions != ["clean"])


def _chosen(rule: Score, summary: str, noun: str, own: str) -> str:
    if judge := rule.max or rule.min:
        extreme = "highest" if rule.max else "lowest"
        return f"its {extreme} {noun}" if judge == own else f"its {noun} at the time of its {extreme} {judge}"
    if rule.share:
        return f"the {summary} of the last {100 * rule.share:.4g}% of its {noun}s"
    if rule.last == 1:
        return f"its last {noun}"
    return f"the {summary} of its last {rule.last:,} or fewer {noun}s"


def _some(names: list[str]) -> str:
    rest = len(names) - MOST_NAMED
    return ", ".join(names) if rest < 3 else f"{', '.join(names[:MOST_NAMED])} and {rest:,} more"
