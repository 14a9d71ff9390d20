"""Joins each run's experience hook, such as a trust loop, to its rollouts or its replay."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

import numpy as np

from trustlab.algorithms.hooks import Experience, ExperienceHook, HookRequirements, HookResult, ReplayPosition
from trustlab.engine.experience import Experiences
from trustlab.engine.replay import Replay
from trustlab.engine.resolve import hook_settings
from trustlab.plugin import Run, State


@dataclass
class _RunHook:
    hook: ExperienceHook
    needs: HookRequirements
    progress: dict[str, int] = field(default_factory=lambda: {"new": 0, "turn": 0, "samples": 0})
    """In replay: a copy's first unjudged step, the next whose turn it is, and all samples reviewed."""


class ExperienceHooks:
    """Of the `runner`, it uses the spaces, `inputs` and `to_environment`."""

    def __init__(self, runs: Sequence[Run], agents: Any, runner: Any) -> None:
        self._agents, self._spaces, env = agents, runner.spaces, runner.env
        self._inputs, self._to_environment = runner.inputs, runner.to_environment
        self.runs: dict[int, _RunHook] = {}
        for at, run in enumerate(runs):
            if needs := (agent := hook_settings(run.settings)).hook_requirements():
                made = agent.make_hook(
                    run, env.observation_space, env.action_space, partial(agents.distributions, at)
                )
                self.runs[at] = _RunHook(cast(ExperienceHook, made), needs)

    def watchers(self, minibatches: bool) -> dict[int, Callable[[], None]]:
        """Calls that show actors to the hooks that want them after each minibatch, or to the others."""
        needs = {at: each.needs for at, each in self.runs.items() if each.needs.actors}
        return {at: partial(self._watch, at) for at in needs if needs[at].minibatches == minibatches}

    def _watch(self, run: int) -> None:
        self.runs[run].hook.watch(self._agents.actor(run))

    def of_rollout(self, seen: Experiences, start: int) -> Iterator[tuple[int, HookResult]]:
        """Judges a rollout that began at step `start`, run by run."""
        raw = (self._spaces.split(each)[0] for each in (seen.raw_observations, seen.raw_successors))
        actions = self._to_environment(seen.actions)
        inputs = np.concatenate([seen.observations[:-1], seen.memories], -1)
        arrays = inputs, *raw, actions, seen.rewards, seen.corrupted
        for run, each in self.runs.items():
            *own, corrupted = (x[:, run].reshape(-1, *x.shape[3:]).copy() for x in arrays)
            yield run, each.hook.review(Experience(start, *own), corrupted)

    def of_replay(
        self, replay: Replay, before: int, steps: int, learnt: bool
    ) -> Iterator[tuple[int, HookResult]]:
        """Judges the runs that have just passed their interval: new samples, and stored ones in turn."""
        for run, each in self.runs.items():
            if steps // each.needs.every > before // each.needs.every:
                if learnt and each.needs.actors and not each.needs.minibatches:
                    self._watch(run)
                yield run, self._of_replay(replay, run, each)

    def _of_replay(self, replay: Replay, run: int, each: _RunHook) -> HookResult:
        progress, copies, spaces = each.progress, replay.copies, self._spaces
        new = np.arange(max(progress["new"], replay.oldest), replay.steps)
        stored = new[0] - replay.oldest
        again = min(stored, max(0, each.needs.samples // copies - len(new)))
        first = max(0, progress["turn"] - replay.oldest)
        turns = replay.oldest + (first + np.arange(again + 1)) % max(1, stored)
        steps = np.concatenate([np.sort(turns[:-1]), new])

        observations, successors, actions, rewards, corrupted, memories = replay.at(run, steps)
        taken = actions[:, 0].astype(np.int64) if spaces.discrete else self._to_environment(actions)
        features = spaces.split(observations)[0], spaces.split(successors)[0]
        inputs = np.concatenate([self._inputs(observations, run), memories], 1)
        experience = Experience(progress["samples"], inputs, *features, taken, rewards.astype(np.float64))
        where = ReplayPosition((copies * steps[:, None] + np.arange(copies)).ravel(), copies * len(new))
        result = each.hook.review(experience, corrupted, where)
        replay.judge(run, steps, result.rewards, result.policy_weights, result.value_weights)
        progress.update(new=replay.steps, turn=int(turns[-1]), samples=experience.start + len(rewards))
        return result

    def get_state(self, run: int) -> State:
        each = self.runs.get(run)
        return {"trust": each.hook.get_state(), "reviews": dict(each.progress)} if each else {"trust": None}

    def set_state(self, run: int, state: State) -> None:
        if (each := self.runs.get(run)) and state.get("trust"):
            each.hook.set_state(state["trust"])
            each.progress |= state.get("reviews", {})
