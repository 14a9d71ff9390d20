"""Simulated advisors: the paper's scripted one, and the terms on which a user's own takes its place."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trustlab.errors import InputError
from trustlab.papers.advisor.settings import AdvisorSettings
from trustlab.papers.advisor.task.answers import answer
from trustlab.papers.advisor.task.questions import OPTIONS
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
