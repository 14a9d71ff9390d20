"""Laying one set of keys over another: presets, arms, grids and `--set` all do it this way."""

from collections.abc import Collection
from typing import Any

from trustlab.plugin import installed
from trustlab.spec.document import Document, Key

SHORTHANDS: dict[Key, str] = {("env",): "id", ("agent",): "preset"}
"""A section written as one word stands for this key of it. Anywhere else, for `name`."""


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


def overlay(base: Document, over: Document) -> Document:
    """`base` with `over` merged in. Mappings merge, anything else replaces, and dots in keys nest."""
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
