"""Checks settings that a program gives, with errors that say what, where and what to do."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from trustlab.errors import InputError
from trustlab.wording import shown, suggestion

Model = TypeVar("Model", bound=BaseModel)


def checked(
    model: type[Model], values: Mapping[str, Any], where: str, spelt: Mapping[str, str] | None = None
) -> Model:
    """`where` is what took the `values`, and `spelt` has the names that they were given under."""
    try:
        return model.model_validate(_named(dict(values)))
    except ValidationError as invalid:
        error = max(invalid.errors(), key=lambda each: each["type"] == "extra_forbidden")
    first, *rest = map(str, error["loc"] or ("",))
    key = ".".join([(spelt or {}).get(first, first), *rest])
    if error["type"] == "extra_forbidden":
        hint = "" if rest else suggestion(first, model.model_fields)
        raise InputError(f'{where} has no setting "{key}"{hint}')
    problem = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if not key:
        raise InputError(f"{where}: {problem}")
    raise InputError(f'"{key}" in {where} can\'t be {shown(error["input"])}: {problem}')


def _named(value: Any) -> Any:
    """Settings name code as `module:name`, so code itself gets such a name, which holds in this process."""
    if isinstance(value, dict):
        return {key: _named(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_named(each) for each in value]
    if not callable(value):
        return value
    globals()[name := f"code_{id(value)}"] = value
    return f"{__name__}:{name}"
