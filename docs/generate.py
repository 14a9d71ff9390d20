"""Writes the parts of the manual that follow from the settings: `python docs/generate.py`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, TypeAdapter

from trustlab.plugin import installed
from trustlab.plugin.defaults import models_in
from trustlab.spec.resolve import section_models
from trustlab.spec.schema import schema
from trustlab.spec.sweep import Outline
from trustlab.sweep.commands.status import bundled_descriptions


def reference() -> str:
    lines = [
        "# Spec reference",
        "",
        "Every key, with its default. [Specs](specs.md) explains how they combine. "
        "`python docs/generate.py` writes this page and [the JSON Schema](spec.schema.json) from the code.",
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
            choices = ", ".join(f"`{figure}`" for figure in installed().figures)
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


def pages() -> dict[str, str]:
    return {"reference.md": reference(), "spec.schema.json": json.dumps(schema(), indent=1) + "\n"}


if __name__ == "__main__":
    for file, content in pages().items():
        Path(__file__).with_name(file).write_text(content, encoding="utf-8")
