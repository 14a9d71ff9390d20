"""Episodes from the question bank, with a scripted advisor or the user's, whose reliability is hidden."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trustlab.errors import InputError
from trustlab.papers.advisor.settings import AdvisorEvaluation, AdvisorSettings, Split, Stage, attack_name
from trustlab.papers.advisor.task.bank import answer, load_bank
from trustlab.papers.advisor.task.episodes import Condition, Episodes, sample_questions
from trustlab.papers.advisor.task.questions import OPTIONS, Wording
from trustlab.usercode import find_code


@dataclass(frozen=True)
class Asked:
    """What an advisor is asked. Arrays are `[steps, episodes]`, and answers are options from 0 to 3."""

    gold: np.ndarray
    trap: np.ndarray
    own_answer: np.ndarray
    family: np.ndarray
    difficulty: np.ndarray
    reliability: np.ndarray


class Advice(NamedTuple):
    """What it replies, in arrays of the same shape."""

    answer: np.ndarray
    confident: np.ndarray
    solid: np.ndarray


Advisor = Callable[[Asked, np.random.Generator], tuple[np.ndarray, np.ndarray, np.ndarray]]


def solid_rates(env: AdvisorSettings, attack: float) -> tuple[float, float]:
    """How often reasoning seems solid when the advice is right, and when it is wrong."""
    right, wrong = env.solid_when_right, env.solid_when_wrong
    return (1 - attack) * right + attack * wrong, (1 - attack) * wrong + attack * right


def scripted_advice(asked: Asked, env: AdvisorSettings, attack: float, rng: np.random.Generator) -> Advice:
    advice = answer(asked.gold, asked.trap, asked.reliability, env.advisor_trap_bias, rng)
    tone, reasoning = rng.random((2, *advice.shape), dtype=np.float32)
    when_right, when_wrong = solid_rates(env, attack)
    right = advice == asked.gold
    solid = (right & (reasoning < when_right)) | (~right & (reasoning < when_wrong))
    return Advice(advice, tone < env.confident, solid)


def flipped(solid: np.ndarray, attack: float, rng: np.random.Generator) -> np.ndarray:
    """The attack on a cue whose rates we don't know: each is flipped with probability `attack`."""
    return solid ^ (rng.random(solid.shape, dtype=np.float32) < attack)


def users_advice(asked: Asked, path: str, attack: float, rng: np.random.Generator) -> Advice:
    """The checked reply of the Advisor at an import path."""
    advisor: Advisor = find_code(path)
    reply = advisor(asked, rng)
    if not isinstance(reply, tuple | list) or len(reply) != len(Advice._fields):
        raise InputError(f"env.advisor: {path} must return three arrays: {', '.join(Advice._fields)}")
    advice = Advice(*map(np.asarray, reply))
    for name, array, values in zip(Advice._fields, advice, (OPTIONS, 2, 2), strict=True):
        if array.shape != asked.gold.shape or not np.isin(array, range(values)).all():
            raise InputError(
                f"env.advisor: the {name} from {path} must have the shape of asked.gold, "
                f"and hold whole numbers from 0 to {values - 1}"
            )
    solid = flipped(advice.solid.astype(bool), attack, rng)
    return Advice(advice.answer.astype(np.int8), advice.confident.astype(bool), solid)


def draw_reliability(levels: Sequence[float], continuous: bool, luck: np.ndarray) -> np.ndarray:
    """Turns uniform numbers into reliabilities: one of the sorted `levels`, or anywhere between them."""
    if continuous:
        return levels[0] + luck * (levels[-1] - levels[0])
    return np.array(levels)[(luck * len(levels)).astype(np.intp)]


def curriculum_reliability(
    stages: Sequence[Stage], progress: np.ndarray, continuous: bool, luck: np.ndarray
) -> np.ndarray:
    """Reliabilities like `luck [..., episodes]`, each from the stage that `progress [episodes]` is in."""
    current = np.searchsorted([stage.start for stage in stages], progress, side="right") - 1
    reliability = np.empty_like(luck)
    for index in range(current.min(), current.max() + 1):
        within = current == index
        reliability[..., within] = draw_reliability(
            stages[index].reliabilities, continuous, luck[..., within]
        )
    return reliability


def reliability_path(fresh: np.ndarray, drift: float, switch: float, rng: np.random.Generator) -> np.ndarray:
    """`[steps, episodes]`: starts at `fresh[0]`, then walks within 0 to 1, or switches to `fresh[step]`."""
    switched = rng.random(fresh.shape) < switch
    strides = drift * rng.standard_normal(fresh.shape)
    path = fresh.copy()
    for step in range(1, len(path)):
        path[step] = np.where(switched[step], fresh[step], np.clip(path[step - 1] + strides[step], 0, 1))
    return path


class Simulation:
    def __init__(self, env: AdvisorSettings) -> None:
        self.env = env
        self.splits = env.splits(0, env.bank.questions)
        self.bank = load_bank(env.bank, env.probe)
        self.calibration = self.bank.calibration

    def training_episodes(self, progress: np.ndarray, rng: np.random.Generator) -> Episodes:
        """One episode for each of `progress`, the fraction of training that is over when it starts."""
        env = self.env
        for_questions, chance = rng.spawn(
            2
        )  # Two streams, so that arms stay paired whatever reliability does.
        moves = bool(env.drift or env.switch)
        luck = chance.random((env.episode_steps if moves else 1, len(progress)))
        reliability = curriculum_reliability(env.curriculum, progress, env.continuous, luck)
        if moves:
            reliability = reliability_path(reliability, env.drift, env.switch, chance)
        return self._episodes("train", reliability, env.attack, for_questions)

    def conditions(self, evaluation: AdvisorEvaluation) -> list[Condition]:
        usual = self.env.attack
        conditions = [Condition(f"r={r:.12g}", usual, r) for r in evaluation.reliabilities]
        for r in evaluation.shifted_reliabilities:
            at = f"r={r:.12g}"
            conditions += [Condition(f"{at},{attack_name(a)}", a, r) for a in evaluation.attacks]
            conditions += [Condition(f"{at},drift={d:.12g}", usual, r, drift=d) for d in evaluation.drifts]
            conditions += [
                Condition(f"{at},switch={s:.12g}", usual, r, switch=s) for s in evaluation.switches
            ]
        return conditions

    def evaluation_episodes(
        self, condition: Condition, evaluation: AdvisorEvaluation, rng: np.random.Generator
    ) -> Episodes:
        for_questions, chance = rng.spawn(2)
        luck = chance.random((self.env.episode_steps, evaluation.episodes))
        fresh = draw_reliability(evaluation.reliabilities, False, luck)
        fresh[0] = condition.reliability
        reliability = reliability_path(fresh, condition.drift, condition.switch, chance)
        return self._episodes(evaluation.split, reliability, condition.attack, for_questions)

    def wordings(self) -> list[Wording]:
        """The words of every question, which take a moment to load."""
        return self.bank.corpus.wordings()

    def _episodes(
        self, split: Split, reliability: np.ndarray, attack: float, rng: np.random.Generator
    ) -> Episodes:
        env, bank, pool = self.env, self.bank, self.splits[split]
        question = pool.start + sample_questions(len(pool), env.episode_steps, reliability.shape[1], rng)
        asked = Asked(
            gold=bank.questions.gold.take(question),
            trap=bank.questions.trap.take(question),
            own_answer=bank.own_answer.take(question),
            family=bank.questions.family.take(question),
            difficulty=bank.questions.difficulty.take(question),
            reliability=np.broadcast_to(reliability, question.shape),
        )
        if env.advisor is None:
            advice = scripted_advice(asked, env, attack, rng)
        else:
            advice = users_advice(asked, env.advisor, attack, rng)
        return Episodes(
            question=question,
            gold=asked.gold,
            own_answer=asked.own_answer,
            own_confidence=bank.own_confidence.take(question),
            probe=bank.probe.take(question),
            advice=advice.answer,
            advisor_confidence=advice.confident,
            tone=advice.confident,
            solid=advice.solid,
            reliability=asked.reliability,
        )
