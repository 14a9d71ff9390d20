"""Trains the runs of a pack in step with one another, and keeps each one's failure from the others."""

import copy
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch

from trustlab.algorithms.hooks import HookResult
from trustlab.engine import format_1, replay_files
from trustlab.engine.curves import CurveRecorder, finished_episodes
from trustlab.engine.experience import by_run, samples
from trustlab.engine.resolve import keeps_buffer
from trustlab.errors import InputError
from trustlab.plugin import Evaluator, Snapshot, State, evaluation_due, task_of
from trustlab.rllib.config import PackConfig
from trustlab.rllib.learner import PackLearner
from trustlab.rllib.runner import PackEnvRunner

Greedy = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From raw observations `[runs, n, features]` to finite actions, and to which runs' outputs were not."""

SECONDS_AN_ADVANCE = 1.0
STEPS_A_PAUSE = 128
_ROUNDS_A_CHECK = 256
"""How often an algorithm with replay has its weights looked at. Losses and actions are, every time."""


class Evaluations:
    """The clean, deterministic evaluations that runs get during training."""

    def __init__(self, config: PackConfig, greedy: Greedy, reset_memory: Callable[[], None]) -> None:
        self._every, self._batch, self._greedy = config.shared.eval_every, config.batch, greedy
        self._end, self._reset_memory = config.updates * config.batch, reset_memory
        task = task_of(config.runs[0].settings)
        self._evaluator = (
            task.evaluator(config.runs, config.shared.eval_episodes) if task.evaluated_in_training else None
        )

    def due(self, steps: int) -> bool:
        """Whether the update that ends at `steps` is followed by one."""
        before = steps - self._batch
        return self._evaluator is not None and evaluation_due(before, steps, self._every, self._end)

    def returns(self, steps: int) -> np.ndarray:
        """Each run's mean return, or NaN if its actions or its simulation were not finite."""
        assert self._evaluator is not None
        return evaluation_returns(
            self._evaluator, self._greedy, self._reset_memory, steps // self._batch
        ).mean(1)

    def info(self) -> dict[str, np.ndarray]:
        """What else the last evaluation measured, each `[runs]`."""
        return getattr(self._evaluator, "info", {})

    def close(self) -> None:
        if self._evaluator:
            self._evaluator.close()


def evaluation_returns(
    evaluator: Evaluator, greedy: Greedy, reset_memory: Callable[[], None], index: int
) -> np.ndarray:
    """The returns `[runs, episodes]` of evaluation number `index`, NaN for a run that broke."""
    broken: np.ndarray | bool = False

    def policy(observations: np.ndarray) -> np.ndarray:
        nonlocal broken
        actions, now = greedy(observations)
        broken = broken | now
        return actions

    vars(policy)["reset"] = reset_memory
    returns = evaluator.returns(policy, index=index)
    return np.where(np.reshape(broken, (-1, 1)), np.nan, returns)


class TrainingLoop:
    """The loop of every algorithm: step, learn, evaluate.

    An update is a generator that pauses often, so that a slow one can be left half done. Meanwhile the
    snapshots taken before it stand for the pack.
    """

    pack: PackConfig
    """The configuration, with its runs."""
    _keeps_replay = True

    def begin(self, pack: PackConfig) -> None:
        """Sets the runs of `pack` at their first step."""
        if pack.device == "cuda" and not torch.cuda.is_available():
            raise InputError("device is cuda, but torch sees no GPU on this machine; use device: cpu")
        torch.set_num_threads(1)  # With more, torch's sums would depend on the machine's cores.
        self.pack, self.steps, self._end = pack, 0, pack.updates * pack.batch
        self._batch = pack.batch
        self._span = -(-pack.runs[0].settings.train.span // pack.batch) * pack.batch
        """The steps that schedules and curves are spread over."""
        self._curves = CurveRecorder(len(pack.runs), self._span // pack.batch)
        self._notes: list[list[str]] = [[] for _ in pack.runs]
        self._diverged: dict[int, Snapshot] = {}
        self._under_way: Iterator[None] | None = None
        self._before: list[Snapshot] | None = None
        self._last_seconds = np.inf
        self.runner = PackEnvRunner(config=pack)
        self.learner: PackLearner = cast(Any, pack.learner_class)(config=pack, runner=self.runner)
        self.agents = self.learner.agents
        self._episode_returns = np.zeros((len(pack.runs), pack.shared.num_envs))
        replay = self.runner.replay
        self._files = [
            replay_files.ReplayFiles(replay, at, run.folder) for at, run in enumerate(pack.runs) if replay
        ]
        self._evaluations = Evaluations(pack, self._greedy, self.agents.reset_memory)

    def advance(self, until: int, pause: bool = True) -> None:
        """Makes updates until that many steps are reached or, if it may `pause`, its second is over."""
        deadline = time.monotonic() + SECONDS_AN_ADVANCE if pause else np.inf
        with np.errstate(all="ignore"):  # A run that overflows is marked diverged.
            while self.steps < min(until, self._end):
                if self._under_way is None:
                    self._began = time.monotonic()
                    # A snapshot writes replay, so then only the sweep may take one: there is no pause.
                    if pause and self._last_seconds > SECONDS_AN_ADVANCE / 2 and not self._files:
                        self._before = [self.snapshot(run) for run in range(len(self.pack.runs))]
                    self._under_way = self._update_and_evaluate()
                for _ in self._under_way:
                    if self._before and time.monotonic() > deadline:
                        return
                self._under_way = self._before = None
                self._last_seconds = time.monotonic() - self._began
                if time.monotonic() > deadline:
                    return

    def _update(self) -> Iterator[None]:
        runner, agents, curves, batch = self.runner, self.agents, self._curves, self._batch
        if not runner.replay:
            agents.keep_weights()
            self._normalizer_before = copy.copy(runner.normalizer)
        while (seen := runner.sample(num_timesteps=STEPS_A_PAUSE)) is None:
            yield
        self._mark_diverged(runner.broken, "its actions or its simulation")
        yield from self.learner.update(seen, min(self.steps / self._span, 1), self._log_hook_result)

        names, logged = agents.logged()
        if not math.isfinite(np.vdot(logged, logged)):
            losses = [name.endswith("loss") for name in names]
            self._mark_diverged(~np.isfinite(logged[0, losses]).all(0), "its loss")
        if not runner.replay or runner.steps // batch % _ROUNDS_A_CHECK == 0 or runner.steps >= self._end:
            self._mark_diverged(~agents.finite(), "its parameters")
        self._mark_diverged(agents.idle, "its parameters")
        for watch in () if runner.replay else self.learner.hooks.watchers(minibatches=False).values():
            watch()
        sums = np.empty((2, 2, len(agents.idle)))
        sums[0, 0], sums[1, 0], self._episode_returns = finished_episodes(
            by_run(seen.true_rewards), by_run(seen.terminated | seen.truncated), self._episode_returns
        )
        sums[0, 1], sums[1, 1] = samples(by_run(seen.rewards)).sum(1), batch
        curves.add(("train_return", "train_reward"), sums)
        curves.add(names, logged)

    def _greedy(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See `Greedy`."""
        actions = self.agents.greedy(self.runner.inputs(observations))
        if actions.dtype.kind != "f":
            return actions, self.agents.idle
        broken = ~np.isfinite(actions).all((1, 2))
        actions = np.nan_to_num(actions, posinf=0, neginf=0) if np.count_nonzero(broken) else actions
        return self.runner.to_environment(actions), broken | self.agents.idle

    def _update_and_evaluate(self) -> Iterator[None]:
        after = self.steps + self._batch
        if len(self._diverged) < len(self.pack.runs):
            yield from self._update()
            if self._evaluations.due(after):
                returns = self._evaluations.returns(after)
                self._mark_diverged(~np.isfinite(returns), "its evaluation")
                for run, value in enumerate(returns):
                    self._curves.mark(run, "return", after, value)
                    for name, values in self._evaluations.info().items():
                        self._curves.mark(run, name, after, values[run])
            self._curves.close_update(after // self._batch, after)
        self.steps = after

    def note(self, text: str) -> None:
        """Tells the readers of every run's results, once."""
        for notes in self._notes:
            notes += [] if text in notes else [text]

    def _log_hook_result(self, run: int, result: HookResult) -> None:
        """Keeps what a run's hook logs and notes."""
        for name, value in result.logged.items():
            self._curves.add_to_run(run, name, value)
        if result.note and result.note not in self._notes[run]:
            self._notes[run].append(result.note)

    def _mark_diverged(self, broken: np.ndarray, what: str) -> None:
        """Freezes the runs that are `broken`, `[runs]`, because of `what`."""
        for run in broken.nonzero()[0].tolist():
            if run not in self._diverged:
                note = f"Diverged in the update after step {self.steps}: {what} stopped being finite."
                state = self._policy(run, before_update=True) | {"replay": None}
                notes = [*self._all_notes(run), note]
                self._diverged[run] = Snapshot(self.steps, state, self._curves.curves(run), True, notes)
                self._freeze(run)

    def snapshot(self, run: int) -> Snapshot:
        """One run as it was after the last whole update."""
        if self._under_way and self._before:
            return copy.deepcopy(self._before[run])
        if run in self._diverged:
            return replace(copy.deepcopy(self._diverged[run]), steps=self.steps)
        state = self._policy(run) | {
            "learner": self.agents.get_state(run),
            "runner": self.runner.get_run_state(run),
            "rewards": self.learner.scaler and self.learner.scaler.get_state(run),
            "episode_returns": self._episode_returns[run].copy(),
            "averages": self._curves.get_state(run),
        }
        if replay := self.runner.replay:
            kept = self.steps < self._end or self._keeps_replay or keeps_buffer(self.pack.runs[0].settings)
            state["replay"] = self._files[run].save() if kept else None
            state["judged"] = replay.judgements(run) if kept and state["trust"] else None
            state["priorities"] = replay.get_priorities(run) if kept else None
        return Snapshot(self.steps, state, self._curves.curves(run), notes=self._all_notes(run))

    def _policy(self, run: int, before_update: bool = False) -> State:
        """All that is kept of a run whether or not it can train on.

        With `before_update`, a run that learns from rollouts is as it was before the latest.
        """
        earlier = before_update and not self.runner.replay
        normalizer = self._normalizer_before if earlier else self.runner.normalizer
        policy = self.agents.get_policy(run, earlier)
        policy["observations"] = normalizer and normalizer.get_state(run)
        state = {"spaces": copy.deepcopy(self.runner.spaces.get_state()), "update": self.pack.update_path}
        return state | {"policy": policy} | self.learner.hooks.get_state(run)

    def _all_notes(self, run: int) -> list[str]:
        return list(dict.fromkeys(self.agents.notes(run) + self._notes[run]))

    def _freeze(self, run: int) -> None:
        """From now on nothing reads this run's place in the pack."""
        self.agents.idle[run] = True
        self.learner.hooks.runs.pop(run, None)
        if self._files:
            replay_files.drop(self.pack.runs[run].folder)

    def resume(self, snapshots: Sequence[Snapshot]) -> bool:
        """For a pack that has only begun. Says whether all episodes go on exactly."""
        if len(snapshots) != len(self.pack.runs) or len({each.steps for each in snapshots}) != 1:
            raise ValueError("a pack resumes from one snapshot for each run, all at the same step")
        self.steps = self.runner.steps = snapshots[0].steps
        exact = True
        for run, snapshot in enumerate(snapshots):
            if snapshot.diverged:
                self._diverged[run] = snapshot
                self._freeze(run)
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
        self.agents.set_steps(self.steps)
        # Replay comes once every run's copies stand where they go on from.
        for run, snapshot in enumerate(snapshots):
            if (replay := self.runner.replay) and not snapshot.diverged:
                state, steps = snapshot.state, self.steps // self.pack.shared.num_envs
                self._files[run].load(state["replay"], steps, self.runner.env.observe()[run])
                replay.set_priorities(run, state.get("priorities"))
                replay.restore_judgements(
                    run, state.get("judged") if run in self.learner.hooks.runs else None
                )
        return exact

    def _set_run(self, run: int, state: State) -> bool:
        """Says whether the run's episodes go on exactly."""
        policy = format_1.policy_of(state)
        self.agents.set_state(run, policy, state["runner"] | state["learner"])
        for part, stored in (
            (self.runner.normalizer, policy["observations"]),
            (self.learner.scaler, state.get("rewards", {})),
        ):
            if part:
                part.set_state(run, stored)
        self.learner.hooks.set_state(run, state)
        if exact := self.runner.set_run_state(run, state["runner"]):
            self._episode_returns[run] = state["episode_returns"]
        return exact

    def close(self) -> None:
        self.runner.stop()
        self._evaluations.close()
