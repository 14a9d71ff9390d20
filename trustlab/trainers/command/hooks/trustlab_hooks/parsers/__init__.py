"""Lets a program's own parser decide how its settings are spelled.

The program is started with a first guess at each setting's words. When a parser is handed those, they are
replaced by words that it takes, and what it made of them is compared with what the spec means. A probe is
the same, but for many command lines, and it ends there.

TRUSTLAB_PARSERS names a folder, from which the lines are read and in which what became of them is noted.
TRUSTLAB_PROBE makes the program a probe.
"""

from __future__ import annotations

import json
import os
import sys
from functools import partial

from .. import after_import
from .line import LINES, Line, State

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HOOKS = {
    "argparse": "for_argparse.hook_argparse",
    "tyro._cli": "for_tyro.hook_tyro",
    "absl.flags._flagvalues": "for_absl.hook_absl",
    "ml_collections.config_flags.config_flags": "for_absl.hook_ml_collections",
    "click.core": "for_click.hook_click",
    "typer._click.core": "for_click.hook_click",
    "fire.core": "for_fire.hook_fire",
    "hydra._internal.config_loader_impl": "for_assignments.hook_hydra",
    "omegaconf.basecontainer": "for_assignments.hook_omegaconf",
    "sacred.experiment": "for_assignments.hook_sacred",
}


def install() -> None:
    State.folder = os.environ["TRUSTLAB_PARSERS"]
    try:
        with open(f"{State.folder}/{LINES}", encoding="utf-8") as file:
            lines = json.load(file)
    except FileNotFoundError:  # The run is over.
        return
    State.line = Line(0, **lines[0])
    if "TRUSTLAB_PROBE" in os.environ:
        from .probe import Probe

        State.probe = Probe(lines, HOOKS)
    for name, hook in HOOKS.items():
        after_import(name, partial(_hook, *hook.split(".")))
    _listen_for_seed()


def _hook(file: str, function: str, library: Any) -> None:
    try:
        getattr(__import__(f"{__name__}.{file}", fromlist=[function]), function)(library)
    except AttributeError:  # A version that is built otherwise is a parser that can't be seen.
        return


def _listen_for_seed() -> None:
    """A program that asks for TRUSTLAB_SEED needs no option for it."""
    variables: Any = type(os.environ)
    get = variables.__getitem__

    def asked(environ: Any, key: str) -> Any:
        if key == "TRUSTLAB_SEED" and sys._getframe(1).f_code.co_name not in ("copy", "__iter__"):
            State.line.excuse([each for each in State.line.settings if each.key == "seeds"])
        return get(environ, key)

    variables.__getitem__ = asked
