"""Settings as words: a first guess, which a parser that can be seen corrects."""

import shlex
from collections.abc import Callable
from typing import Any

from trustlab.trainers.command.hooks.trustlab_hooks.parsers.values import hydra_text, like, python_text, text
from trustlab.trainers.command.settings import ScriptSettings

Style = Callable[[str, Any], list[str]]
"""From a setting's name and value to its words."""


def argparse(name: str, value: Any) -> list[str]:
    if value is None or isinstance(value, bool):
        return [f"--{name}"] if value else []
    return [f"--{name}", *map(text, value)] if isinstance(value, list) else [f"--{name}={text(value)}"]


def tyro(name: str, value: Any) -> list[str]:
    if isinstance(value, bool):
        group, dot, last = name.rpartition(".")
        return [f"--{group}{dot}{'' if value else 'no-'}{last}"]
    if isinstance(value, list):
        return [f"--{name}", *map(python_text, value)]
    return [f"--{name}={python_text(value)}"]


def hydra(name: str, value: Any) -> list[str]:
    return [f"{name}={hydra_text(like(value))}"]


WANDB: dict[str, Style] = {
    "${args}": lambda name, value: [f"--{name}={value}"],
    "${args_no_equals}": lambda name, value: [f"--{name}", str(value)],
    "${args_no_hyphens}": lambda name, value: [f"{name}={value}"],
    "${args_append_hydra}": lambda name, value: [f"+{name}={value}"],
    "${args_override_hydra}": lambda name, value: [f"++{name}={value}"],
    "${args_no_boolean_flags}": lambda name, value: (
        [f"--{name}"] * value if isinstance(value, bool) else [f"--{name}={value}"]
    ),
}
"""W&B's macros, which write values as Python prints them."""
WANDB_PREFIXES = {"${args_append_hydra}": "+", "${args_override_hydra}": "++"}


def spelled(script: ScriptSettings, name: str, value: Any) -> list[str] | None:
    """None for a false or null of which the spec doesn't say how it is written."""
    if value is None or isinstance(value, bool):
        template = script.if_null if value is None else script.if_true if value else script.if_false
        if template is not None:
            return [word.replace("{key}", name) for word in shlex.split(template)]
    return {"tyro": tyro, "hydra": hydra}.get(script.flags, argparse)(name, value) or None
