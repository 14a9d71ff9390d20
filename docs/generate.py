"""Writes the parts of the manual that follow from the code: `python docs/generate.py`."""

import inspect
import json
import pkgutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import griffe
from cyclopts import Argument
from pydantic import BaseModel, TypeAdapter

from trustlab.cli import application
from trustlab.plugin import installed
from trustlab.plugin.defaults import models_in
from trustlab.spec.resolve import section_models
from trustlab.spec.schema import schema
from trustlab.spec.sweep import Outline
from trustlab.sweep.commands.status import bundled_descriptions

DOCS = Path(__file__).parent
NOTE = "`python docs/generate.py` writes this page from the code."
PUBLIC = (
    "trustlab",
    "trustlab.notebook.sweep",
    "trustlab.algorithms",
    "trustlab.rllib",
    "trustlab.envs.corruptions",
    "trustlab.envs.repair",
    "trustlab.envs.advisor.single",
    "trustlab.mtr.parts",
    "trustlab.plugin",
    "trustlab.plugin.figures",
    "trustlab.plugin.commands",
    "trustlab.streams",
)
"""The modules whose `__all__` is the Python interface."""


def keys() -> str:
    """The page of keys, from the settings' models."""
    lines = [
        "# Keys",
        "",
        "Every key of a spec, with its default. [Writing a spec](../guides/specs.md) explains how they "
        f"combine, and [the JSON Schema](../spec.schema.json) has them for editors. {NOTE}",
        *table("The top level", Outline, ""),
    ]
    envs = {name: task.settings for name, task in installed().tasks.items() if name}
    names = {model: f"`{name}`" for name, model in envs.items()}
    names |= {model.evaluation: f"`{name}`" for name, model in envs.items()}
    names |= {model: f"kind `{kind}`" for kind, model in installed().agents.items()}
    for section, models in section_models().items():
        for model in models:
            of = f": {names.get(model, 'any Gymnasium environment')}" if section != "train" else ""
            lines += table(f"`{section}`{of}", model, f"{section}.")
    lines += ["", "## Presets", "", "| Preset | Kind | Sets |", "|---|---|---|"]
    for name, keys in installed().presets.items():
        sets = ", ".join(f"`{key}: {shown(value)}`" for key, value in keys.items() if key != "kind")
        lines.append(f"| `{name}` | `{keys['kind']}` | {sets} |")
    lines += ["", "## Figures", "", "| In `figures` | What it draws |", "|---|---|"]
    for name, figure in installed().figures.items():
        summary = (inspect.getdoc(pkgutil.resolve_name(figure.draw)) or "").split("\n\n")[0]
        lines.append(f"| `{name}` | {' '.join(summary.split())} |")
    lines += ["", "## Bundled sweeps", "", "| Name | What it is for |", "|---|---|"]
    lines += [f"| `{name}` | {purpose} |" for name, purpose in bundled_descriptions().items()]
    return "\n".join(lines) + "\n"


def table(title: str, model: type[BaseModel], prefix: str) -> list[str]:
    return ["", f"## {title}", "", "| Key | Default | Meaning |", "|---|---|---|", *rows(model, prefix)]


def rows(model: type[BaseModel], prefix: str) -> Iterator[str]:
    for name, field in model.model_fields.items():
        if name == "kind":
            continue
        nested = list(models_in(field.annotation))
        grouped = field.is_required() or field.default is None or isinstance(field.default, BaseModel)
        default = (
            "required"
            if field.is_required() and model is not Outline
            else ""
            if grouped
            else f"`{shown(field.default)}`"
        )
        choices = ", ".join(f"`{choice}`" for choice in choices_in(field.annotation))
        if (model, name) == (Outline, "figures"):
            choices = "[these](#figures)"
        meaning = " ".join((field.description or "").split()) + (f" Choices: {choices}." if choices else "")
        yield f"| `{prefix}{name}` | {default} | {meaning} |"
        for inner in nested:
            yield from rows(inner, f"{prefix}{name}{'[]' * (get_origin(field.annotation) is tuple)}.")


def choices_in(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) is Literal:
        yield from get_args(annotation)
    else:
        for argument in get_args(annotation):
            yield from choices_in(argument)


def shown(value: Any) -> str:
    return json.dumps(TypeAdapter(Any).dump_python(value, mode="json")).replace('"', "")


def commands() -> str:
    """The page of commands, from what `--help` shows."""
    app = application()
    lines = [
        "# Commands",
        "",
        "`trustlab COMMAND --help` shows the same, and `trustlab --install-completion` has the shell "
        "complete them. [Running a sweep](../guides/running.md#exit-status-and-variables) gives the exit "
        f"statuses and the environment variables. {NOTE}",
    ]
    for name in (name for name in app if not name.startswith("-")):
        arguments = app[name].assemble_argument_collection(default_parameter=app.default_parameter)
        usage = " ".join(
            spelling(each) if each.required else f"[{spelling(each)}]"
            for each in arguments
            if each.required or each.is_positional_only()
        )
        command = f"trustlab {name} {usage}".strip()
        lines += ["", f"## {name}", "", inspect.getdoc(app[name].default_command) or ""]
        lines += ["", "```text", f"{command} [OPTIONS]", "```", "", "| Argument | Meaning |", "|---|---|"]
        lines += [f"| `{spelling(each)}` | {argument_help(each)} |" for each in arguments]
    return "\n".join(lines) + "\n"


def spelling(argument: Argument) -> str:
    if argument.is_positional_only():
        return argument.name.upper() + "..." * (get_origin(argument.hint) is list)
    return ", ".join(argument.names) + ("" if argument.is_flag() else f" {argument.name.strip('-').upper()}")


def argument_help(argument: Argument) -> str:
    text = (argument.parameter.help or "").replace("*", r"\*")
    if choices := argument.get_choices():
        text += f" Choices: {', '.join(f'`{choice}`' for choice in choices)}."
    if not (argument.required or argument.is_flag() or argument.field_info.default is None):
        text += f" By default `{argument.field_info.default}`."
    return text


def python() -> str:
    """The page of the Python interface, from the docstrings, which are read without importing them."""
    package = griffe.load(
        "trustlab",
        search_paths=[DOCS.parent],
        docstring_parser="google",
        docstring_options={"warnings": False},
    )
    modules = [package.modules_collection[name] for name in PUBLIC]
    exported = {module[name].canonical_path for module in modules for name in module.exports or ()}
    lines = ["# Python interface", "", f"Every public name. Any other is internal. {NOTE}"]
    for module in modules:
        lines += ["", f"## `{module.path}`", *docstring(module)]
        for name in module.exports or ():
            lines += ["", f"### `{name}`", *entry(module[name], exported)]
    return "\n".join(lines) + "\n"


def entry(member: griffe.Object, exported: set[str]) -> Iterator[str]:
    yield from ["", "```python", signature(member), "```", *docstring(member)]
    if not member.is_class:
        return
    # What it inherits from a public class is described there.
    elsewhere = {name for base in member.mro() if base.path in exported for name in base.all_members}
    shown = [
        each
        for name, each in member.all_members.items()
        if not name.startswith("_") and each.docstring and (name in member.members or name not in elsewhere)
    ]
    if attributes := [each for each in shown if each.is_attribute]:
        yield from ["", *(item(each.name, each.docstring.parsed[0].value) for each in attributes)]
    for method in (each for each in shown if each.is_function):
        yield from ["", f"#### `{member.name}.{method.name}`", *entry(method, exported)]


def signature(member: griffe.Object) -> str:
    if member.is_class and "__init__" not in member.members:
        return f"class {member.name}({', '.join(map(str, member.bases))})".removesuffix("()")
    if member.is_attribute:
        return f"{member.name} = {member.value}"
    words = []
    for parameter in member.parameters:
        kind = parameter.kind.name
        stars = {"var_positional": "*", "var_keyword": "**"}.get(kind, "")
        if kind == "keyword_only" and not any(word.startswith("*") for word in words):
            words.append("*")
        if parameter.annotation:  # Not `self`.
            default = "" if stars or parameter.default is None else f" = {parameter.default}"
            words.append(f"{stars}{parameter.name}: {parameter.annotation}{default}")
    name = f"class {member.name}" if member.is_class else member.name
    returns = "" if member.is_class else f" -> {member.returns}"
    line = f"{name}({', '.join(words)}){returns}"
    wrapped = "".join(f"    {word},\n" for word in words)
    return line if len(line) <= 80 else f"{name}(\n{wrapped}){returns}"


def docstring(member: griffe.Object) -> Iterator[str]:
    for section in member.docstring.parsed if member.docstring else ():
        kind = section.kind.value
        yield ""
        if kind == "text":
            yield section.value
        elif kind == "admonition":  # Such as `Example:`.
            text = section.value.description
            yield from [f"**{section.title}**", "", *(["```pycon", text, "```"] if ">>>" in text else [text])]
        elif kind in ("returns", "yields"):
            yield f"**{kind.title()}:** " + " ".join(
                " ".join(each.description for each in section.value).split()
            )
        else:
            yield from [f"**{kind.title()}**", ""]
            for each in section.value:
                yield item(each.annotation if kind == "raises" else each.name, each.description)


def item(name: object, text: str) -> str:
    return f"- `{name}`: {' '.join(text.split())}"


def pages() -> dict[str, str]:
    return {
        "reference/keys.md": keys(),
        "reference/commands.md": commands(),
        "reference/python.md": python(),
        "spec.schema.json": json.dumps(schema(), indent=1) + "\n",
    }


if __name__ == "__main__":
    for file, content in pages().items():
        (DOCS / file).write_text(content, encoding="utf-8")
