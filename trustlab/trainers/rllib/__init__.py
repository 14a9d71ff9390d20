"""Any stock RLlib algorithm, on the same tasks and with the same metrics as trustlab's own."""

from collections.abc import Sequence

from trustlab.plugin import Engine, Plugin, Policy, Run, RunSettings, Snapshot, Trainer, Training
from trustlab.trainers.restarting import Restarting
from trustlab.trainers.rllib.settings import RLlibSettings


class StockRLlib(Trainer):
    settings = RLlibSettings
    selected_by_key = evaluates_in_training = True

    def check(self, settings: RunSettings) -> None:
        from trustlab.trainers.rllib.training import check

        check(settings)

    def start(self, runs: Sequence[Run], snapshots: Sequence[Snapshot] | None, engine: Engine) -> Training:
        from trustlab.trainers.rllib.training import train

        (run,) = runs
        return Restarting(train(run, engine), snapshots)

    def policy(self, run: Run, snapshot: Snapshot) -> Policy:
        from trustlab.trainers.rllib.training import stored_policy

        return stored_policy(run, snapshot)

    def curves(self, settings: RunSettings) -> dict[str, str]:
        return {"return": "return in evaluation"}


plugin = Plugin(trainers=[StockRLlib()])
