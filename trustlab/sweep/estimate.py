"""About how long jobs will take, for `--dry-run`."""

import math
import time
from collections.abc import Hashable, Sequence
from functools import cached_property
from itertools import pairwise

from trustlab.spec.gym import GymSettings
from trustlab.spec.ppo import PPOSettings
from trustlab.spec.run import Run
from trustlab.store import sources
from trustlab.store.sweep import Sweep
from trustlab.sweep.packing import Job

MULTIPLY_ADDS_A_SECOND = {"fused": 25e9, "torch": 5e9}
"""What whole PPO runs reach on one recent core, roughly."""


class Estimate:
    """From the sweep's stored runs of the same shape; or else, for PPO, from its arithmetic and a trial."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        self._tried: dict[Hashable, tuple[float, int]] = {}

    def cpu_seconds(self, jobs: Sequence[Job]) -> float:
        """NaN if a job's trainer is of a kind whose cost only running it can show."""
        runs = {job.run.settings.fingerprint: job.run for job in jobs if job.effort}
        rates = {settings: self._seconds_a_step(run) for settings, run in runs.items()}
        return sum(job.effort * rates[job.run.settings.fingerprint] for job in jobs if job.effort)

    @cached_property
    def _measured(self) -> dict[Hashable, float]:
        records = ((arm, self.sweep.record(run)) for arm in self.sweep.arms for run in arm.runs[:3])
        return {arm.settings.shape(): r.cpu_seconds / r.steps for arm, r in records if r and r.steps}

    def _seconds_a_step(self, run: Run) -> float:
        agent, env = run.settings.agent, run.settings.env
        if run.settings.shape() in self._measured:
            return self._measured[run.settings.shape()]
        if not isinstance(agent, PPOSettings):
            return math.nan
        stepping, features = self._try(run) if isinstance(env, GymSettings) else (0.0, 8)
        weights = 2 * sum(inputs * outputs for inputs, outputs in pairwise((features, *agent.hidden)))
        path = self.sweep.manifest.update if agent.activation == "tanh" else "torch"
        return stepping + weights * (1 + 3 * agent.epochs) / MULTIPLY_ADDS_A_SECOND[path]

    def _try(self, run: Run) -> tuple[float, int]:
        """The seconds that a step of its environment takes, and the size of an observation."""
        import numpy as np

        from trustlab.envs.gym.batched import make_batch

        if (shape := run.settings.env.shape()) not in self._tried:
            settings = sources.localise(self.sweep.folder, run.settings, self.sweep.manifest.roots)
            batch = make_batch([Run(settings, run.seed)], copies := 4)
            batch.action_space.seed(0)
            actions = np.array([[batch.action_space.sample() for _ in range(copies)]])
            began, steps = time.process_time(), 0
            while steps < 2000 and time.process_time() - began < 0.1:
                batch.step(actions)
                steps += copies
            self._tried[shape] = (time.process_time() - began) / steps, batch.observe().shape[-1]
            batch.close()
        return self._tried[shape]
