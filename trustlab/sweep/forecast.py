"""About how long jobs will take, for `--dry-run`."""

from collections.abc import Hashable, Sequence
from functools import cached_property

from trustlab.plugin import trainer_of
from trustlab.plugin.run import Run
from trustlab.store.sweep import Sweep
from trustlab.sweep.packing import Job


class Forecast:
    """From the sweep's stored runs of the same shape; or else from the trainer's guess."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep

    def cpu_seconds(self, jobs: Sequence[Job]) -> float:
        """NaN if a job's trainer is of a kind whose cost only running it can show."""
        runs = {job.run.settings.fingerprint: job.run for job in jobs if job.effort}
        rates = {settings: self._seconds_a_step(run) for settings, run in runs.items()}
        return sum(job.effort * rates[job.run.settings.fingerprint] for job in jobs if job.effort)

    @cached_property
    def _known(self) -> dict[Hashable, float]:
        records = ((arm, self.sweep.record(run)) for arm in self.sweep.arms for run in arm.runs[:3])
        return {arm.settings.shape(): r.cpu_seconds / r.steps for arm, r in records if r and r.steps}

    def _seconds_a_step(self, run: Run) -> float:
        manifest, shape = self.sweep.manifest, run.settings.shape()
        if shape not in self._known:
            with self.sweep.trying(run) as local:
                self._known[shape] = trainer_of(run.settings).seconds_a_step(local, manifest.engine)
        return self._known[shape]
