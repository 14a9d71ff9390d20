"""The settings of a command."""

import re
import shlex
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from trustlab.plugin import Formerly, OpenSettings, Settings

PLACEHOLDER = re.compile(r"\{\{|\}\}|(?<!\$)\{(\+*[A-Za-z_][\w.\-/]*)\}")
_SHELL = {"|", "||", "&&", "&", ";", ">", ">>", "<", "2>", "2>&1", "&>"}


def _as_list(value: Any) -> Any:
    return () if value in (None, "none") else [value] if isinstance(value, str) else value


def _as_words(text: str | None) -> str | None:
    if shlex.split(text or "") and "{key}" not in str(text):
        raise ValueError('write {key} where the name goes, as in "--no-{key}"')
    return text


Names = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
Spelling = Annotated[str | None, AfterValidator(_as_words)]


class ScriptSettings(Settings):
    """How the program is spoken to and understood."""

    flags: Literal["auto", "argparse", "tyro", "hydra", "none"] = "auto"
    """How settings are written where no parser is seen: by default as for `argparse`. `none` writes none."""
    if_true: Spelling = None
    """The words for true where no parser is seen, such as `--{key}=1`."""
    if_false: Spelling = None
    """The words for false where no parser is seen, such as `--no-{key}`. `""` leaves the flag out."""
    if_null: Spelling = None
    """The same for null."""
    unchecked: Names = ()
    """Keys that the script reads or converts by itself, so that its parser isn't asked. `*` is any text."""
    seed: Names = ("seed",)
    """The name or names that the seed is given under, or `none`."""
    rename: dict[str, str] = Field(default={})
    """For a key under `agent`, the name that the program knows it by, where that can't be a key."""
    sources: Annotated[Literal["distinct", "ranked"], Formerly("ranked")] = "distinct"
    """`ranked` pools a name's values in all printed lines, or all CSV files. `distinct` keeps them apart."""
    pattern: str | None = None
    """A regular expression for printed lines, in place of `name=value`. Its named groups are metrics."""
    step: str | None = None
    """The reported value that counts steps, if it has no usual name. `reports` counts the reports."""
    files: Names = ()
    """Files and folders that count as read by every run, such as those that a server reads for it."""
    shared: Names = ()
    """Files and folders of yours that runs may really write, and so share, such as a cache."""

    @field_validator("pattern")
    @classmethod
    def _has_groups(cls, pattern: str | None) -> str | None:
        try:
            if pattern is not None and not re.compile(pattern).groupindex:
                raise ValueError(r"name each metric's group, as in reward: (?P<return>\S+)")
        except re.error as error:
            raise ValueError(f"it is no regular expression: {error}") from None
        return pattern


class CommandSettings(OpenSettings):
    """Any program. Further keys become its flags."""

    kind: Literal["command"] = "command"

    command: str | tuple[Annotated[str, Field(coerce_numbers_to_str=True)], ...]
    """The program and its arguments, as a line or a list. No shell is involved."""
    script: ScriptSettings = ScriptSettings()
    """How the program is spoken to and understood."""

    @field_validator("command")
    @classmethod
    def _needs_no_shell(cls, command: str | tuple[str, ...]) -> str | tuple[str, ...]:
        words = shlex.split(command) if isinstance(command, str) else command
        if not words or any("\0" in word for word in words):
            raise ValueError("name a program and its arguments, such as python train.py")
        if isinstance(command, str) and _SHELL & set(shlex.split(command, posix=False)):
            raise ValueError("no shell runs it, so there are no pipes or redirections: put those in a script")
        if re.match(r"\w+=", words[0]):
            raise ValueError(f"no shell runs it, so set a variable as in: env {words[0]} ...")
        return command

    @model_validator(mode="after")
    def _refuse_a_seed(self) -> Self:
        for name in {"seed", *self.script.seed} & dict(self.leaves()).keys():
            raise ValueError(f'the program is given "{name}" from "seeds"; set it there')
        return self

    @property
    def words(self) -> list[str]:
        return shlex.split(self.command) if isinstance(self.command, str) else list(self.command)

    def leaves(self) -> Iterator[tuple[str, Any]]:
        """The program's settings by dotted key."""
        return _leaves(self.keywords)

    def local_files(self) -> list[str]:
        values = dict(self.leaves())
        words = [
            PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), word) for word in self.words
        ]
        module = words[words.index("-m") + 1].partition(".")[0] if "-m" in words[:-1] else None
        named = [text.rpartition("=")[2] for text in (*words, *values.values()) if isinstance(text, str)]
        return [*([f"{module}.py", module] if module else []), *named, *self.script.files]

    def further_files(self) -> list[str]:
        return list(self.script.files)


def _leaves(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
