"""The transitions that a pack's runs have seen, each run's latest so many."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trustlab.engine.experience import Transitions
from trustlab.errors import InputError
from trustlab.plugin import State, Step
from trustlab.streams import stream

FAN_OUT = 32
SMALLEST = 1e-6
"""Is added to every priority, so that no transition is out of reach."""

GOES_ON, TRUNCATED, TERMINATED = 0, 1, -1
JUDGED = 4
"""The numbers in a judged row: the reward to learn from, the two weights, and whether it was corrupted."""


class Priorities:
    """Proportional priorities (Schaul, Quan, Antonoglou and Silver, "Prioritized Experience Replay").

    Each run has a tree of sums over `size` places. A sum is always made anew from its terms.

    Args:
        exponents: `[runs]`: a place is drawn in proportion to its priority to this power.
    """

    def __init__(self, size: int, exponents: np.ndarray) -> None:
        self._exponents, self._runs = exponents[:, None], np.arange(len(exponents))[:, None]
        self.largest = np.ones((len(exponents), 1))
        """The greatest mass so far, which is what a new transition has."""
        self._levels: list[np.ndarray] = []
        while not self._levels or size > 1:
            size = -(-size // FAN_OUT)
            self._levels.append(np.zeros((len(exponents), size, FAN_OUT)))
        self.masses = self._levels[0].reshape(len(exponents), -1)

    def put(self, places: np.ndarray, masses: np.ndarray) -> None:
        """Both broadcast to `[runs, n]`."""
        self.masses[self._runs, places] = masses
        for below, above in zip(self._levels, self._levels[1:], strict=False):
            places = places // FAN_OUT
            above.reshape(len(above), -1)[self._runs, places] = below[self._runs, places].sum(-1)

    def restore(self, run: int, places: np.ndarray, masses: Any, largest: Any) -> None:
        self.masses[run, places], self.largest[run] = masses, largest
        for below, above in zip(self._levels, self._levels[1:], strict=False):
            above[run].reshape(-1)[: below.shape[1]] = below[run].sum(-1)

    def set(self, places: np.ndarray, priorities: np.ndarray) -> None:
        """Both are `[runs, n]`. A priority that isn't finite changes nothing."""
        masses = (np.abs(priorities) + SMALLEST) ** self._exponents
        masses = np.where(np.isfinite(priorities), masses, self.masses[self._runs, places])
        self.largest = np.maximum(self.largest, masses.max(1, keepdims=True))
        self.put(places, masses)

    def draw(self, uniform: np.ndarray) -> np.ndarray:
        """Places `[runs, n]`, one from each of `n` equal shares of the mass, for as many uniform numbers."""
        count = uniform.shape[1]
        shares, places = (np.arange(count) + uniform) / count, np.zeros(uniform.shape, np.int64)
        for level in reversed(self._levels):
            terms = level[self._runs, places]
            sums = terms.cumsum(-1)
            wanted = shares.clip(0, 1 - 1e-12) * sums[..., -1]
            chosen = self._runs, np.arange(count), (sums > wanted[..., None]).argmax(-1)
            shares, places = 1 - (sums[chosen] - wanted) / terms[chosen], places * FAN_OUT + chosen[2]
        return places

    def weights(self, places: np.ndarray, exponents: np.ndarray) -> np.ndarray:
        """Those of importance sampling, to the power of each run's exponent. A minibatch's largest is 1."""
        masses = self.masses[self._runs, places]
        return (masses.min(1, keepdims=True) / masses) ** exponents[:, None]


def bytes_a_transition(observation: int, action_size: int, memory_size: int) -> int:
    """From the bytes of an `observation`, and without the last observations of episodes."""
    return observation + 4 * (action_size + 2 * memory_size + 2)


class Replay:
    """Rings with a place for each step of a copy: its observation, and a row with its action, any memory
    before and after it, its reward and how it ended.

    A step's successor is the next step's observation, so each observation is held once. Only the last of an
    episode has no step, and goes to a ring of its own. All are written in order, so the system gives the
    rings memory as they fill.

    Args:
        seeds: Each run's, from which its samples are drawn.
        observations: Where the copies stand, `[runs, copies, width]`. Bytes are kept as bytes.
        action_size: The numbers in an action.
        steps: How many of each copy are kept.
        judged: Whether hooks may give rows other rewards and weights. The observed rewards stay.
        memory_size: That of the algorithm.
        exponents: Each run's, if replay is prioritised.
    """

    def __init__(
        self,
        seeds: Sequence[int],
        observations: np.ndarray,
        action_size: int,
        steps: int,
        judged: bool = False,
        memory_size: int = 0,
        exponents: np.ndarray | None = None,
    ) -> None:
        runs, self.copies, width = observations.shape
        self.streams = [stream(seed, "replay") for seed in seeds]
        self.steps = 0
        """Of each copy, so far."""
        self.kept, self._length = steps, steps + 1
        self._action, self._memory = action_size, memory_size
        self._in_bytes = observations.dtype == np.uint8
        dtype = np.uint8 if self._in_bytes else np.float32
        self._observations = np.zeros((self._length, runs, self.copies, width), dtype)
        self._rows = np.zeros(
            (self._length, runs, self.copies, action_size + 2 * memory_size + 2), np.float32
        )
        self._ends = self._rows.view(np.int32)[..., -1]
        """0, or one more than the place of the episode's last observation, with the sign of how it ended."""
        self._lasts = np.zeros((runs, steps * self.copies, width), dtype)
        self._episodes = [0] * runs
        self._judged = np.zeros((*self._rows.shape[:3], JUDGED * judged), np.float32)
        self._observations[0], self._first_lanes = observations, self.copies * np.arange(runs)[:, None]
        self.priorities = None if exponents is None else Priorities(steps * self.copies, exponents)

    @property
    def oldest(self) -> int:
        return max(0, self.steps - self.kept)

    def add(self, actions: np.ndarray, step: Step, memories: Sequence[np.ndarray] = ()) -> None:
        """`memories` are those before the step and after it."""
        at, self.steps = self.steps % self._length, self.steps + 1
        row = self._rows[at]
        row[..., : self._action] = actions.reshape(*row.shape[:2], -1)
        if memories:
            row[..., self._action : -2] = np.concatenate(memories, -1)
        if self.priorities:
            self.priorities.put(
                self._indices(self.steps - 1, np.arange(self.copies)), self.priorities.largest
            )
        row[..., -2], row[..., -1] = step.rewards, 0
        if self._judged.size:
            self._judged[at] = 1
            self._judged[at, ..., 0], self._judged[at, ..., 3] = step.rewards, step.corrupted
        self._observations[self.steps % self._length] = step.observations
        if self._in_bytes and (self._observations[self.steps % self._length] != step.observations).any():
            raise InputError(
                "the environment's observation_space says that it gives bytes, and it gives other numbers; "
                "give that space the dtype float32"
            )
        for run, copy in zip(*(step.terminated | step.truncated).nonzero(), strict=True):
            how = TERMINATED if step.terminated[run, copy] else TRUNCATED
            self._ends[at, run, copy] = how * self._keep_last(run, step.successors[run, copy])

    def _indices(self, steps: Any, copies: Any) -> np.ndarray:
        """A transition's number, which is below the size of the buffer, and is its own while it is kept."""
        return steps % self.kept * self.copies + copies

    def _keep_last(self, run: int, observation: np.ndarray) -> int:
        place = self._episodes[run] % self._lasts.shape[1]
        self._lasts[run, place] = observation
        self._episodes[run] += 1
        return place + 1

    def sample(self, size: int, gamma: np.ndarray, n_step: int = 1, indexed: bool = False) -> Transitions:
        """Draws with replacement. A transition spans `n_step` steps, or those its episode has."""
        draws = np.empty((len(self.streams), size))
        for rng, own in zip(self.streams, draws, strict=True):
            rng.random(out=own)
        count = (self.steps - self.oldest) * self.copies
        if self.priorities:
            drawn = (self.priorities.draw(draws) - self._indices(self.oldest, 0)) % count
        else:
            drawn = (draws * count).astype(np.int64)
        steps, copies = (drawn, 0) if self.copies == 1 else np.divmod(drawn, self.copies)
        steps += self.oldest
        more = {"indices": self._indices(steps, copies)} if indexed or self.priorities else {}
        lanes, stride, judged = copies + self._first_lanes, len(draws) * self.copies, self._judged.size > 0

        def places(steps: np.ndarray) -> np.ndarray:
            return (steps if self.steps < self._length else steps % self._length) * stride + lanes

        def taken(ring: np.ndarray, at: np.ndarray) -> np.ndarray:
            return ring.reshape(-1, ring.shape[-1]).take(at, 0)

        def judged_columns(rows: np.ndarray, at: np.ndarray) -> np.ndarray:
            """`[1 or 3, runs, n]`: the rewards of those rows, and any weights."""
            return np.moveaxis(taken(self._judged, at)[..., :3], -1, 0) if judged else rows[None, ..., -2]

        first = rows = taken(self._rows, at := places(steps))
        observations = taken(self._observations, at)
        (rewards, *weights), ends = judged_columns(first, at).copy(), first.view(np.int32)[..., -1]
        discounts = each = gamma.astype(np.float32)[:, None]
        for _ in range(n_step - 1):
            further = (ends == GOES_ON) & (steps + 1 < self.steps)
            steps += further
            rows = taken(self._rows, at := places(steps))
            paid, *later = judged_columns(rows, at)
            rewards = np.where(further, rewards + discounts * paid, rewards)
            weights = list(map(np.minimum, weights, later))
            discounts, ends = np.where(further, discounts * each, discounts), rows.view(np.int32)[..., -1]
        successors, ended = taken(self._observations, places(steps + 1)), np.nonzero(ends)
        successors[ended] = self._lasts[ended[0], abs(ends[ended]) - 1]
        if self._in_bytes:
            observations, successors = observations.astype(np.float32), successors.astype(np.float32)
        if self._memory:
            edge = self._action + self._memory
            more |= {"memories": first[..., self._action : edge], "successor_memories": rows[..., edge:-2]}
        actions = first[..., : self._action]
        return Transitions(
            observations, actions, rewards, successors, discounts * (ends >= 0), *weights, **more
        )

    def at(self, run: int, steps: np.ndarray) -> tuple[np.ndarray, ...]:
        """A run's observations, successors, actions, observed rewards, flags of corruption and memories."""
        places = steps % self._length
        rows = self._rows[places, run].reshape(-1, self._rows.shape[-1])
        ends, corrupted = self._ends[places, run].ravel(), self._judged[places, run, :, 3].ravel() > 0
        observations, successors = (
            self._observations[each % self._length, run].reshape(len(rows), -1).astype(np.float32)
            for each in (steps, steps + 1)
        )
        successors[ends != 0] = self._lasts[run, abs(ends[ends != 0]) - 1]
        actions, memories, _ = np.split(rows, [self._action, self._action + self._memory], 1)
        return observations, successors, actions, rows[:, -2], corrupted, memories

    def judge(self, run: int, steps: np.ndarray, *columns: np.ndarray) -> None:
        """Takes the rewards, the policy's weights and the values' weights for the samples of `at`."""
        self._judged[steps % self._length, run, :, :3] = np.stack(columns, -1).reshape(len(steps), -1, 3)

    def judgements(self, run: int) -> State:
        """The run's judged rows, where they differ from what was observed."""
        held, plain = self._judged[self._held(), run], self._unjudged(run)
        differ = (held != plain).any(-1)
        return {"where": np.packbits(differ), "rows": held[differ]}

    def restore_judgements(self, run: int, state: State | None) -> None:
        """After `restore`. A run that has no hook has no `state`."""
        if self._judged.size:
            rows = self._unjudged(run)
            if state:
                differ = np.unpackbits(state["where"], count=rows[..., 0].size).reshape(rows.shape[:2])
                rows[differ > 0] = state["rows"]
            self._judged[self._held(), run] = rows

    def prioritize(self, indices: np.ndarray, priorities: np.ndarray) -> None:
        """Both are `[runs, n]`."""
        assert self.priorities
        if indices.min() < 0 or indices.max() >= (self.steps - self.oldest) * self.copies:
            raise InputError(
                "set_priorities was given an index that no transition has; give it batch.indices"
            )
        self.priorities.set(indices, priorities)

    def get_priorities(self, run: int) -> State | None:
        """From the oldest transition on."""
        if not self.priorities:
            return None
        held = self.priorities.masses[run, : (self.steps - self.oldest) * self.copies]
        return {
            "masses": np.roll(held, -self._indices(self.oldest, 0)),
            "largest": self.priorities.largest[run].copy(),
        }

    def set_priorities(self, run: int, state: State | None) -> None:
        """After `restore`. Without a `state`, all are equal."""
        if self.priorities:
            held = self._held_indices()
            masses = state["masses"][len(state["masses"]) - len(held) :] if state else 1
            self.priorities.restore(run, held, masses, state["largest"] if state else 1)

    def _held_indices(self) -> np.ndarray:
        return self._indices(np.arange(self.oldest, self.steps)[:, None], np.arange(self.copies)).ravel()

    def _held(self) -> np.ndarray:
        return np.arange(self.oldest, self.steps) % self._length

    def _unjudged(self, run: int) -> np.ndarray:
        rows = np.tile(np.array([0, 1, 1, 0], np.float32), (self.steps - self.oldest, self.copies, 1))
        rows[..., 0] = self._rows[self._held(), run, :, -2]
        return rows

    def piece(self, run: int, start: int, stop: int) -> State:
        """A copy of a run's steps from `start` to `stop`, which must still be held."""
        places = np.arange(start, stop) % self._length
        ends = self._ends[places, run]
        return {
            "observations": self._observations[places, run],
            "rows": self._rows[places, run, :, :-1],
            "ends": np.sign(ends).astype(np.int8),
            "lasts": self._lasts[run, abs(ends[ends != 0]) - 1],
            "next": self._observations[stop % self._length, run].copy(),
        }

    def restore(self, run: int, steps: int, pieces: Sequence[State], observations: np.ndarray) -> None:
        """Takes back consecutive `pieces` that end at `steps`. The run's copies now stand at `observations`.

        Where a copy is not where a piece left it, its episode was restarted, which counts as a time limit.
        """
        self.steps, stop = steps, steps - sum(len(piece["rows"]) for piece in pieces)
        following = [piece["observations"][0] for piece in pieces[1:]] + [observations]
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
            self._observations[places, run] = piece["observations"][gone:]
        self._observations[steps % self._length, run] = observations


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
