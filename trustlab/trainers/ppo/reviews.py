"""Joins each run's reviewer to its pack."""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from trustlab.packed.review import Experience, Needs, Reviewer, Verdict
from trustlab.plugin import BatchedEnv, Run, Spaces
from trustlab.trainers.ppo.module import PackModule
from trustlab.trainers.ppo.runner import Rollout, samples
from trustlab.trainers.ppo.settings import PPOSettings


class Reviews:
    """The reviewers of the runs that have one, by the run's place in the pack."""

    def __init__(self, runs: Sequence[Run], env: BatchedEnv, module: PackModule) -> None:
        self._module, self._spaces = module, Spaces.of(env)
        self._scales = cast(PPOSettings, runs[0].settings.agent).scale_actions
        self._watchers: set[int] = set()
        self.reviewers: dict[int, Reviewer] = {}
        for index, run in enumerate(runs):
            agent = cast(PPOSettings, run.settings.agent)
            if reviewer := agent.reviewer(run, env.observation_space, env.action_space, self._actors):
                self.reviewers[index] = reviewer
                self._watchers |= {index} if cast(Needs, agent.reviewer_needs()).actors else set()

    def review(self, rollout: Rollout, start: int) -> Iterator[tuple[int, Verdict]]:
        """Judges a rollout that began at step `start`, run by run."""
        arrays = (
            rollout.observations[:, :-1],
            rollout.raw_observations,
            rollout.raw_successors,
            self._spaces.from_unit(rollout.actions) if self._scales else rollout.actions,
            rollout.rewards,
        )
        for run, reviewer in self.reviewers.items():
            experience = Experience(start, *(samples(array[run : run + 1])[0] for array in arrays))
            yield run, reviewer.review(experience, rollout.corrupted[run].ravel())

    def watch(self) -> None:
        """Shows each reviewer its actor: the network's parameters, then the log deviation's."""
        for run in self._watchers & self.reviewers.keys():
            layout, vector = self._module.layout, self._module.vectors()[run]
            self.reviewers[run].watch(np.concatenate([vector[layout.actor.span], vector[layout.log_std]]))

    def _actors(self, actors: np.ndarray, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        layout = self._module.layout
        outputs = self._module.outputs(layout.actor, actors, observations)
        if layout.head == "categorical":
            return outputs, None
        if layout.head == "gaussian":
            return outputs, actors[:, None, layout.actor.size :]
        return outputs[..., : layout.actions], outputs[..., layout.actions :]
