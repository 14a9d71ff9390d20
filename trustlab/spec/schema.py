"""The JSON Schema of a spec, for editors to complete and explain its keys."""

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from trustlab.plugin import installed
from trustlab.plugin.settings import EnvSettings
from trustlab.spec.resolve import section_models
from trustlab.spec.sections import Outline

Schema = dict[str, Any]


def schema() -> Schema:
    """It describes every key, but is lenient on values, since many have short forms."""
    plugins, by_section = installed(), section_models()
    models = [Outline, *(model for section in by_section.values() for model in section)]
    references, whole = models_json_schema([(model, "validation") for model in models])
    definitions = whole["$defs"]

    def keys_of(section: Iterable[type[BaseModel]]) -> Schema:
        merged: Schema = {}
        for model in section:
            name = references[model, "validation"]["$ref"].rpartition("/")[2]
            merged = _keys(definitions[name], definitions) | merged
        return merged

    sections = {name: keys_of(section) for name, section in by_section.items()}
    sections["agent"]["preset"] = {"description": "The agent to start from.", "enum": sorted(plugins.presets)}
    sections["env"]["id"] = {
        "description": EnvSettings.model_fields["id"].description,
        "examples": [*filter(None, plugins.tasks), "HalfCheetah-v4"],
    }
    dotted = {key: entry for name, keys in sections.items() for key, entry in _dotted(name, keys).items()}
    described = {key: {"description": entry.get("description", "")} for key, entry in dotted.items()}

    top = keys_of([Outline])
    top["figures"]["items"] = {"enum": list(plugins.figures)}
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
    entry = {
        key: field[key]
        for key in ("description", "default", "enum", "examples")
        if field.get(key) is not None
    }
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
