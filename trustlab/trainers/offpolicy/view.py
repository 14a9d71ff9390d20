"""Settings as an algorithm reads them, though a pack's runs differ in their real numbers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

Real = Callable[[str, list[float]], Any]
"""From a setting's dotted key, and its value in each run, to what the algorithm is given."""


class SettingsView(Mapping[str, Any]):
    """Of one model or dictionary for each run. Its keys are attributes too. `read` gains those used."""

    def __init__(self, each: Sequence[Any], real: Real, read: set[str], prefix: str = "") -> None:
        self._each, self._real, self._read, self._prefix = each, real, read, prefix
        self._known: dict[str, tuple[bool, Any]] = {}

    def __getitem__(self, key: str) -> Any:
        if key not in self._known:
            values = [one[key] if isinstance(one, dict) else getattr(one, key) for one in self._each]
            if isinstance(values[0], dict | BaseModel):
                values = [SettingsView(values, self._real, self._read, f"{self._prefix}{key}.")]
            self._known[key] = isinstance(values[0], float), values
            self._read.add(self._prefix + key)
        is_real, values = self._known[key]
        return self._real(self._prefix + key, values) if is_real else values[0]

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_"):
            raise AttributeError(key)
        return self[key]

    def __iter__(self) -> Iterator[str]:
        return iter(dict(self._each[0]))

    def __len__(self) -> int:
        return len(dict(self._each[0]))
