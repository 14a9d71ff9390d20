"""The adapters to parsers of `key=value`: Hydra, OmegaConf and Sacred."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from typing import Any

from .line import State
from .reading import Option, Parser, Reading, holds_settings, parsing
from .values import UNKNOWN, coerce, hydra_text, is_whole, value_at


class Hydra(Parser):
    """It refuses unknown keys itself. `compose` gives the config under some overrides."""

    dashes = False

    def __init__(self, loader: Any, compose: Callable[[list[str]], Any], args: list[str]) -> None:
        self._loader, self._compose, self._args = loader, compose, args

    def option(self, name: str, value: Any) -> Option | None:
        path, meant = name.lstrip("+~").split("."), value
        choices = (
            self._loader.get_group_options("/".join(path[:-1])) if path[1:] and path[-1] == "name" else []
        )
        if choices and (value in choices or self._default(path) in choices):
            name, path = name[: -len(".name")], path[:-1]
        elif any(map(is_whole, value if isinstance(value, list) else [value])):
            value = coerce(value, self._default(path))
        checked = not name.startswith(("~", "hydra")) and "@" not in name
        return Option(
            meant,
            [[f"{name}={hydra_text(value)}"]],
            lambda config: _value_in(config, path, value) if checked else UNKNOWN,
        )

    def _default(self, path: list[str]) -> Any:
        """Under the command's own overrides, and the groups that the settings choose."""
        if not hasattr(self, "_defaults"):
            args, groups = list(self._args), []
            for setting in State.line.settings:
                if place := setting.find(args):
                    del args[place]
                    group = setting.name[: -len(".name")] if setting.name.endswith(".name") else setting.name
                    if setting.value in self._loader.get_group_options(group.lstrip("+").replace(".", "/")):
                        groups.append(f"{group}={setting.value}")
            try:
                self._defaults = _plain_config(self._compose(args + groups))
            except Exception:
                self._defaults = {}
        return value_at(self._defaults, path)


def _plain_config(config: Any) -> Any:
    return sys.modules["omegaconf"].OmegaConf.to_container(config, resolve=False)


def _value_in(config: Any, path: list[str], value: Any) -> Any:
    """Where a group was chosen, its content lies in place of its name."""
    found = value_at(config, path)
    return UNKNOWN if isinstance(found, dict) and not isinstance(value, dict) else found


def hook_hydra(module: Any) -> None:
    inner = module.ConfigLoaderImpl.load_configuration

    def load(loader: Any, config_name: Any, overrides: list[str], *more: Any, **keywords: Any) -> Any:
        def compose(args: list[str]) -> Any:
            return inner(loader, config_name, args, *more, **keywords)

        if not holds_settings(overrides):
            return compose(overrides)
        with parsing():
            asked = Hydra(loader, compose, overrides)
            reading = Reading(asked, overrides)
            with parsing(muted=True):
                config = compose(reading.args)
            reading.confirm(_plain_config(config))
        return config

    module.ConfigLoaderImpl.load_configuration = load


class Assignments(Parser):
    """Takes any key as `key=value`, with the value as `write` has it."""

    dashes = False

    def __init__(self, write: Callable[[Any], str]) -> None:
        self._write = write

    def option(self, name: str, value: Any) -> Option | None:
        word = f"{name}={self._write(coerce(value))}"
        return Option(value, [[word]], lambda config: value_at(config, name.split(".")))


def hook_omegaconf(module: Any) -> None:
    inner = module.BaseContainer.merge_with_dotlist

    def merge(config: Any, dotlist: Any) -> None:
        if not isinstance(dotlist, (list, tuple)) or not holds_settings(dotlist):
            return inner(config, dotlist)
        with parsing():
            reading = Reading(Assignments(json.dumps), dotlist)
            inner(config, reading.args)
            reading.confirm(_plain_config(config))
        return None

    module.BaseContainer.merge_with_dotlist = merge


def hook_sacred(module: Any) -> None:
    """It parses its command line first, and makes a run's config of it later."""
    owner, readings = module.Experiment, []
    run, create = owner.run_commandline, owner._create_run

    def run_commandline(experiment: Any, argv: Any = None) -> Any:
        argv = sys.argv if argv is None else argv
        if not isinstance(argv, list) or not holds_settings(argv[1:]):
            return run(experiment, argv)
        with parsing():
            readings.append(reading := Reading(Assignments(repr), argv[1:]))
        line, args = State.line, reading.args
        if "with" not in args:
            for words in (args, line.words):
                words.insert(
                    min(place.start for each in line.settings if (place := each.find(words))), "with"
                )
        return run(experiment, [argv[0], *args])

    def create_run(*arguments: Any, **keywords: Any) -> Any:
        with parsing():
            made = create(*arguments, **keywords)
            while readings:
                readings.pop().confirm(made.config)
        return made

    owner.run_commandline, owner._create_run = run_commandline, create_run
