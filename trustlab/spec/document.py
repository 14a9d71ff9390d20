"""YAML as plain values, with the line that each came from."""

import io
import re
from dataclasses import dataclass
from datetime import date
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent, ScalarEvent
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from trustlab.errors import InputError
from trustlab.secrets import is_secret_name

MAX_BYTES = 256_000
MAX_DEPTH = 30
MAX_VALUES = 200_000
"""Counted with every alias written out."""

PASTED_SPACE = re.compile("(^|[:-])\xa0|\xa0$")
"""Web pages indent with no-break spaces, which YAML takes for letters."""

Key = tuple[str | int, ...]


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
        return InputError(f"{self.place(key)}: {problem}")


def given(value: Any, source: str) -> Document:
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
