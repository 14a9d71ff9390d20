"""Joins each run's Monitor–Trust–Regulator loop to its pack."""

from collections.abc import Iterator, Sequence

import numpy as np

from trustlab.agents.ppo.module import PackModule
from trustlab.agents.ppo.runner import Rollout, samples
from trustlab.envs.batch import BatchedEnv
from trustlab.mtr.loop import TrustLoop, Verdict
from trustlab.mtr.parts import Context, Experience
from trustlab.spec.run import Run


class TrustLoops:
    """The loops of the runs that have one, by the run's place in the pack."""

    def __init__(self, runs: Sequence[Run], env: BatchedEnv, module: PackModule) -> None:
        self._module = module
        self.loops: dict[int, TrustLoop] = {}
        for index, run in enumerate(runs):
            if trust := getattr(run.settings.agent, "trust", None):
                corruption = getattr(run.settings.env, "corruption", None)
                window = corruption.span(run.settings.train.steps) if corruption else (0, 0)
                context = Context(trust, run.seed, env.observation_space, env.action_space, self._actors)
                self.loops[index] = TrustLoop(context, window)

    def review(self, rollout: Rollout, start: int) -> Iterator[tuple[int, Verdict]]:
        """Judges a rollout that began at step `start`, run by run."""
        arrays = (
            rollout.observations[:, :-1],
            rollout.raw_observations,
            rollout.raw_successors,
            rollout.actions,
            rollout.rewards,
        )
        for run, loop in self.loops.items():
            experience = Experience(start, *(samples(array[run : run + 1])[0] for array in arrays))
            yield run, loop.review(experience, rollout.corrupted[run].ravel())

    def watch(self) -> None:
        """Shows each loop its actor: the network's parameters, then the log deviation's."""
        layout, vectors = self._module.layout, self._module.vectors()
        for run, loop in self.loops.items():
            loop.watch(np.concatenate([vectors[run, layout.actor.span], vectors[run, layout.log_std]]))

    def _actors(self, actors: np.ndarray, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        layout = self._module.layout
        outputs = self._module.outputs(layout.actor, actors, observations)
        if layout.head == "categorical":
            return outputs, None
        if layout.head == "gaussian":
            return outputs, actors[:, None, layout.actor.size :]
        return outputs[..., : layout.actions], outputs[..., layout.actions :]
