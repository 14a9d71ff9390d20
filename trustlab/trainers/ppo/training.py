"""The RLlib algorithm as a sweep drives it."""

from collections.abc import Sequence

import torch

from trustlab.errors import InputError
from trustlab.plugin import Engine, Run, Snapshot, Training
from trustlab.trainers.ppo.algorithm import PackPPO


class PackTraining(Training):
    def __init__(self, runs: Sequence[Run], snapshots: Sequence[Snapshot] | None, engine: Engine) -> None:
        if engine.device == "cuda" and not torch.cuda.is_available():
            raise InputError("device is cuda, but torch sees no GPU on this machine; use device: cpu")
        torch.set_num_threads(1)  # Threads would divide a sum at places that depend on the pack.
        config = PackPPO.get_default_config().pack(runs, engine)
        self.algorithm = PackPPO(config)
        self.update = config.update_path
        if snapshots is not None:
            self.algorithm.set_state({"snapshots": snapshots})
        self.steps = self.algorithm.steps

    def advance(self, until: int) -> None:
        self.algorithm.until = until
        self.steps = self.algorithm.train()["num_env_steps_sampled_lifetime"]

    def snapshot(self, index: int) -> Snapshot:
        return self.algorithm.snapshot(index)

    def close(self) -> None:
        self.algorithm.stop()
