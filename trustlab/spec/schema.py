"""The JSON Schema of a spec, for editors to complete and explain its keys."""

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from trustlab.spec.base import EnvSettings
from trustlab.spec.gym import CORRUPTIONS, GymSettings
from trustlab.spec.resolve import AGENTS, ENVS, PRESETS
from trustlab.spec.run import Train
from trustlab.spec.sweep import Outline

Schema = dict[str, Any]
ENV_MODELS: list[type[EnvSettings]] = [*ENVS.values(), GymSettings]
EVALUATIONS = [env.evaluation for env in ENV_MODELS if env.evaluation.model_fields]
SECTION_MODELS: dict[str, list[Any]] = {
    "env": ENV_MODELS,
    "agent": list(AGENTS.values()),
    "train": [Train],
    "eval": EVALUATIONS,
}


def schema() -> Schema:
    """It describes every key, but is lenient on values, since many have short forms."""
    models = [Outline, *(model for section in SECTION_MODELS.values() for model in section)]
    definitions = models_json_schema([(model, "validation") for model in models])[1]["$defs"]

    def keys_of(section: Iterable[type[BaseModel]]) -> Schema:
        merged: Schema = {}
        for model in section:
            merged = _keys(definitions[model.__name__], definitions) | merged
        return merged

    sections = {name: keys_of(section) for name, section in SECTION_MODELS.items()}
    sections["agent"]["preset"] = {"description": "The agent to start from.", "enum": sorted(PRESETS)}
    sections["env"]["id"] = {"description": GymSettings.__doc__, "examples": [*ENVS, "HalfCheetah-v4"]}
    sections["env"]["corruption"]["examples"] = list(CORRUPTIONS)
    dotted = {key: entry for name, keys in sections.items() for key, entry in _dotted(name, keys).items()}
    described = {key: {"description": entry.get("description", "")} for key, entry in dotted.items()}

    top = keys_of([Outline])
    for name, keys in sections.items():
        top[name]["properties"] = keys
    top["arms"]["additionalProperties"] = {"properties": described}
    top["grid"]["properties"] = described
    top["search"]["properties"] |= described
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A trustlab spec",
        "type": "object",
        "properties": top,
        "patternProperties": {rf"^({'|'.join(sections)})\.": {}},
        "additionalProperties": False,
    }


def _keys(model: Schema, definitions: Schema) -> Schema:
    return {name: _entry(field, definitions) for name, field in model["properties"].items() if name != "kind"}


def _entry(field: Schema, definitions: Schema) -> Schema:
    entry = {key: field[key] for key in ("description", "default", "enum") if field.get(key) is not None}
    if field.get("type") in ("boolean", "integer"):
        entry["type"] = field["type"]
    for option in (field, *field.get("anyOf", ())):
        nested = definitions.get(option.get("$ref", "").rpartition("/")[2], {})
        if "properties" in nested:
            entry["properties"] = _keys(nested, definitions)
        if choices := option.get("items", {}).get("enum"):
            entry["items"] = {"enum": choices}
    return entry


def _dotted(prefix: str, keys: Schema) -> Schema:
    dotted: Schema = {}
    for name, entry in keys.items():
        dotted |= {f"{prefix}.{name}": entry} | _dotted(f"{prefix}.{name}", entry.get("properties", {}))
    return dotted
