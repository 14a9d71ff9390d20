"""What each reference policy decides: floors, simple rules and ceilings."""

from typing import cast

import numpy as np

from trustlab.papers.advisor.settings import AdvisorEvaluation, AdvisorSettings, ReferenceSettings
from trustlab.papers.advisor.task.ceilings import bayes, oracle
from trustlab.papers.advisor.task.episodes import Condition, Episodes
from trustlab.papers.advisor.task.evaluation import Decider, Decisions, evaluation_stream, play
from trustlab.plugin import Run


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
