"""Trains the runs of a pack in step with one another, and keeps each one's failure from the others."""

import copy
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from trustlab.errors import InputError
from trustlab.packed.config import PackConfig
from trustlab.packed.curves import CurveRecorder
from trustlab.packed.evaluations import Evaluations
from trustlab.packed.review import Verdict
from trustlab.packed.runner import PackEnvRunner
from trustlab.plugin import Snapshot, State

SECONDS_AN_ADVANCE = 1.0


class Lockstep(ABC):
    """What every packed algorithm does. A subclass gives the abstract methods.

    An update is a generator that pauses often, so that a slow one can be left half done. Meanwhile the
    snapshots taken before it stand for the pack.
    """

    pack: PackConfig
    """The configuration, with its runs."""
    runner: PackEnvRunner

    @abstractmethod
    def _build(self) -> None:
        """Makes `runner`, and all else that the runs of `pack` start with."""

    @abstractmethod
    def _update(self) -> Iterator[None]:
        """Takes `pack.batch` steps and learns. It adds to `_curves`, and calls `_retire`."""

    @abstractmethod
    def _greedy(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See `evaluations.Greedy`."""

    @abstractmethod
    def _get_run(self, run: int) -> State:
        """A copy of all that a run needs to go on, but for its curves."""

    @abstractmethod
    def _set_run(self, run: int, state: State) -> bool:
        """Takes that back, and says whether the run's episodes go on exactly."""

    @abstractmethod
    def _freeze(self, run: int) -> State:
        """What is kept of a run that has just diverged: its policy from before, at least."""

    def _idle(self, run: int) -> None:  # noqa: B027
        """From now on nothing reads this run's place in the pack."""

    def begin(self, pack: PackConfig) -> None:
        """Sets the runs of `pack` at their first step."""
        if pack.device == "cuda" and not torch.cuda.is_available():
            raise InputError("device is cuda, but torch sees no GPU on this machine; use device: cpu")
        torch.set_num_threads(1)  # Threads would divide a sum at places that depend on the pack.
        self.pack, self.steps, self._end = pack, 0, pack.updates * pack.batch
        self._span = -(-pack.runs[0].settings.train.span // pack.batch) * pack.batch
        """The steps that schedules and curves are spread over."""
        self._curves = CurveRecorder(len(pack.runs), self._span // pack.batch)
        self._notes: list[list[str]] = [[] for _ in pack.runs]
        self._diverged: dict[int, Snapshot] = {}
        self._under_way: Iterator[None] | None = None
        self._before: list[Snapshot] | None = None
        self._last_seconds = np.inf
        self._build()
        self._evaluations = Evaluations(pack, self._greedy)

    def advance(self, until: int, pause: bool = True) -> None:
        """Makes updates until that many steps are reached or, if it may `pause`, its second is over."""
        deadline = time.monotonic() + SECONDS_AN_ADVANCE if pause else np.inf
        with np.errstate(all="ignore"):  # A run that overflows is marked diverged.
            while self.steps < min(until, self._end):
                if self._under_way is None:
                    self._began = time.monotonic()
                    if pause and self._last_seconds > SECONDS_AN_ADVANCE / 2:
                        self._before = self._stand_ins()
                    self._under_way = self._update_and_evaluate()
                for _ in self._under_way:
                    if self._before and time.monotonic() > deadline:
                        return
                self._under_way = self._before = None
                self._last_seconds = time.monotonic() - self._began
                if time.monotonic() > deadline:
                    return

    def _stand_ins(self) -> list[Snapshot] | None:
        """The snapshots that stand for the pack during a slow update. Without them it is not paused."""
        return [self.snapshot(run) for run in range(len(self.pack.runs))]

    def _update_and_evaluate(self) -> Iterator[None]:
        after = self.steps + self.pack.batch
        if len(self._diverged) < len(self.pack.runs):
            yield from self._update()
            if self._evaluations.due(after):
                returns = self._evaluations.returns(after)
                self._retire(~np.isfinite(returns), "its evaluation")
                for run, value in enumerate(returns):
                    self._curves.mark(run, "return", after, value)
                    for name, values in self._evaluations.info().items():
                        self._curves.mark(run, name, after, values[run])
            self._curves.close_update(after // self.pack.batch, after)
        self.steps = after

    def note(self, text: str) -> None:
        """Tells the readers of every run's results, once."""
        for notes in self._notes:
            notes += [] if text in notes else [text]

    def _hear(self, run: int, verdict: Verdict) -> None:
        """Keeps what a run's reviewer logs and notes."""
        for name, value in verdict.logged.items():
            self._curves.add_to_run(run, name, value)
        if verdict.note and verdict.note not in self._notes[run]:
            self._notes[run].append(verdict.note)

    def _retire(self, broken: np.ndarray, what: str) -> None:
        """Freezes the runs that are `broken`, `[runs]`, because of `what`."""
        for run in np.flatnonzero(broken).tolist():
            if run not in self._diverged:
                note = f"Diverged in the update after step {self.steps}: {what} stopped being finite."
                notes = [*self._notes[run], note]
                self._diverged[run] = Snapshot(
                    self.steps, self._freeze(run), self._curves.curves(run), True, notes
                )
                self._idle(run)

    def snapshot(self, run: int) -> Snapshot:
        """One run as it was after the last whole update."""
        if self._under_way and self._before:
            return copy.deepcopy(self._before[run])
        if run in self._diverged:
            return replace(copy.deepcopy(self._diverged[run]), steps=self.steps)
        state = self._get_run(run) | {"averages": self._curves.get_state(run)}
        return Snapshot(self.steps, state, self._curves.curves(run), notes=list(self._notes[run]))

    def resume(self, snapshots: Sequence[Snapshot]) -> bool:
        """For a pack that has only begun. Says whether all episodes go on exactly."""
        if len(snapshots) != len(self.pack.runs) or len({each.steps for each in snapshots}) != 1:
            raise ValueError("a pack resumes from one snapshot for each run, all at the same step")
        self.steps, exact = snapshots[0].steps, True
        for run, snapshot in enumerate(snapshots):
            if snapshot.diverged:
                self._diverged[run] = snapshot
                self._idle(run)
                continue
            curves = dict(snapshot.curves)
            if "return" in curves and not self._evaluations.due(self.steps):  # It ended a shorter run.
                curves["return"] = [point for point in curves["return"] if point[0] != self.steps]
            self._curves.set_state(run, snapshot.state["averages"], {n: c for n, c in curves.items() if c})
            self._notes[run] = list(snapshot.notes)
            if not self._set_run(run, snapshot.state):
                exact = False
                self._notes[run].append(
                    f"Episodes restarted on resuming at step {self.steps}: the environment can't be restored."
                )
        return exact

    def close(self) -> None:
        self.runner.stop()
        self._evaluations.close()
