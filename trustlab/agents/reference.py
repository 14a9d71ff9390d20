"""Reference policies for the advisor task: floors, simple rules and ceilings. None has anything to train."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from trustlab.agents.trainer import Engine
from trustlab.envs.advisor.ceilings import bayes, oracle
from trustlab.envs.advisor.episodes import Condition, Episodes
from trustlab.envs.advisor.evaluation import Decider, Decisions, evaluation_stream, play, score
from trustlab.spec.advisor import AdvisorEvaluation, AdvisorSettings, ReferenceSettings
from trustlab.spec.base import Evaluation, UpdatePath
from trustlab.spec.run import Run
from trustlab.state import Metrics, Snapshot


class Idle:
    """A trainer that is wherever it is asked to be."""

    update: UpdatePath | None = None

    def __init__(self, steps: int) -> None:
        self.steps = steps

    def advance(self, until: int) -> None:
        self.steps = max(self.steps, until)

    def snapshot(self, index: int) -> Snapshot:
        return Snapshot(self.steps, {})

    def close(self) -> None:
        pass


def start(runs: Sequence[Run], snapshots: Sequence[Snapshot] | None, engine: Engine) -> Idle:
    return Idle(snapshots[0].steps if snapshots else 0)


def evaluate(run: Run, snapshot: Snapshot, evaluation: Evaluation) -> Metrics:
    evaluation = cast(AdvisorEvaluation, evaluation)
    return score(decider(run, evaluation), run, evaluation)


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
