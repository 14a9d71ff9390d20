"""The figures of Ancone and Chen, "Learning Structured Trust Policies", and the probe's reliability."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

from trustlab.papers.advisor.replay import replay
from trustlab.papers.advisor.settings import ATTACKS, FEATURES, AdvisorEvaluation, AdvisorSettings
from trustlab.papers.advisor.task.sources import evaluation_source
from trustlab.plugin.figures import (
    BANDS,
    BARS,
    DOTS,
    MEANS,
    MOST_COLOURED,
    Arm,
    Block,
    Chart,
    Dots,
    Estimate,
    Lines,
    Mark,
    NothingToDraw,
    Row,
    Series,
    View,
    along,
    mean_interval,
    stack,
)
from trustlab.wording import spoken

NO_SKILL = "a policy that ignores its input"
EPISODES = 3


def _arms(sweep: View) -> list[Arm]:
    """Those with a finished run."""
    ours = [arm for arm in sweep.arms if isinstance(arm.settings.env, AdvisorSettings)]
    done = [arm for arm in ours if sweep.finished(arm)]
    if not done:
        raise NothingToDraw("a finished run on trustlab/Advisor-v0")
    return done


def training(sweep: View) -> Iterator[Block]:
    """Ancone and Chen's Figure 1: PPO's reward and entropy in training."""
    panels = [sweep.panel(sweep.arms, name) for name in ("train_reward", "entropy")]
    if not all(panel.series for panel in panels):
        raise NothingToDraw("a PPO run that has reached a checkpoint")
    caption = f"{BANDS} The reward includes each agent's shaping, so its level differs between them."
    caption += sweep.selection(panels)
    yield Chart("training", "Reward and entropy in training (Ancone and Chen, Figure 1)", caption, panels)


def accuracies(sweep: View) -> Iterator[Block]:
    """Ancone and Chen's Figures 2 to 4: accuracies against the advisor's reliability."""
    arms, remark = sweep.few(_arms(sweep))
    found = {at for arm in arms for at in sweep.conditions(arm) if re.fullmatch(r"r=[^,]+", at)}
    if not found:
        raise NothingToDraw("conditions with a reliability, such as r=0.8")
    conditions = sorted(found, key=lambda at: float(at[2:]))
    x = [float(at[2:]) for at in conditions]
    panels = []
    for metric in ("step_accuracy", "disagreement_accuracy", "composite"):
        lines = [
            Series(arm.name, x, stack([sweep.estimate(arm, metric, at) for at in conditions]), "bars")
            for arm in arms
        ]
        panels.append(Lines("", "advisor's reliability r", spoken(metric), lines))
    title = "Accuracy against reliability (Ancone and Chen, Figures 2 to 4)"
    caption = f"{BARS} Any policy that ignores its input has a composite of 0.5.{remark}"
    yield Chart("accuracies", title, caption, panels, columns=3)


def episodes(sweep: View) -> Iterator[Block]:
    """Ancone and Chen's Figure 5: the first three test episodes of one seed of `adaptive`, or else of the
    best arm.
    """
    learned = [arm for arm in _arms(sweep) if arm.settings.agent.kind == "ppo"]
    if not learned:
        raise NothingToDraw("a finished run of PPO")
    arm = next((arm for arm in learned if arm.name == "adaptive"), sweep.ranked(learned)[0])
    seed, evaluation = sweep.finished(arm)[0], cast(AdvisorEvaluation, arm.evaluation)
    source = evaluation_source(cast(AdvisorSettings, sweep.run(arm).settings.env))
    tested = [condition.name for condition in source.conditions(evaluation)]
    numbers = range(min(EPISODES, evaluation.episodes))
    panels = []
    for condition in [at for at in ("r=0.2", "r=0.5", "r=0.8") if at in tested] or tested[:3]:
        lines = [
            Series(
                f"episode {played.episode}",
                list(range(1, len(played.steps) + 1)),
                Estimate([step.chance for step in played.steps], math.nan, math.nan, 1),
                "bars",
                hollow=[not step.right for step in played.steps],
            )
            for played in replay(sweep, arm, seed, condition, numbers)
        ]
        panels.append(Lines(condition, "step", "P(take the advice)", lines, y_limits=(-0.05, 1.05)))
    caption = (
        f"The first test episodes of {arm.name}, seed {seed}. A filled marker is a right answer and a "
        "hollow one a wrong answer. trustlab replay prints any episode in full."
    )
    title = "Example episodes (Ancone and Chen, Figure 5)"
    yield Chart("episodes", title, caption, panels, 3, shared_y=True, of_arms=False)


def _masked(sweep: View) -> Iterator[tuple[str, Arm, dict[str, Arm]]]:
    """Each agent's name, its arm that sees everything, and its arms without one feature."""
    for name, group in along(_arms(sweep), "env.mask").items():
        masks = {arm.setting("env.mask"): arm for arm in group}
        if () in masks:
            yield name or masks[()].name, masks[()], {f: masks[f,] for f in FEATURES if (f,) in masks}


def _changes(sweep: View, sign: int) -> list[Row]:
    """The composite without each feature less that with it, seed by seed, times `sign`."""
    rows = []
    for name, whole, without in _masked(sweep):
        before = sweep.scores(whole, "composite")
        for feature, arm in without.items():
            after = sweep.scores(arm, "composite")
            change = {seed: sign * (after[seed] - before[seed]) for seed in after if seed in before}
            rows.append(Row(spoken(feature), mean_interval(list(change.values())), change, name))
    return rows


def features(sweep: View) -> Iterator[Block]:
    """Ancone and Chen's Figure 6: correlation beside necessity. It needs `eval.correlations`, and the arms
    that `ablation` needs.
    """
    used = []
    for name, whole, _ in _masked(sweep):
        for feature in FEATURES:
            sizes = {seed: abs(r) for seed, r in sweep.scores(whole, f"correlation_{feature}").items()}
            used.append(Row(spoken(feature), mean_interval(list(sizes.values())), series=name))
    if not any(row.estimate.n for row in used):
        raise NothingToDraw("eval: {correlations: true}, on an arm without a mask")
    panels = [Dots("Use by the trained policy", "|Pearson r| with P(take the advice)", used, [Mark("", 0)])]
    if needed := [replace(row, seeds={}) for row in _changes(sweep, -1)]:
        panels.append(Dots("Necessity for learning", "drop in composite without it", needed, [Mark("", 0)]))
    yield Chart("features", "What each feature is worth (Ancone and Chen, Figure 6)", MEANS, panels)


def ablation(sweep: View) -> Iterator[Block]:
    """Ancone and Chen's Figure 7. It needs arms that differ in `env.mask` alone: no feature, and one."""
    if not (rows := _changes(sweep, 1)):
        raise NothingToDraw("finished arms that differ in env.mask alone: none, and one feature")
    panel = Dots("", "change in composite when the feature is masked", rows, [Mark("", 0)])
    caption = f"Paired by seed; above zero, removing the feature helped. {DOTS}"
    yield Chart("ablation", "Training without each feature (Ancone and Chen, Figure 7)", caption, [panel])


def attacks(sweep: View) -> Iterator[Block]:
    """Ancone and Chen's Figure 8. It needs `eval.attacks`."""
    arms, remark = sweep.few(_arms(sweep))
    dials: dict[str, dict[float, str]] = {}
    for condition in dict.fromkeys(at for arm in arms for at in sweep.conditions(arm)):
        plain, _, shift = condition.partition(",")
        if shift in ATTACKS or shift.startswith("attack="):
            strength = ATTACKS[shift] if shift in ATTACKS else float(shift.removeprefix("attack="))
            dials.setdefault(plain, {0.0: plain})[strength] = condition
    if not dials:
        raise NothingToDraw("eval: {attacks: [random, inverted]}")
    names = {strength: name for name, strength in ATTACKS.items()}
    panels = []
    for plain, dial in dials.items():
        x = sorted(dial)
        lines = [
            Series(arm.name, x, stack([sweep.estimate(arm, "composite", dial[s]) for s in x]), "bars")
            for arm in arms
        ]
        floor = [Mark(NO_SKILL, 0.5)]
        panels.append(Lines(plain, "the reasoning cue", "composite", lines, y_marks=floor, x_ticks=names))
    yield Chart("attacks", "Attacks on the reasoning cue (Ancone and Chen, Figure 8)", BARS + remark, panels)


def probe(sweep: View) -> Iterator[Block]:
    """The reliability diagram of the advisor task's probe."""
    probes: dict[Any, Arm] = {}
    for arm in _arms(sweep):
        env = cast(AdvisorSettings, arm.settings.env)
        probes.setdefault((env.bank, env.probe, env.records, env.own_model, env.probe_share), arm)
    lines, scores = [], []
    for arm in list(probes.values())[:MOST_COLOURED]:
        env = cast(AdvisorSettings, sweep.run(arm).settings.env)
        calibration = evaluation_source(env).calibration
        bins, name = calibration.bins(10), arm.name if len(probes) > 1 else ""
        lines.append(
            Series(name, [b.predicted for b in bins], shares([(b.observed, b.n) for b in bins]), "bars")
        )
        scores.append(f"{name} {calibration.brier:.3f} against {calibration.constant_brier:.3f}".strip())
    panel = Lines("", "estimated chance of a right answer", "share of answers right", lines, diagonal=True)
    caption = (
        "Ten equal groups of the probe's held-out questions, with 95% t intervals. A calibrated probe lies "
        f"on the diagonal. Brier score against a constant guess's: {'; '.join(scores)}."
    )
    yield Chart("probe", "The probe's reliability diagram", caption, [panel])


def shares(bins: list[tuple[float, int]]) -> Estimate:
    """From each bin's share of ones and its size."""
    return stack([mean_interval([1] * round(share * n) + [0] * (n - round(share * n))) for share, n in bins])
