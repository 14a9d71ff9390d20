"""A run's command line."""

import json
import re
from pathlib import Path
from typing import Any, cast

from trustlab.errors import InputError
from trustlab.plugin import Run
from trustlab.trainers.command import flags
from trustlab.trainers.command.settings import PLACEHOLDER, CommandSettings
from trustlab.wording import suggestion

SETTINGS_FILE = "settings.json"
_WHOLE = {"{flags}", "${args_json}", *flags.WANDB}
"""The words that stand for all settings."""


class CommandLine:
    """Without a folder, as in a preview, the run's is written as its variable."""

    def __init__(self, run: Run) -> None:
        self._agent = agent = cast(CommandSettings, run.settings.agent)
        folder, env = run.folder or Path("$TRUSTLAB_RUN_DIR"), run.settings.env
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
        filled = {word: self._fill(word, strict=True) for word in written if word not in _WHOLE}
        placed, self.used = self.used, self.used | in_values
        rest = [(self._renamed(key), self._fill(value)) for key, value in agent.leaves() if key not in placed]
        rest += [(name, run.seed) for name in agent.script.seed if "seed" not in placed]
        code = (
            run.project and run.project.copy_of(name) for name in agent.local_files() if name.endswith(".py")
        )
        style = flags.style(agent.script.flags, [path for path in code if path])

        self.words: list[str] = []
        for word in written + ["{flags}"] * ("json" not in self.used and not _WHOLE & set(written)):
            if word == "${args_json}":
                self.words.append(json.dumps(self.config))
            elif word in flags.WANDB:
                self.words += [each for item in self.config.items() for each in flags.WANDB[word](*item)]
            elif word == "{flags}":
                self.words += [each for item in rest for each in style(*item)]
            else:
                self.words.append(filled[word])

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
        """In a setting, braces that are no placeholder stay as they are."""

        def replacement(found: re.Match[str]) -> str:
            if found[1] in self._known:
                self.used.add(found[1])
                return flags.text(self._known[found[1]])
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
