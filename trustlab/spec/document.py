"""A spec as it is written: values that know their lines, and how they are parsed, merged and validated."""

import io
import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from difflib import get_close_matches
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent, ScalarEvent
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from trustlab.errors import InputError
from trustlab.plugin import installed
from trustlab.plugin.defaults import models_in
from trustlab.secrets import is_secret_name
from trustlab.wording import shown, suggestion

MAX_BYTES = 256_000
MAX_DEPTH = 30
MAX_VALUES = 200_000
"""Counted with every alias written out."""

PASTED_SPACE = re.compile("(^|[:-])\xa0|\xa0$")
"""Web pages indent with no-break spaces, which YAML takes for letters."""

Key = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)

SHORTHANDS: dict[Key, str] = {("env",): "id", ("agent",): "preset"}
"""A section written as one word stands for this key of it. Anywhere else, for `name`."""


@dataclass(frozen=True)
class Document:
    """A value, and where its parts were written, such as `bonus.yaml line 7`."""

    value: Any
    places: dict[Key, str]

    def place(self, key: Key) -> str:
        """Where `key` was written, or else the nearest thing around it."""
        while key not in self.places:
            key = key[:-1]
        return self.places[key]

    def __getitem__(self, key: str | int) -> "Document":
        inside = {path[1:]: place for path, place in self.places.items() if path[:1] == (key,)}
        return Document(self.value[key], {(): self.places[()], **inside})

    def under(self, key: str | int) -> "Document":
        """This as the one entry of a mapping."""
        inside = {(key, *path): place for path, place in self.places.items()}
        return Document({key: self.value}, {(): self.places[()], **inside})

    def refuse(self, key: Key, problem: str) -> InputError:
        """The error to raise for a problem with what is written at `key`."""
        return InputError(f"{self.place(key)}: {problem}")


def as_document(value: Any, source: str) -> Document:
    """A value that came from no file."""
    return Document(value, {(): source})


def parse(text: bytes | str, source: str, yaml_1_1: bool = False) -> Document:
    """In YAML 1.1, `yes` and `off` are booleans, `010` is 8 and `1:30` is 90. `1e-4` is a number in both."""
    if len(text) > MAX_BYTES:
        raise InputError(f"{source}: a spec may be at most {MAX_BYTES:,} bytes")
    try:
        _scan(text, source)
        places: dict[Key, str] = {(): source}
        _locate(root := _yaml().compose(text), (), source, places)
        if yaml_1_1:
            _read_as_1_1(root)
            return Document(_plain(_yaml().constructor.construct_document(root)), places)
        return Document(_plain(_yaml().load(text)), places)
    except DuplicateKeyError as error:
        key = error.problem.split('"')[1]
        raise InputError(f'{_line(source, error)}: "{key}" is given twice; keep one') from None
    except MarkedYAMLError as error:
        problem = f"{error.problem}, {error.context}" if error.context else error.problem
        line = error.problem_mark and (error.problem_mark.get_snippet(indent=0, max_length=1000) or "")
        if any(map(is_secret_name, re.findall(r"([\w.-]+)\s*:", line or ""))):
            problem = "put the secret in quotes"  # The parser's own words may repeat it.
        hint = "; indent with spaces, not tabs" if "'\\t'" in problem else ""
        raise InputError(f"{_line(source, error)}: not valid YAML: {problem}{hint}") from None
    except ReaderError as error:
        raise InputError(f"{source}: not text ({error.reason}); save it as UTF-8") from None
    except (YAMLError, ValueError, TypeError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{source}: not valid YAML: {error}") from None


def as_yaml(value: Any) -> str:
    """With keys in their own order."""
    yaml, text = _yaml(), io.StringIO()
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.width = 110
    yaml.dump(value, text)
    return text.getvalue()


def _yaml() -> YAML:
    return YAML(typ="safe", pure=True)


def _line(source: str, error: MarkedYAMLError) -> str:
    return f"{source} line {(error.problem_mark or error.context_mark).line + 1}"


def _scan(text: bytes | str, source: str) -> None:
    depth = 0
    for event in _yaml().parse(text):
        depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise InputError(f"{source} line {event.start_mark.line + 1}: nested over {MAX_DEPTH} deep")
        if isinstance(event, ScalarEvent) and not event.style and PASTED_SPACE.search(event.value):
            raise InputError(
                f"{source} line {event.start_mark.line + 1}: make its no-break spaces plain ones"
            )


def _locate(node: Node | None, key: Key, source: str, places: dict[Key, str]) -> None:
    if len(key) > MAX_DEPTH or len(places) > MAX_VALUES:
        raise InputError(f"{source}: its aliases expand past {MAX_VALUES:,} values or {MAX_DEPTH} levels")
    children: list[tuple[str | int, Node, Node]] = []
    if isinstance(node, MappingNode):
        children = [(str(name.value), name, child) for name, child in node.value]
    elif isinstance(node, SequenceNode):
        children = [(index, child, child) for index, child in enumerate(node.value)]
    for name, marked, child in children:
        if (*key, name) not in places:  # Loading reports the duplicate.
            places[*key, name] = f"{source} line {marked.start_mark.line + 1}"
            _locate(child, (*key, name), source, places)


def _read_as_1_1(node: Node) -> None:
    """Values only, since keys are text."""
    if not isinstance(node, ScalarNode):
        for child in node.value:
            _read_as_1_1(child[1] if isinstance(node, MappingNode) else child)
        return
    if (
        node.style
        or node.end_mark.index - node.start_mark.index > len(node.value) + len(node.anchor or "") + 2
    ):
        return  # It is quoted, or has a tag.
    kind, text, digits = "", node.value, node.value.replace("_", "")
    if re.fullmatch("[yY]es|YES|[nN]o|NO|[oO]n|ON|[oO]ff|OFF", text):
        kind, text = "bool", str(text.lower() in ("yes", "on"))
    elif re.fullmatch("[-+]?0[0-9_]+", text):
        kind, text = ("str", text) if {"8", "9"} & {*text} else ("int", str(int(digits, 8)))
    elif re.fullmatch("[1-9][0-9_]*(:[0-5]?[0-9])+", text):
        kind, text = "int", str(sum(int(part) * 60**n for n, part in enumerate(digits.split(":")[::-1])))
    if kind:
        node.tag, node.value = f"tag:yaml.org,2002:{kind}", text


def _plain(value: Any) -> Any:
    """JSON values only: keys and dates are the text that they look like."""
    if isinstance(value, dict):
        return {_plain(str(key)): _plain(child) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(child) for child in value]
    if isinstance(value, str):  # JSON writes a character such as an emoji as two escapes.
        return value.encode("utf-16", "surrogatepass").decode("utf-16")
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, bytes | set):
        raise TypeError("sets and binary values can't be settings")
    return value


def overlay(base: Document, over: Document) -> Document:
    """`base` with `over` merged in, as presets, arms, grids and `--set` all are.

    Mappings merge, anything else replaces, and dots in keys nest.
    """
    places = dict(base.places)
    return Document(_merge(base.value, over, (), places), places)


def _merge(old: Any, over: Document, key: Key, places: dict[Key, str]) -> Any:
    new, word = over.value, SHORTHANDS.get(key, "name")
    if isinstance(new, str) and (key in SHORTHANDS or (isinstance(old, dict) and word in old)):
        over = Document({word: new}, over.places)
    elif not isinstance(new, dict):
        for stale in [path for path in places if path[: len(key)] == key]:
            del places[stale]
        places.update({(*key, *path): place for path, place in over.places.items()})
        return new
    merged = dict(old) if isinstance(old, dict) else {word: old} if isinstance(old, str) else {}
    places.setdefault(key, over.places[()])
    for dotted in over.value:
        name, _, rest = dotted.partition(".")
        if key == ("agent",) and name in selectors() and _replaces(name, merged):
            merged = {kept: value for kept, value in merged.items() if kept in over.value}
        child = over[dotted].under(rest) if rest else over[dotted]
        merged[name] = _merge(merged.get(name), child, (*key, name), places)
    return merged


def flatten(section: Document) -> dict[str, Document]:
    """The leaves of nested mappings, by dotted key."""
    leaves = {}
    for name, value in section.value.items():
        if isinstance(value, dict) and value:
            leaves.update({f"{name}.{rest}": leaf for rest, leaf in flatten(section[name]).items()})
        else:
            leaves[name] = section[name]
    return leaves


def selectors() -> set[str]:
    """The keys of `agent` that say what trains. One agent's keys mean nothing to another."""
    return {"preset", *installed().selectors}


def chosen_by(keys: Collection[str]) -> str | None:
    """The one of an agent's `keys` that chooses its trainer. A function may have a key called `command`."""
    present = [kind for kind in installed().selectors if kind in keys]
    staying = (kind for kind in present if not any(_gives_way(kind, other) for other in present))
    return next(staying, next(iter(present), "preset" if "preset" in keys else None))


def _gives_way(selector: str, other: str) -> bool:
    if selector == "preset":
        return other != "preset" and not installed().trainer(other).builds_on_presets
    takers = installed().trainer(selector).gives_way_to
    return selector != other and (takers is None or other in takers)


def _replaces(selector: str, keys: Collection[str]) -> bool:
    return (before := chosen_by(keys)) is not None and _gives_way(before, selector)


def validate(model: type[Model], document: Document, section: str = "") -> Model:
    """Raises an InputError that says what, where and what to do. `section` is the key above the document."""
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
