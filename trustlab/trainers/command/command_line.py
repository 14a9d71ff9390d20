"""A run's command line: a first guess, which the program's own parser corrects if the hooks can see it."""

import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple, cast

from trustlab.errors import InputError
from trustlab.plugin import Run
from trustlab.plugin.trainer import in_format_1
from trustlab.trainers.command.hooks.trustlab_hooks.parsers import values
from trustlab.trainers.command.settings import PLACEHOLDER, CommandSettings, ScriptSettings
from trustlab.wording import suggestion

SETTINGS_FILE, NO_FOLDER = "settings.json", "$TRUSTLAB_RUN_DIR"
_PLACED = re.compile(r"(?P<flag>--?[A-Za-z][\w.-]*)=\{(?P<key>[^{}]+)\}")
_KEYS = {"seed": "seeds", "env": "env", "steps": "train.steps", "horizon": "train.horizon"}
_KEYS |= {"run_dir": "{run_dir}", "json": "{json}"}
WANDB: dict[str, Callable[[str, Any], list[str]]] = {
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
_ALL_SETTINGS = {"{flags}", "${args_json}", *WANDB}
"""The words that stand for all settings."""


class Flag(NamedTuple):
    """One setting on a command line."""

    key: str
    """What the spec calls it."""
    name: str
    """What the program calls it."""
    value: Any
    words: list[str] | None
    """None for a false or null that only a parser could spell."""
    placed: bool
    """Whether a placeholder in the command put it there."""
    checked: bool
    """False if `agent.script.unchecked` lists it."""


class CommandLine:
    """The words that a program is started with, and the settings among them.

    Without a folder, as in a preview, the run's is written as its variable.
    """

    def __init__(self, run: Run) -> None:
        self._agent = agent = cast(CommandSettings, run.settings.agent)
        folder, env = run.folder or Path(NO_FOLDER), run.settings.env
        self._known = {f"env.{key}": value for key, value in env.model_dump(mode="json").items()}
        self._known |= {"env": env.id, "steps": run.settings.train.steps, "horizon": run.settings.train.span}
        self._known |= {"run_dir": str(folder), "json": str(folder / SETTINGS_FILE)}
        self._known |= dict(agent.leaves()) | {"seed": run.seed}
        self.used: set[str] = set()
        """The names of the placeholders that it has."""
        self.config = {
            agent.script.rename.get(key, key): self._fill(value) for key, value in agent.keywords.items()
        }
        """All settings, nested as they are in the spec, and the seed."""
        for name in agent.script.seed:
            self._put_seed(name, run.seed)

        in_values, self.used = self.used, set()
        written = [word.replace("${args_json_file}", "{json}") for word in agent.words]
        filled = {word: self._fill(word, strict=True) for word in written if word not in _ALL_SETTINGS}
        placed, self.used = self.used, self.used | in_values
        rest = [(self._renamed(key), self._fill(value)) for key, value in agent.leaves() if key not in placed]
        rest.sort(key=lambda item: not item[0].endswith(".name"))  # It may choose what the others change.
        rest += [(name, run.seed) for name in agent.script.seed if "seed" not in placed]

        self.in_format_1 = in_format_1(run.settings)
        self.for_wandb = not WANDB.keys().isdisjoint(written)
        self.flags = list(self._placed(written, filled))
        self.words: list[str] = []
        for word in written + ["{flags}"] * ("json" not in self.used and not _ALL_SETTINGS & set(written)):
            if word == "${args_json}":
                self.words.append(json.dumps(self.config))
            elif word in WANDB:
                for name, value in self.config.items():
                    self._add(name, value, WANDB[word](name, value), WANDB_PREFIXES.get(word, ""))
            elif word == "{flags}":
                for name, value in rest if agent.script.flags != "none" else ():
                    self._add(name, value, _first_guess(agent.script, name, value))
            else:
                self.words.append(filled[word])

    def _add(self, name: str, value: Any, words: list[str] | None, prefix: str = "") -> None:
        script = self._agent.script
        first, dot, rest = name.partition(".")
        ours = {theirs: key for key, theirs in script.rename.items()}
        key = ours.get(name) or ours.get(first, first) + dot + rest
        spec_key = "seeds" if name in script.seed else f"agent.{key}"
        self.flags.append(Flag(spec_key, prefix + name, value, words, False, self._is_checked(key, name)))
        self.words += words or []

    def _placed(self, written: list[str], filled: dict[str, str]) -> Iterator[Flag]:
        """The flags that the command writes itself, as `--flag={key}` or `--flag {key}`."""
        for before, word in zip(["", *written], written, strict=False):
            together = _PLACED.fullmatch(word)
            found = together or _PLACED.fullmatch(f"{before}={word}")
            if found and (key := found["key"]) in self._known:
                words = [filled[word]] if together else [before, filled[word]]
                spec_key = _KEYS.get(key, key if key.startswith("env.") else f"agent.{key}")
                yield Flag(spec_key, found["flag"], self._known[key], words, True, self._is_checked(key))

    def _is_checked(self, *names: str) -> bool:
        patterns = [each.removeprefix("agent.") for each in self._agent.script.unchecked]
        return not any(fnmatchcase(f"{name}.", f"{each}.*") for name in names for each in patterns)

    def _put_seed(self, name: str, seed: int) -> None:
        group, _, last = name.rpartition(".")
        inside = self.config
        for part in group.split("."):
            inside = inside[part] if isinstance(inside.get(part), dict) else self.config
        inside[name if inside is self.config else last] = seed

    def _renamed(self, key: str) -> str:
        first, dot, rest = key.partition(".")
        return self._agent.script.rename.get(first, first) + dot + rest

    def _fill(self, value: Any, strict: bool = False) -> Any:
        """Replaces placeholders. Unless `strict`, as in a setting's value, other braces stay as they are."""

        def replacement(found: re.Match[str]) -> str:
            if found[1] in self._known:
                self.used.add(found[1])
                return values.text(self._known[found[1]])
            if strict and found[1]:
                raise InputError(
                    f'agent.command has the unknown placeholder "{found[0]}" (for braces, write them twice)'
                    f"{suggestion(found[1], [name for name in self._known if not name.startswith('env.')])}"
                )
            return found[0][0] if strict else found[0]

        if isinstance(value, dict):
            return {key: self._fill(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self._fill(each) for each in value]
        if not isinstance(value, str):
            return value
        filled = PLACEHOLDER.sub(replacement, value)
        whole = not strict and value[1:-1] in self._known and PLACEHOLDER.fullmatch(value)
        return self._known[value[1:-1]] if whole else filled


def search_path() -> str:
    """Where programs are looked for: the user's PATH, then the folder of this Python."""
    return os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])


def argparse_words(name: str, value: Any) -> list[str]:
    if value is None or isinstance(value, bool):
        return [f"--{name}"] if value else []
    if isinstance(value, list):
        return [f"--{name}", *map(values.text, value)]
    return [f"--{name}={values.text(value)}"]


def tyro_words(name: str, value: Any) -> list[str]:
    if isinstance(value, bool):
        group, dot, last = name.rpartition(".")
        return [f"--{group}{dot}{'' if value else 'no-'}{last}"]
    if isinstance(value, list):
        return [f"--{name}", *map(values.python_text, value)]
    return [f"--{name}={values.python_text(value)}"]


def hydra_words(name: str, value: Any) -> list[str]:
    return [f"{name}={values.hydra_text(values.coerce(value))}"]


def _first_guess(script: ScriptSettings, name: str, value: Any) -> list[str] | None:
    """A setting's words. None for a false or null of which the spec doesn't say how it is written."""
    if value is None or isinstance(value, bool):
        template = script.if_null if value is None else script.if_true if value else script.if_false
        if template is not None:
            return [word.replace("{key}", name) for word in shlex.split(template)]
    return {"tyro": tyro_words, "hydra": hydra_words}.get(script.flags, argparse_words)(name, value) or None
