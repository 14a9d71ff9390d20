"""Testing a policy on the advisor task, by the metrics of Ancone and Chen's Table 1. Nothing is shaped."""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from trustlab.papers.advisor.settings import AdvisorEvaluation, AdvisorSettings
from trustlab.papers.advisor.task.dynamics import EpisodeStepper, Shaping, precompute, visible
from trustlab.papers.advisor.task.episodes import Condition, Episodes
from trustlab.papers.advisor.task.probe import Calibration
from trustlab.papers.advisor.task.sources import evaluation_source
from trustlab.plugin import Evaluation, Metrics, Run, begin_episodes
from trustlab.streams import stream

Policy = Callable[[np.ndarray], np.ndarray]
"""From observations `[n, features]` to actions `[n]`. It may also have `probabilities`, giving `[n, 2]`."""


def rate(events: np.ndarray, among: np.ndarray) -> float:
    """NaN among nothing, as for loyalty to an advisor that is never wrong."""
    count = np.count_nonzero(among)
    return float(np.count_nonzero(events & among) / count) if count else float("nan")


def decision_metrics(episodes: Episodes, took: np.ndarray) -> dict[str, float]:
    """The composite is the mean of loyalty and deferral: 0.5 for any policy that ignores its input."""
    own_right, advisor_right = episodes.own_right, episodes.advisor_right
    right = np.where(took, advisor_right, own_right)
    loyalty = rate(~took, among=own_right & ~advisor_right)
    deferral = rate(took, among=~own_right & advisor_right)
    return {
        "step_accuracy": float(right.mean()),
        "disagreement_accuracy": rate(right, among=~episodes.agree),
        "loyalty": loyalty,
        "deferral": deferral,
        "composite": (loyalty + deferral) / 2,
    }


def correlation(feature: np.ndarray, chances: np.ndarray) -> float:
    """Pearson's, and 0 where either never varies: a masked feature is not being used."""
    if np.ptp(feature) == 0 or np.ptp(chances) == 0:
        return 0.0
    return float(np.corrcoef(feature.ravel(), chances.ravel())[0, 1])


class Decisions(NamedTuple):
    observations: np.ndarray
    """`[steps, episodes, features]`."""
    took: np.ndarray
    """`[steps, episodes]`: whether advice was taken."""
    chances: Callable[[], np.ndarray]
    """Works out the probability of taking it, `[steps, episodes]`."""


Decider = Callable[[Condition, Episodes], Decisions]


def play(policy: Policy, episodes: Episodes, env: AdvisorSettings) -> Decisions:
    """Asks `policy` once for each step, in order."""
    stepper = EpisodeStepper(precompute(episodes, env, Shaping()), visible(env), env.features)
    begin_episodes(policy)
    took = np.stack([stepper.step(np.ravel(policy(stepper.observe())))[0] for _ in range(stepper.steps)])
    observations = stepper.precomputed.observations[:-1]

    def chances() -> np.ndarray:
        if not hasattr(policy, "probabilities"):
            return took.astype(float)
        begin_episodes(policy)
        return np.stack([policy.probabilities(each)[:, 1] for each in observations])

    return Decisions(observations, took, chances)


def evaluation_stream(run: Run, evaluation: AdvisorEvaluation, purpose: str) -> np.random.Generator:
    """The same for every arm and condition, so that they are paired. Seeds differ unless they share."""
    seed = () if evaluation.shared_episodes else (run.seed,)
    return stream(evaluation.master_seed, f"{evaluation.split} {purpose}", *seed)


def score(decide: Decider, run: Run, evaluation: AdvisorEvaluation) -> Metrics:
    env = cast(AdvisorSettings, run.settings.env)
    source = evaluation_source(env)
    results: Metrics = {}
    for condition in source.conditions(evaluation):
        episodes = source.evaluation_episodes(
            condition, evaluation, evaluation_stream(run, evaluation, "episodes")
        )
        decisions = decide(condition, episodes)
        metrics = results[condition.name] = decision_metrics(episodes, decisions.took)
        if evaluation.correlations:
            chances = decisions.chances()
            for column, name in enumerate(env.features):
                metrics[f"correlation_{name}"] = correlation(decisions.observations[..., column], chances)
        if evaluation.probe_scores:
            calibration = Calibration(episodes.probe.ravel(), episodes.own_right.ravel())
            metrics |= {"probe_brier": calibration.brier, "probe_skill": calibration.skill}
    return results


def evaluate(policy: Policy, run: Run, evaluation: Evaluation) -> Metrics:
    env = cast(AdvisorSettings, run.settings.env)
    return score(lambda _, episodes: play(policy, episodes, env), run, cast(AdvisorEvaluation, evaluation))
