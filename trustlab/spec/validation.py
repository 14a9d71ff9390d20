"""Checking a document against a model, with errors that say what, where and what to do."""

from difflib import get_close_matches
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from trustlab.plugin.defaults import models_in
from trustlab.spec.document import Document, Key
from trustlab.wording import shown, suggestion

Model = TypeVar("Model", bound=BaseModel)


def validate(model: type[Model], document: Document, section: str = "") -> Model:
    """`section` is the key that the document sits under in a spec."""
    try:
        return model.model_validate(document.value)
    except ValidationError as invalid:
        # A misspelt key explains a missing one, and in a union the branch that got furthest is the one meant.
        error = max(
            invalid.errors(),
            key=lambda e: (e["type"] == "extra_forbidden", len(_written(document.value, e["loc"]))),
        )
    key = _written(document.value, error["loc"])
    if error["type"] == "missing":
        raise document.refuse(key, f'"{_dotted(section, (*key, error["loc"][-1]))}" is missing')
    if error["type"] == "extra_forbidden":
        inside = _dotted(section, key[:-1])
        hint = _typing_slip(str(key[-1])) or suggestion(
            str(key[-1]), _known(model, key[:-1]), f"{inside}." if inside else ""
        )
        raise document.refuse(key, f'unknown key "{_dotted(section, key)}"{hint}')
    problem = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if error["type"] == "literal_error":
        choices = error["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        problem += "".join(
            f'; did you mean "{c}"?' for c in get_close_matches(str(error["input"]), choices, 1)
        )
    if isinstance(error["input"], dict) and error["type"] == "value_error":
        raise document.refuse(key, f"{_dotted(section, key) or 'the spec'}: {problem}")
    raise document.refuse(key, f'"{_dotted(section, key)}" can\'t be {shown(error["input"])}: {problem}')


def _typing_slip(key: str) -> str:
    if key.isdigit():
        return " (a comma ends a value here: write numbers as 400000 or 0.5)"
    return " (put a space after the colon)" if ":" in key else ""


def _dotted(section: str, key: Key) -> str:
    parts = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)
    return f"{section}{parts}".lstrip(".")


def _written(value: Any, location: Key) -> Key:
    """The steps of a pydantic location that are in the document, which leaves out unions' branch names."""
    key: list[str | int] = []
    for step in location:
        in_list = isinstance(value, list | tuple) and isinstance(step, int) and step < len(value)
        if in_list or (isinstance(value, dict) and step in value):
            key.append(step)
            value = value[step]
    return tuple(key)


def _known(model: type[BaseModel], key: Key) -> set[str]:
    models = [model]
    for step in key:
        fields = [m.model_fields[step] for m in models if isinstance(step, str) and step in m.model_fields]
        models = [inner for field in fields for inner in models_in(field.annotation)] or models
    return {name for m in models for name in m.model_fields} - {"kind"}
