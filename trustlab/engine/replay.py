"""The transitions that a pack's runs have seen, each run's latest so many."""

from collections.abc import Sequence

import numpy as np

from trustlab.engine.experience import Transitions
from trustlab.plugin import State, Step
from trustlab.streams import stream

GOES_ON, TRUNCATED, TERMINATED = 0, 1, -1
JUDGED = 4
"""The numbers in a judged row: the reward to learn from, the two weights, and whether it was corrupted."""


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
        judged: Whether reviewers may give rows other rewards and weights. The observed rewards stay.
    """

    def __init__(
        self,
        seeds: Sequence[int],
        observations: np.ndarray,
        action_size: int,
        steps: int,
        judged: bool = False,
    ) -> None:
        runs, self.copies, self._width = observations.shape
        self.streams = [stream(seed, "replay") for seed in seeds]
        self.steps = 0
        """Of each copy, so far."""
        self.kept, self._length = steps, steps + 1
        self._rows = np.zeros((self._length, runs, self.copies, self._width + action_size + 2), np.float32)
        self._ends = self._rows.view(np.int32)[..., -1]
        """0, or one more than the place of the episode's last observation, with the sign of how it ended."""
        self._lasts = np.zeros((runs, steps * self.copies, self._width), np.float32)
        self._episodes = [0] * runs
        self._judged = np.zeros((*self._rows.shape[:3], JUDGED * judged), np.float32)
        self._rows[0, ..., : self._width] = observations

    @property
    def oldest(self) -> int:
        return max(0, self.steps - self.kept)

    def add(self, actions: np.ndarray, step: Step) -> None:
        at, self.steps = self.steps % self._length, self.steps + 1
        row = self._rows[at]
        row[..., self._width : -2] = actions.reshape(*row.shape[:2], -1)
        row[..., -2], row[..., -1] = step.rewards, 0
        if self._judged.size:
            self._judged[at] = 1
            self._judged[at, ..., 0], self._judged[at, ..., 3] = step.rewards, step.corrupted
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
        drawn = (draws * ((self.steps - self.oldest) * self.copies)).astype(np.int64)
        steps, lanes = (drawn, 0) if self.copies == 1 else np.divmod(drawn, self.copies)
        steps += self.oldest
        lanes = lanes + self.copies * np.arange(len(draws))[:, None]
        stride, judged = len(draws) * self.copies, self._judged.size > 0

        def rows_at(steps: np.ndarray, ring: np.ndarray = self._rows) -> np.ndarray:
            places = steps if self.steps < self._length else steps % self._length
            return ring.reshape(-1, ring.shape[-1]).take(places * stride + lanes, 0)

        def verdicts(rows: np.ndarray) -> np.ndarray:
            """`[1 or 3, runs, n]`: the rewards of those rows, which are at `steps`, and any weights."""
            return (
                np.moveaxis(rows_at(steps, self._judged)[..., :3], -1, 0) if judged else rows[None, ..., -2]
            )

        first = rows_at(steps)
        (rewards, *weights), ends = verdicts(first).copy(), first.view(np.int32)[..., -1]
        discounts = each = gamma.astype(np.float32)[:, None]
        for _ in range(n_step - 1):
            further = (ends == GOES_ON) & (steps + 1 < self.steps)
            steps += further
            rows = rows_at(steps)
            paid, *later = verdicts(rows)
            rewards = np.where(further, rewards + discounts * paid, rewards)
            weights = list(map(np.minimum, weights, later))
            discounts, ends = np.where(further, discounts * each, discounts), rows.view(np.int32)[..., -1]
        successors = rows_at(steps + 1)[..., : self._width].copy()
        ended = np.nonzero(ends)
        successors[ended] = self._lasts[ended[0], abs(ends[ended]) - 1]
        observations, actions = first[..., : self._width].copy(), first[..., self._width : -2].copy()
        return Transitions(observations, actions, rewards, successors, discounts * (ends >= 0), *weights)

    def at(self, run: int, steps: np.ndarray) -> tuple[np.ndarray, ...]:
        """A run's observations, successors, actions, observed rewards and flags of corruption, `[n, ...]`."""
        places, width = steps % self._length, self._width
        rows, ends = (
            self._rows[places, run].reshape(-1, self._rows.shape[-1]),
            self._ends[places, run].ravel(),
        )
        successors = self._rows[(steps + 1) % self._length, run, :, :width].reshape(-1, width)
        successors[ends != 0] = self._lasts[run, abs(ends[ends != 0]) - 1]
        corrupted = self._judged[places, run, :, 3].ravel() > 0
        return rows[:, :width], successors, rows[:, width:-2], rows[:, -2], corrupted

    def judge(self, run: int, steps: np.ndarray, *verdict: np.ndarray) -> None:
        """Takes the rewards, the policy's weights and the values' weights for the samples of `at`."""
        self._judged[steps % self._length, run, :, :3] = np.stack(verdict, -1).reshape(len(steps), -1, 3)

    def judgements(self, run: int) -> State:
        """The run's judged rows, where they differ from what was observed."""
        held, plain = self._judged[self._held(), run], self._unjudged(run)
        differ = (held != plain).any(-1)
        return {"where": np.packbits(differ), "rows": held[differ]}

    def restore_judgements(self, run: int, state: State | None) -> None:
        """After `restore`. A run that has no reviewer has no `state`."""
        if self._judged.size:
            rows = self._unjudged(run)
            if state:
                differ = np.unpackbits(state["where"], count=rows[..., 0].size).reshape(rows.shape[:2])
                rows[differ > 0] = state["rows"]
            self._judged[self._held(), run] = rows

    def _held(self) -> np.ndarray:
        return np.arange(self.oldest, self.steps) % self._length

    def _unjudged(self, run: int) -> np.ndarray:
        rows = np.tile(np.array([0, 1, 1, 0], np.float32), (self.steps - self.oldest, self.copies, 1))
        rows[..., 0] = self._rows[self._held(), run, :, -2]
        return rows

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
