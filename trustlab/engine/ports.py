"""The arrays through which a pack's runs are given inputs and leave results."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes


class Ports:
    """Each is `[runs, ...]` for the engine, and its rows are tensors that captured graphs find by name."""

    def __init__(self, runs: int, device: str) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.of_run: list[dict[str, Tensor]] = [{} for _ in range(runs)]
        self._device = device

    def array(self, name: str, shape: Sequence[int], dtype: Any = np.float32) -> np.ndarray:
        """Made when it is first asked for."""
        if name not in self.arrays:
            self.arrays[name] = np.zeros((len(self.of_run), *shape), dtype)
            with _disable_current_modes():
                for run, ports in enumerate(self.of_run):
                    ports[name] = torch.from_numpy(self.arrays[name][run, ...])
        return self.arrays[name]

    def fill(self, name: str, values: np.ndarray) -> None:
        """Real numbers become float32."""
        self.array(name, values.shape[1:], np.float32 if values.dtype.kind == "f" else values.dtype)[...] = (
            values
        )

    def take(self, run: int, name: str) -> Tensor:
        """A copy, which is aligned the same wherever the run is in its pack."""
        return self.of_run[run][name].to(self._device, copy=True)

    def put(self, run: int, name: str, tensor: Tensor) -> None:
        self.array(name, tensor.shape, str(tensor.dtype).removeprefix("torch."))
        self.of_run[run][name].copy_(tensor.detach())
