"""A packed algorithm as a sweep drives it."""

from collections.abc import Sequence

from trustlab.packed.algorithm import PackAlgorithm
from trustlab.plugin import Engine, Run, Snapshot, Training


class PackTraining(Training):
    def __init__(
        self,
        algorithm: type[PackAlgorithm],
        runs: Sequence[Run],
        snapshots: Sequence[Snapshot] | None,
        engine: Engine,
    ) -> None:
        self.algorithm = algorithm(algorithm.get_default_config().pack(runs, engine))
        self.update = self.algorithm.pack.update_path
        if snapshots is not None:
            self.exact = self.algorithm.resume(snapshots)
        self.steps = self.algorithm.steps

    def advance(self, until: int) -> None:
        self.algorithm.advance(until)
        self.steps = self.algorithm.steps

    def snapshot(self, index: int) -> Snapshot:
        return self.algorithm.snapshot(index)

    def close(self) -> None:
        self.algorithm.stop()
