"""The transitions that a pack's runs have seen, each run's latest so many."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trustlab.plugin import State, Step
from trustlab.streams import stream

GOES_ON, TRUNCATED, TERMINATED = 0, 1, -1


class Transitions(NamedTuple):
    """Float32 arrays `[runs, n, ...]`."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    """The discounted sum over the steps that a transition spans."""
    successors: np.ndarray
    discounts: np.ndarray
    """What the successor's value counts for: gamma to the power of those steps, or 0 after a true end."""


def bytes_a_transition(width: int, action_size: int) -> int:
    """Without the last observations of episodes."""
    return 4 * (width + action_size + 2)


class Replay:
    """A ring with a row for each step of a copy: its observation, action, reward and how it ended.

    A step's successor is the next row's observation, so each observation is held once. Only the last of an
    episode has no row, and goes to a second ring. Rows are written in order, so the system gives the rings
    memory as they fill.

    Args:
        seeds: Each run's, from which its samples are drawn.
        observations: Where the copies stand, `[runs, copies, width]`.
        action_size: The numbers in an action.
        steps: How many of each copy are kept.
    """

    def __init__(self, seeds: Sequence[int], observations: np.ndarray, action_size: int, steps: int) -> None:
        runs, self._copies, self._width = observations.shape
        self.streams = [stream(seed, "replay") for seed in seeds]
        self.steps = 0
        """Of each copy, so far."""
        self.kept, self._length = steps, steps + 1
        self._rows = np.zeros((self._length, runs, self._copies, self._width + action_size + 2), np.float32)
        self._ends = self._rows.view(np.int32)[..., -1]
        """0, or one more than the place of the episode's last observation, with the sign of how it ended."""
        self._lasts = np.zeros((runs, steps * self._copies, self._width), np.float32)
        self._episodes = [0] * runs
        self._rows[0, ..., : self._width] = observations

    @property
    def oldest(self) -> int:
        return max(0, self.steps - self.kept)

    def add(self, actions: np.ndarray, step: Step) -> None:
        at, self.steps = self.steps % self._length, self.steps + 1
        row = self._rows[at]
        row[..., self._width : -2] = actions.reshape(*row.shape[:2], -1)
        row[..., -2], row[..., -1] = step.rewards, 0
        self._rows[self.steps % self._length, ..., : self._width] = step.observations
        for run, copy in zip(*(step.terminated | step.truncated).nonzero(), strict=True):
            how = TERMINATED if step.terminated[run, copy] else TRUNCATED
            self._ends[at, run, copy] = how * self._keep_last(run, step.successors[run, copy])

    def _keep_last(self, run: int, observation: np.ndarray) -> int:
        place = self._episodes[run] % self._lasts.shape[1]
        self._lasts[run, place] = observation
        self._episodes[run] += 1
        return place + 1

    def sample(self, size: int, gamma: np.ndarray, n_step: int = 1) -> Transitions:
        """Draws evenly, with replacement. A transition spans `n_step` steps, or those its episode has."""
        draws = np.empty((len(self.streams), size))
        for rng, own in zip(self.streams, draws, strict=True):
            rng.random(out=own)
        drawn = (draws * ((self.steps - self.oldest) * self._copies)).astype(np.int64)
        steps, lanes = (drawn, 0) if self._copies == 1 else np.divmod(drawn, self._copies)
        steps += self.oldest
        lanes = lanes + self._copies * np.arange(len(draws))[:, None]
        table, stride = self._rows.reshape(-1, self._rows.shape[-1]), len(draws) * self._copies

        def rows_at(steps: np.ndarray) -> np.ndarray:
            return table.take(
                (steps if self.steps < self._length else steps % self._length) * stride + lanes, 0
            )

        first = rows_at(steps)
        rewards, ends = first[..., -2].copy(), first.view(np.int32)[..., -1]
        discounts = each = gamma.astype(np.float32)[:, None]
        for _ in range(n_step - 1):
            further = (ends == GOES_ON) & (steps + 1 < self.steps)
            steps += further
            rows = rows_at(steps)
            rewards = np.where(further, rewards + discounts * rows[..., -2], rewards)
            discounts, ends = np.where(further, discounts * each, discounts), rows.view(np.int32)[..., -1]
        successors = rows_at(steps + 1)[..., : self._width].copy()
        ended = np.nonzero(ends)
        successors[ended] = self._lasts[ended[0], abs(ends[ended]) - 1]
        observations, actions = first[..., : self._width].copy(), first[..., self._width : -2].copy()
        return Transitions(observations, actions, rewards, successors, discounts * (ends >= 0))

    def piece(self, run: int, start: int) -> State:
        """A copy of a run's steps from `start` on, which must still be held."""
        places = np.arange(start, self.steps) % self._length
        ends = self._ends[places, run]
        return {
            "rows": self._rows[places, run, :, :-1],
            "ends": np.sign(ends).astype(np.int8),
            "lasts": self._lasts[run, abs(ends[ends != 0]) - 1],
            "next": self._rows[self.steps % self._length, run, :, : self._width].copy(),
        }

    def restore(self, run: int, steps: int, pieces: Sequence[State], observations: np.ndarray) -> None:
        """Takes back consecutive `pieces` that end at `steps`. The run's copies now stand at `observations`.

        Where a copy is not where a piece left it, its episode was restarted, which counts as a time limit.
        """
        self.steps, stop = steps, steps - sum(len(piece["rows"]) for piece in pieces)
        following = [piece["rows"][0, :, : self._width] for piece in pieces[1:]] + [observations]
        for piece, after in zip(pieces, following, strict=False):
            start, stop = stop, stop + len(piece["rows"])
            ends, lasts = _cut_where_moved(piece, np.asarray(after, np.float32))
            gone = max(0, self.oldest - start)
            lasts, ends = lasts[np.count_nonzero(ends[:gone]) :], ends[gone:].astype(np.int32)
            own = self._episodes[run] + np.arange(len(lasts))
            self._lasts[run, own], self._episodes[run] = lasts, self._episodes[run] + len(lasts)
            ends[ends != 0] *= (own + 1).astype(np.int32)
            places = np.arange(start + gone, stop) % self._length
            self._rows[places, run, :, :-1], self._ends[places, run] = piece["rows"][gone:], ends
        self._rows[steps % self._length, run, :, : self._width] = observations


def _cut_where_moved(piece: State, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The piece's ends and last observations, with a time limit where a copy goes on from elsewhere."""
    ends, lasts = piece["ends"].copy(), piece["lasts"]
    moved = (ends[-1] == GOES_ON) & (piece["next"] != after).any(-1)
    if moved.any():
        final, earlier = piece["next"].copy(), np.count_nonzero(ends[:-1])
        final[ends[-1] != GOES_ON] = lasts[earlier:]
        ends[-1, moved] = TRUNCATED
        lasts = np.concatenate([lasts[:earlier], final[ends[-1] != GOES_ON]])
    return ends, lasts
