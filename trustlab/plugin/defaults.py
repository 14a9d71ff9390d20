"""The defaults that a sweep was started with. It keeps them for life, so those of new sweeps may change."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import Any, get_args

from pydantic import BaseModel
from pydantic_core import to_jsonable_python


@dataclass(frozen=True)
class Formerly:
    """Marks a new setting whose default isn't what sweeps did before the setting existed.

    Attributes:
        value: What the setting is in sweeps that were stored earlier.

    Example:
        This scales in new sweeps, and not in earlier ones.

        >>> from typing import Annotated
        >>> from trustlab.plugin import Settings
        >>> class Inputs(Settings):
        ...     scale: Annotated[bool, Formerly(False)] = True
        >>> Inputs().scale
        True
    """

    value: Any


@dataclass(frozen=True, eq=False)
class Defaults:
    """A setting that isn't listed here is newer than the sweep. Format 1 listed none.

    Such a setting has its former value, and while it does it is no part of an id. So a sweep's ids outlast
    new settings as well as new defaults.
    """

    settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By model and key."""
    presets: dict[str, dict[str, Any]] = field(default_factory=dict)
    sources: dict[str, dict[str, str]] = field(default_factory=dict)
    """The files that an id names in place of the present ones, by `RunSettings.task_and_agent`: data from
    before an edit that was accepted, or the code that ids covered in format 1."""

    def including(self, models: Iterable[type[BaseModel]], presets: Mapping[str, Any]) -> "Defaults":
        """With today's defaults for those of the models and presets that it doesn't list yet."""
        today = {_name(model): _defaults(model) for model in _with_nested(models)}
        return replace(
            self, settings=today | self.settings, presets=to_jsonable_python(presets) | self.presets
        )

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Settings that are made meanwhile take these defaults."""
        token = APPLIED.set(self)
        try:
            yield
        finally:
            APPLIED.reset(token)

    @lru_cache(maxsize=1024)  # noqa: B019  Every validation asks.
    def changed(self, model: type[BaseModel]) -> dict[str, Any]:
        """The defaults of that model that aren't today's."""
        today, then = _defaults(model), _former(model) | self.settings.get(_name(model), {})
        nested: dict[str, Any] = {key: type(each.default) for key, each in model.model_fields.items()}
        return {
            key: then[key]
            for key in today
            if then[key] != today[key] or (issubclass(nested[key], BaseModel) and self.changed(nested[key]))
        }

    def dump(self, settings: BaseModel, listed: bool) -> dict[str, Any]:
        """The settings that differ from these defaults, and with `listed` all that are listed here too."""

        def trim(value: Any, dumped: Any) -> Any:
            if isinstance(value, list | tuple) and isinstance(dumped, list):
                return [trim(*pair) for pair in zip(value, dumped, strict=True)]
            if isinstance(value, dict) and isinstance(dumped, dict):
                return {key: trim(value.get(key), each) for key, each in dumped.items()}
            if not (isinstance(value, BaseModel) and isinstance(dumped, dict)):
                return dumped
            model = type(value)
            known, then = self.settings.get(_name(model), {}), _defaults(model) | self.changed(model)
            return {
                key: trim(getattr(value, key) if key in model.model_fields else None, each)
                for key, each in dumped.items()
                if key not in then or (listed and key in known) or not _is(getattr(value, key), then[key])
            }

        with self.applied():
            return dict(trim(settings, settings.model_dump(mode="json")))


APPLIED: ContextVar[Defaults | None] = ContextVar("defaults", default=None)


def models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from models_in(argument)


def _with_nested(models: Iterable[type[BaseModel]]) -> list[type[BaseModel]]:
    found = list(dict.fromkeys(models))
    for model in found:
        nested = (each for about in model.model_fields.values() for each in models_in(about.annotation))
        found += [each for each in dict.fromkeys(nested) if each not in found]
    return found


def _name(model: type[BaseModel]) -> str:
    return f"{model.__module__.partition('.')[0]}.{model.__name__}"


@cache
def _defaults(model: type[BaseModel]) -> dict[str, Any]:
    return {
        key: _written(about.get_default(call_default_factory=True))
        for key, about in model.model_fields.items()
        if not (about.is_required() or about.exclude)
    }


@cache
def _former(model: type[BaseModel]) -> dict[str, Any]:
    marks = ((key, mark) for key, about in model.model_fields.items() for mark in about.metadata)
    return _defaults(model) | {key: _written(mark.value) for key, mark in marks if isinstance(mark, Formerly)}


def _written(value: Any) -> Any:
    """As a spec would give it. A model's own defaults are left out, since they are listed under its name."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_unset=True)
    return (
        [_written(each) for each in value] if isinstance(value, list | tuple) else to_jsonable_python(value)
    )


def _is(value: Any, written: Any) -> bool:
    if isinstance(value, BaseModel):
        return written is not None and value == type(value).model_validate(written)
    if isinstance(value, list | tuple) and isinstance(written, list):
        return len(value) == len(written) and all(map(_is, value, written))
    return bool(to_jsonable_python(value) == written)
