"""The advisor task for a pack: every copy of every run steps in one call."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Discrete

from trustlab.papers.advisor.settings import AdvisorSettings
from trustlab.papers.advisor.task.dynamics import (
    EpisodeStepper,
    Precomputed,
    Shaping,
    observation_space,
    precompute,
    visible,
)
from trustlab.papers.advisor.task.sources import training_source
from trustlab.plugin import Run, State, Step
from trustlab.streams import stream

_BLOCK = 2048
"""About how many episodes of a run are drawn at once. It decides the draws, so it can never change."""


class AdvisorBatch:
    """All episodes are equally long, so the copies play them in rounds, which are drawn in blocks.

    A block is decided by the run's seed and the block's number, so resuming needs no generator's state.
    """

    def __init__(self, runs: Sequence[Run], copies: int) -> None:
        self._runs, self._copies = runs, copies
        self._envs = [cast(AdvisorSettings, run.settings.env) for run in runs]
        self._sources = [training_source(env) for env in self._envs]
        shown = visible(*self._envs)
        self._visible = None if shown is None else np.repeat(shown[:, None], copies, axis=1)
        self._steps = self._envs[0].episode_steps
        self._rounds = max(1, _BLOCK // copies)
        self._no, self._yes = np.zeros((len(runs), copies), bool), np.ones((len(runs), copies), bool)
        self._block: list[Precomputed] = []
        self._block_number = -1
        self.observation_space: Space = observation_space(self._envs[0])
        self.action_space: Space = Discrete(2)
        self._begin(0)

    def observe(self) -> np.ndarray:
        return self._stepper.observe()

    def step(self, actions: np.ndarray) -> Step:
        stepper, no = self._stepper, self._no
        took, rewards, true_rewards = stepper.step(actions)
        observations = successors = stepper.observe()
        terminated = no
        if stepper.done == self._steps:
            self._begin(self._round + 1)
            observations, terminated = self.observe(), self._yes
        return Step(
            observations, successors, took.astype(np.int64), rewards, true_rewards, no, terminated, no
        )

    def get_state(self, run: int) -> State:
        stepper = self._stepper
        counts = {"consults": stepper.consults[run].copy(), "tally": stepper.tally[run].copy()}
        counts |= {"last_step": stepper.last_step[run].copy()} if stepper.last_step.size else {}
        return {"round": self._round, "done": stepper.done, **counts}

    def set_state(self, run: int, state: State) -> bool:
        if state["round"] != self._round:
            self._begin(state["round"])
        stepper = self._stepper
        stepper.done, stepper.consults[run], stepper.tally[run] = (
            state["done"],
            state["consults"],
            state["tally"],
        )
        stepper.last_step[run] = state.get("last_step", 0)
        return True

    def close(self) -> None:
        self._block = []

    def _begin(self, number: int) -> None:
        block, within = divmod(number, self._rounds)
        if block != self._block_number:
            self._block, self._block_number = self._draw_block(block), block
        self._round = number
        self._stepper = EpisodeStepper(self._block[within], self._visible, self._envs[0].features)

    def _draw_block(self, block: int) -> list[Precomputed]:
        """One for each round of a block, with `[runs, copies]` episodes."""
        rounds, copies = self._rounds, self._copies
        starts = np.repeat(np.arange(block * rounds, (block + 1) * rounds), copies) * self._steps * copies
        stacks: list[np.ndarray] = []
        for index, (run, env, source) in enumerate(zip(self._runs, self._envs, self._sources, strict=True)):
            rng = stream(run.seed, "advisor episodes", block)
            episodes = source.training_episodes(starts / run.settings.train.span, rng)
            precomputed = precompute(episodes, env, Shaping.of(run.settings.agent))
            if not stacks:
                stacks = [
                    np.empty((rounds, len(part), len(self._runs), copies, *part.shape[2:]), part.dtype)
                    for part in precomputed
                ]
            for stack, part in zip(stacks, precomputed, strict=True):
                stack[:, :, index] = part.reshape(len(part), rounds, copies, *part.shape[2:]).swapaxes(0, 1)
        return [Precomputed(*parts) for parts in zip(*stacks, strict=True)]
