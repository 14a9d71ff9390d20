"""The built-in trainers."""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

_MOVED = {
    "trainers.ppo.export": {"ExportedPolicy": "rllib.module:ActorCriticModule"},
    "trainers.ppo.learner": {"PPOLearner": "rllib:PPOLearner"},
    "trainers.offpolicy.export": {"ExportedPolicy": "rllib.module:GreedyModule"},
    "trainers.offpolicy.policy": {"Greedy": "engine.greedy:Greedy"},
    **{f"trainers.offpolicy.{name}": {} for name in ("interface", "settings", "sac", "td3", "dqn")},
    "packed.network": {},
}
"""RLlib's checkpoints are pickles, and those of format 1 name these classes. Any other is in `algorithms`."""


def _moved(names: dict[str, str], name: str) -> Any:
    module, _, new = names.get(name, f"algorithms:{name}").partition(":")
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(import_module(f"trustlab.{module}"), new)


for _old, _names in _MOVED.items():
    sys.modules[f"trustlab.{_old}"] = _module = ModuleType(f"trustlab.{_old}")
    _module.__getattr__ = partial(_moved, _names)  # type: ignore[method-assign]
