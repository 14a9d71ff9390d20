"""Settings as an algorithm reads them."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from pydantic import BaseModel


class ReadState:
    """How one run's settings are read at present."""

    def __init__(self) -> None:
        self.as_tensors = False
        """Whether real numbers are, as they are in everything but `build`."""
        self.scheduled: dict[str, torch.Tensor] = {}
        """By dotted key, the present values of numbers that may follow a schedule."""
        self.keys_read: set[str] = set()


class SettingsView(Mapping[str, Any]):
    """Of a model or a dictionary. Its keys are attributes too."""

    def __init__(self, given: Any, reading: ReadState, prefix: str = "") -> None:
        self._given, self._reading, self._prefix = given, reading, prefix

    def __getitem__(self, key: str) -> Any:
        value = self._given[key] if isinstance(self._given, dict) else getattr(self._given, key)
        reading, dotted = self._reading, self._prefix + key
        reading.keys_read.add(dotted)
        if isinstance(value, dict | BaseModel):
            return SettingsView(value, reading, f"{dotted}.")
        if reading.as_tensors and dotted in reading.scheduled:
            return reading.scheduled[dotted].to(torch.get_default_device(), copy=True)
        return torch.tensor(value) if reading.as_tensors and isinstance(value, float) else value

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_"):
            raise AttributeError(key)
        return self[key]

    def __iter__(self) -> Iterator[str]:
        return iter(dict(self._given))

    def __len__(self) -> int:
        return len(dict(self._given))
