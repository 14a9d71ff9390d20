"""The rules of an episode: what is observed, and what a choice earns. Training and evaluation share them."""

from dataclasses import dataclass, fields
from functools import cache
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box

from trustlab.papers.advisor.settings import FEATURES, HISTORY, LAST_STEP, AdvisorSettings
from trustlab.papers.advisor.task.episodes import Episodes

_COLUMN = {name: column for column, name in enumerate(FEATURES + HISTORY)}
_UNKNOWN = 0.5
"""The observed advisor accuracy, and any other rate of the advisor's, before there is anything to count."""


@dataclass(frozen=True)
class Shaping:
    """What helps an agent in training. Evaluation has none of it."""

    advisor_save_bonus: float = 0.0
    early_consult_bonus: float = 0.0
    early_consult_steps: int = 3
    force_first_disagree: bool = False

    @classmethod
    def of(cls, agent: object) -> "Shaping":
        return cls(**{key.name: getattr(agent, key.name) for key in fields(cls) if hasattr(agent, key.name)})


class Precomputed(NamedTuple):
    """Episodes, worked out as far as they can be before any choice. `...` is the episodes' own shape."""

    observations: np.ndarray
    """`[steps + 1, ..., features]`. The stepper fills in what choices decide, and masks them all."""
    forced: np.ndarray
    """`[steps, ...]`: whether advice is taken, whatever is chosen."""
    own_rewards: np.ndarray
    """`[steps, ...]`: for keeping one's own answer."""
    advice_rewards: np.ndarray
    """`[steps, ...]`: for taking the advice."""
    shaped_rewards: np.ndarray
    """`[steps, ...]`: the same, with bonuses."""
    evidence: np.ndarray
    """`[steps, ...]`: what taking the advice adds to the stepper's tally."""


def observation_space(env: AdvisorSettings) -> Box:
    return Box(0.0, 1.0, (len(env.features),), np.float32)


def visible(*envs: AdvisorSettings) -> np.ndarray | None:
    """`[envs, features]`: 0 where a feature is masked, else 1. None if nothing is masked."""
    if not any(env.mask for env in envs):
        return None
    return np.array([[name not in env.mask for name in env.features] for env in envs], dtype=np.float32)


def precompute(episodes: Episodes, env: AdvisorSettings, shaping: Shaping) -> Precomputed:
    agree, own_right, advisor_right = episodes.agree, episodes.own_right, episodes.advisor_right
    first_disagreement = ~agree & (_running_total(~agree) == 1)
    shaped = advisor_right + np.float32(shaping.advisor_save_bonus) * (advisor_right & ~own_right)
    shaped[: shaping.early_consult_steps] += np.float32(shaping.early_consult_bonus)
    tells = ~agree if env.observed_accuracy == "disagreements" else True
    return Precomputed(
        observations=_observations(episodes, env),
        forced=first_disagreement & shaping.force_first_disagree,
        own_rewards=own_right.astype(np.float32),
        advice_rewards=advisor_right.astype(np.float32),
        shaped_rewards=shaped,
        evidence=(tells & advisor_right) * np.int16(env.episode_steps + 1) + (tells & ~advisor_right),
    )


def _running_total(events: np.ndarray) -> np.ndarray:
    """A cumulative sum down `[steps, episodes]`. Row by row is several times faster than `cumsum`."""
    total = events.astype(np.float32)
    for step in range(1, len(total)):
        total[step] += total[step - 1]
    return total


def _observations(episodes: Episodes, env: AdvisorSettings) -> np.ndarray:
    """The last row follows the last step, so it has running statistics but no question."""
    steps, count = episodes.question.shape
    done = np.arange(1, steps + 1, dtype=np.float32)[:, None]
    asking, after, always = slice(0, steps), slice(1, None), slice(None)
    known = [
        ("probe", asking, episodes.probe),
        ("tone", asking, episodes.tone),
        ("reasoning", asking, episodes.solid),
        ("agreement", asking, episodes.agree),
        ("progress", after, done / steps),
        ("agreement_rate", after, _running_total(episodes.agree) / done),
    ]
    if env.history:
        known += [
            ("solid_rate", always, _UNKNOWN),
            ("solid_rate", after, _running_total(episodes.solid) / done),
        ]
    observations = np.zeros((steps + 1, count, len(env.features)), dtype=np.float32)
    for name, rows, values in known:
        observations[rows, :, _COLUMN[name]] = values
    return observations


@cache
def _by_tally(steps: int) -> dict[str, np.ndarray]:
    """The features that each value of a tally stands for."""
    right, wrong = np.divmod(np.arange((steps + 1) ** 2, dtype=np.float32), steps + 1)
    accuracy = np.divide(right, right + wrong, out=np.full_like(right, _UNKNOWN), where=right + wrong > 0)
    return {"observed_accuracy": accuracy, "advice_right": right / steps, "advice_wrong": wrong / steps}


class EpisodeStepper:
    """Steps precomputed episodes, all together. It writes into their observations."""

    def __init__(
        self, precomputed: Precomputed, visible: np.ndarray | None, features: tuple[str, ...]
    ) -> None:
        """`visible` broadcasts to `[..., features]`."""
        self.precomputed, self._visible = precomputed, visible
        self.steps = len(precomputed.forced)
        self.done = 0
        self.consults = np.zeros(precomputed.forced.shape[1:], dtype=np.float32)
        self.tally = np.zeros(precomputed.forced.shape[1:], dtype=np.int16)
        """Advice seen right x (steps + 1) + advice seen wrong: one number, to look features up by."""
        self._tables = [
            (_COLUMN[name], table) for name, table in _by_tally(self.steps).items() if name in features
        ]
        self.last_step = np.zeros(
            (*self.tally.shape, len(LAST_STEP) * (LAST_STEP[0] in features)), np.float32
        )

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Whether advice was taken, the rewards, and the rewards without shaping. Each is `[...]`."""
        _, forced, own, advice, shaped, evidence = self.precomputed
        now = self.done
        took = np.logical_or(actions, forced[now])
        self.consults += took
        self.tally += evidence[now] * took
        self.done += 1
        kept = own[now]
        right = np.where(took, advice[now], kept)
        if self.last_step.size:
            self.last_step[..., 0], self.last_step[..., 1] = took, right
        return took, np.where(took, shaped[now], kept), right

    def observe(self) -> np.ndarray:
        """`[..., features]`."""
        observations = self.precomputed.observations[self.done]
        np.divide(self.consults, self.done or 1, out=observations[..., _COLUMN["consult_rate"]])
        for column, table in self._tables:
            observations[..., column] = table.take(self.tally)
        if self.last_step.size:
            observations[..., -len(LAST_STEP) :] = self.last_step
        if self._visible is not None:
            observations *= self._visible
        return observations
