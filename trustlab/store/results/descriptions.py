"""What a run's score is, in a sentence: a number beside a curve is seldom the curve's last point."""

from collections.abc import Sequence

from trustlab.plugin import trainer_of
from trustlab.plugin.run import Arm
from trustlab.plugin.score import FEW_VALUES, Score, matches
from trustlab.plugin.state import scored_conditions
from trustlab.store.results.scores import ambiguous, contrasts
from trustlab.store.sweep import Sweep

MAX_NAMED = 3
FROM_CURVE = {"return": "mean", "worst_return": "least"}
"""The metrics that `Task.evaluate` makes of the evaluations in training, under the condition `clean`."""
_SOURCES = {
    "printed": "what the script printed",
    "tqdm": "the script's progress bar",
    "tensorboard": "TensorBoard's files",
    "mlflow": "the script's calls to MLflow",
    "wandb": "the script's calls to W&B",
}


def describe_score(
    sweep: Sweep, arms: Sequence[Arm], metric: str | None = None, condition: str | None = None
) -> str:
    """Such as "A run's return is its highest evaluation in training." Empty without scores."""
    metric = metric or sweep.manifest.metric
    own = [arm for arm in arms if not trainer_of(arm.settings).needs_task]
    if problem := ambiguous((sweep.metrics(a, run, wanted=metric) for a in own for run in a.runs), metric):
        return f"{problem}."
    groups: dict[str, list[str]] = {}
    for arm in arms:
        if phrase := _phrase(sweep, arm, metric, condition):
            groups.setdefault(phrase, []).append(arm.name)
    sources = list(dict.fromkeys(source for arm in own for source, _ in _origins(sweep, arm, metric)))
    origin = _source_sentence([source for source in sources if source])
    if len(groups) < 2:
        return "".join(f"A run's {metric} is {phrase}.{origin}" for phrase in groups)
    parts = [f"{phrase} ({_abridged(names)})" for phrase, names in list(groups.items())[:MAX_NAMED]]
    parts += ["and so on"] * (len(groups) > MAX_NAMED)
    return f"A run's {metric} is not the same thing in every arm: {'; '.join(parts)}.{origin}"


def rule_in_training(arm: Arm) -> Score | None:
    """Which points of its curve `return` make a run's return, if any do."""
    return trainer_of(arm.settings).rule_in_training(arm.settings, arm.evaluation)


def _phrase(sweep: Sweep, arm: Arm, metric: str, condition: str | None) -> str:
    metrics = next(filter(None, (sweep.metrics(arm, run, bool(condition), metric) for run in arm.runs)), {})
    if contrast := contrasts(metrics).get(metric):
        return f"its {contrast.metric} at {contrast.high} less that at {contrast.low}"
    conditions = [at for at in scored_conditions(metrics, condition) if metric in metrics.get(at, {})]
    if not conditions:
        return ""
    if not trainer_of(arm.settings).needs_task:
        if rule := getattr(arm.evaluation, "score", None):
            return _rule_phrase(rule, "mean", "reported value", metric)
        return _default_phrase(arm, {rule for _, rule in _origins(sweep, arm, metric)})
    if conditions == ["clean"] and metric in FROM_CURVE and (rule := rule_in_training(arm)):
        return _rule_phrase(rule, FROM_CURVE[metric], "evaluation", "return") + " in training"
    if conditions == ["clean"] and metric in FROM_CURVE and trainer_of(arm.settings).has_policy:
        return f"the {FROM_CURVE[metric]} over new episodes of its final policy"
    if len(conditions) > 1:
        return (
            f"tested after training, and averaged over {len(conditions)} conditions ({_abridged(conditions)})"
        )
    return "measured when its training ends" + f", at {conditions[0]}" * (conditions != ["clean"])


def _origins(sweep: Sweep, arm: Arm, metric: str) -> list[list[str]]:
    """The metric's source and default rule in each finished run that notes them."""
    records = (sweep.record(run) for run in arm.runs if sweep.outcome(arm, run) == "done")
    found = ((each.origins, matches(metric, each.origins)) for each in records if each)
    return [origins[names[0]] for origins, names in found if len(names) == 1]


def _default_phrase(arm: Arm, rules: set[str]) -> str:
    stretch = "the mean of its reported values in the last tenth of its steps"
    if rules == {"summary"} and arm.settings.agent.kind == "function":
        return "the value that its function returned"
    if declared := sorted(rule for rule in rules if rule.startswith("summary")):
        return f"its summary in W&B{', the ' * (declared != ['summary'])}{declared[-1].partition(' ')[2]}"
    if rules == {"last"} or not getattr(arm.evaluation, "final_stretch", False):
        return "its last reported value"
    return stretch if rules == {"stretch"} else f"{stretch}, or the last if it reports {FEW_VALUES} or fewer"


def _source_sentence(sources: list[str]) -> str:
    names = [_source_name(source) for source in sources]
    if len(names) > 1:
        return f" Its source differs between runs: {_abridged(names)}."
    return "".join(f" It comes from {each}." for each in names)


def _source_name(source: str) -> str:
    kind, _, detail = source.replace("tensorboard/", "tensorboard ", 1).partition(" ")
    return _SOURCES[kind] + f" ({detail})" * bool(detail) if kind in _SOURCES else source


def _rule_phrase(rule: Score, summary: str, noun: str, own: str) -> str:
    if judge := rule.max or rule.min:
        extreme = "highest" if rule.max else "lowest"
        return f"its {extreme} {noun}" if judge == own else f"its {noun} at the time of its {extreme} {judge}"
    if rule.share:
        return f"the {summary} of the last {100 * rule.share:.4g}% of its {noun}s"
    if rule.last == 1:
        return f"its last {noun}"
    return f"the {summary} of its last {rule.last:,} or fewer {noun}s"


def _abridged(names: list[str]) -> str:
    rest = len(names) - MAX_NAMED
    return ", ".join(names) if rest < 3 else f"{', '.join(names[:MAX_NAMED])} and {rest:,} more"
