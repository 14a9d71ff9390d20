"""Seed and hyperparameter sweeps for reinforcement learning.

Importing this registers `trustlab/Advisor-v0` with Gymnasium.
"""

from types import ModuleType

from wrapt.importer import register_post_import_hook

from trustlab.api import load, run
from trustlab.errors import InputError, SweepError

__all__ = ["InputError", "SweepError", "load", "run"]


def _register(gymnasium: ModuleType) -> None:
    gymnasium.register("trustlab/Advisor-v0", entry_point="trustlab.envs.advisor.single:AdvisorEnv")


# Now if Gymnasium is loaded, and else when it is: loading it here would double the time of `--help`.
register_post_import_hook(_register, "gymnasium")
