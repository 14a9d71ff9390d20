"""Seed and hyperparameter sweeps for reinforcement learning.

Importing this registers the plugins' environments with Gymnasium.
"""

from types import ModuleType

from wrapt.importer import register_post_import_hook

from trustlab.api import load, run, view
from trustlab.errors import InputError, SweepError

__all__ = ["InputError", "SweepError", "load", "run", "view"]


def _register(gymnasium: ModuleType) -> None:
    """No plugin is loaded for this, since it may be the very module that is importing Gymnasium."""
    from importlib.metadata import entry_points

    for point in entry_points(group="trustlab.environments"):
        gymnasium.register(point.name, entry_point=point.value)


# Now if Gymnasium is loaded, and else when it is: loading it here would double the time of `--help`.
register_post_import_hook(_register, "gymnasium")
