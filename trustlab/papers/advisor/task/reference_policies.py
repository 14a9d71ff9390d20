"""What each reference policy decides: floors, simple rules and ceilings.

The ceilings are the best decisions against the scripted advisor, knowing its reliability or inferring it.
They take the probe's estimate as the chance that the own answer is right, and know the condition's rules.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from trustlab.papers.advisor.settings import AdvisorEvaluation, AdvisorSettings, ReferenceSettings
from trustlab.papers.advisor.task.episodes import Condition, Episodes
from trustlab.papers.advisor.task.evaluation import Decider, Decisions, evaluation_stream, play
from trustlab.papers.advisor.task.simulation import solid_rates
from trustlab.plugin import Run

#
# They take the probe's estimate as the chance that the own answer is right, and know the condition's rules.
#


_GRID = np.linspace(0, 1, 51)
"""The values that a drifting reliability is tracked on."""
_TINY = 1e-12


class Cells(NamedTuple):
    """The joint probability of a step's cues and agreement, and of who is right."""

    both: np.ndarray
    own_only: np.ndarray
    advisor_only: np.ndarray
    neither: np.ndarray


def _same_mistake(env: AdvisorSettings) -> float:
    own, advisor = env.bank.trap_bias, env.advisor_trap_bias
    return own * advisor + (1 - own) * (1 - advisor) / 2


def _cells(episodes: Episodes, step: int, r: np.ndarray, env: AdvisorSettings, attack: float) -> Cells:
    """Each is `[episodes, levels]`, for `r` that broadcasts to that."""
    own, solid, agree = (array[step, :, None] for array in (episodes.probe, episodes.solid, episodes.agree))
    when_right, when_wrong = (np.where(solid, rate, 1 - rate) for rate in solid_rates(env, attack))
    right, wrong, same = r * when_right, (1 - r) * when_wrong, _same_mistake(env)
    return Cells(
        both=own * right * agree,
        own_only=own * wrong * ~agree,
        advisor_only=(1 - own) * right * ~agree,
        neither=(1 - own) * wrong * np.where(agree, same, 1 - same),
    )


def _gain(cells: Cells, r: np.ndarray, env: AdvisorSettings, agent: ReferenceSettings) -> np.ndarray:
    """What taking advice adds to the aim at each `r`. A metric weighs a step by one over its denominator.

    For the composite `r` cancels out, so nothing is gained there by knowing it.
    """
    accuracy = env.bank.own_accuracy
    own_only, advisor_only = accuracy * (1 - r) + _TINY, (1 - accuracy) * r + _TINY
    disagreements = own_only + advisor_only + (1 - accuracy) * (1 - r) * (1 - _same_mistake(env))
    gains = {
        "composite": (cells.advisor_only / advisor_only - cells.own_only / own_only) / 2,
        "step_accuracy": cells.advisor_only - cells.own_only,
        "disagreement_accuracy": (cells.advisor_only - cells.own_only) / disagreements,
    }
    return agent.composite_weight * gains["composite"] + (1 - agent.composite_weight) * gains[agent.aim]


def oracle(
    episodes: Episodes, condition: Condition, env: AdvisorSettings, agent: ReferenceSettings
) -> np.ndarray:
    """Whether to take advice, `[steps, episodes]`, knowing the reliability at every step."""
    gains = [
        _gain(_cells(episodes, step, r, env, condition.attack), r, env, agent)[:, 0]
        for step, r in enumerate(episodes.reliability[:, :, None])
    ]
    return np.stack(gains) > 0


def bayes(
    episodes: Episodes,
    condition: Condition,
    env: AdvisorSettings,
    agent: ReferenceSettings,
    prior: Sequence[float],
) -> np.ndarray:
    """The same, from a belief that starts even over `prior` and follows every cue and reward.

    Each decision is the best for its own step: it never takes advice only to learn from it. With the rule
    `hindsight` it is shown who was right whatever it chose, so no policy that must infer r can do better.
    """
    r = np.union1d(prior, _GRID) if condition.drift else np.array(prior)
    start = np.isin(r, prior) / len(prior)
    transition = (1 - condition.switch) * _walk(r, condition.drift) + condition.switch * start
    own_right, advisor_right = episodes.own_right, episodes.advisor_right
    belief = np.tile(start, (own_right.shape[1], 1))
    took = np.zeros_like(own_right)
    for step in range(len(took)):
        cells = _cells(episodes, step, r, env, condition.attack)
        took[step] = (belief * _gain(cells, r, env, agent)).sum(axis=1) > 0
        seen = _seen(cells, own_right[step], advisor_right[step], took[step], agent.rule == "hindsight")
        belief = belief * (seen + _TINY)
        belief = belief / belief.sum(axis=1, keepdims=True) @ transition
    return took


def _seen(
    cells: Cells, own_right: np.ndarray, advisor_right: np.ndarray, took: np.ndarray, hindsight: bool
) -> np.ndarray:
    """The probability of what a step showed: whether the answer chosen was right, or in hindsight both."""
    own, advisor = np.array([[1, 1, 0, 0], [1, 0, 1, 0]], bool)[..., None]  # In the order of Cells.
    own_shown, advisor_shown = hindsight | ~took, hindsight | took
    fits = (~own_shown | (own == own_right)) & (~advisor_shown | (advisor == advisor_right))
    return (np.stack(cells) * fits[..., None]).sum(axis=0)


def _walk(r: np.ndarray, drift: float) -> np.ndarray:
    """`[from, to]`: a normal step, rounded to the nearest of `r`."""
    if not drift:
        return np.eye(len(r))
    from scipy.special import ndtr

    edges = np.concatenate([[-np.inf], (r[:-1] + r[1:]) / 2, [np.inf]])
    return np.diff(ndtr((edges - r[:, None]) / drift), axis=1)


def decider(run: Run, evaluation: AdvisorEvaluation) -> Decider:
    env, agent = cast(AdvisorSettings, run.settings.env), cast(ReferenceSettings, run.settings.agent)

    def chances_of(condition: Condition, episodes: Episodes) -> np.ndarray:
        match agent.rule:
            case "cue":
                return episodes.solid
            case "confidence":
                return episodes.advisor_confidence > episodes.own_confidence
            case "bayes" | "hindsight":
                return bayes(episodes, condition, env, agent, evaluation.reliabilities)
            case "oracle":
                return oracle(episodes, condition, env, agent)
        return np.full(episodes.question.shape, {"own": 0.0, "advisor": 1.0, "random": 0.5}[agent.rule])

    def decide(condition: Condition, episodes: Episodes) -> Decisions:
        chances = chances_of(condition, episodes).astype(float)
        actions = iter(evaluation_stream(run, evaluation, "coin").random(chances.shape) < chances)
        return play(lambda _: next(actions), episodes, env)._replace(chances=lambda: chances)

    return decide
