"""Any stock RLlib algorithm, on the same tasks and with the same metrics as trustlab's own."""

from collections.abc import Sequence
from pathlib import Path

from trustlab.plugin import Engine, Plugin, Policy, Run, RunSettings, Snapshot, Trainer, Training
from trustlab.trainers.rllib.settings import RLlibSettings


class StockRLlib(Trainer):
    settings = RLlibSettings
    selected_by_key = evaluates_in_training = has_policy = True

    def check(self, settings: RunSettings) -> None:
        from trustlab.trainers.rllib.module import check

        check(settings)

    def start(self, runs: Sequence[Run], snapshots: Sequence[Snapshot] | None, engine: Engine) -> Training:
        from trustlab.trainers.rllib.training import StockTraining

        (run,) = runs
        return StockTraining(run, snapshots[0] if snapshots else None, engine)

    def policy(self, run: Run, snapshot: Snapshot) -> Policy:
        from trustlab.trainers.rllib.module import stored_policy

        return stored_policy(run.settings, snapshot)

    def export(self, run: Run, snapshot: Snapshot, folder: Path) -> Path:
        from trustlab.trainers.rllib.module import export

        return export(run.settings, snapshot, folder)

    def curves(self, settings: RunSettings) -> dict[str, str]:
        return {"return": "return in evaluation"}


plugin = Plugin(trainers=[StockRLlib()])
