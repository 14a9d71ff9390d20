"""What each arm of a study searches: the shared ranges that apply to it, and its own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from trustlab.spec.document import Document, Key
from trustlab.spec.overrides import flatten
from trustlab.spec.ranges import Range, meets
from trustlab.spec.search import Search
from trustlab.spec.validation import validate
from trustlab.wording import shown, suggestion

OWN = "search"
"""The key of an arm that holds its own ranges."""
ARM = "arm"
"""In `when`, this stands for the arm's name."""
MISSING: Any = object()


@dataclass(frozen=True)
class Contender:
    """One search of a study. A study without `arms` has one, whose `arm` is None."""

    arm: str | None
    search: Search
    """The only conditions left in it are on other ranges."""
    written: Document

    def place(self, key: str) -> str:
        return self.written.place((key,))


def fixed_keys(arm: Document) -> Document:
    """What an arm of a study sets, without its ranges."""
    kept = {key: value for key, value in arm.value.items() if key != OWN and not _is_range(value)}
    return Document(kept, arm.places)


def contenders(
    shared: Document, arms: Mapping[str | None, Document], setting: Callable[[str | None, str], Any]
) -> list[Contender]:
    """`setting` gives an arm's value for a dotted key, or MISSING."""
    found, conditions, applied = [], dict[str, Document](), set[str]()
    for name, arm in arms.items():
        fixed = flatten(fixed_keys(arm)).keys() | fixed_keys(arm).value.keys()
        options = {key: shared[key] for key in shared.value if key in Search.model_fields}
        ranges = {key: shared[key] for key in shared.value if key not in options}
        conditions |= ranges
        ranges = {key: values for key, values in ranges.items() if key not in fixed} | _own(arm)
        conditions |= ranges
        kept = _applying(ranges, lambda key: name if key == ARM else setting(name, key))  # noqa: B023
        applied |= kept.keys()
        places: dict[Key, str] = {(): shared.place(())}
        places |= {(key, *at): place for key, each in kept.items() for at, place in each.places.items()}
        places |= {(key,): each.place(()) for key, each in options.items()}
        written = Document({key: each.value for key, each in (options | kept).items()}, places)
        found.append(Contender(name, validate(Search, written, "search"), written))
    for key in conditions.keys() - applied:
        problem = f'the range of "{key}" applies to no arm: each sets that key itself, or fails its "when"'
        raise conditions[key].refuse((), problem)
    if not applied:
        raise shared.refuse(
            (), "give at least one range, such as agent.lr: {low: 1e-5, high: 1e-3, log: true}"
        )
    return found


def _is_range(value: Any) -> bool:
    keys = set(value) if isinstance(value, dict) else set()
    return keys <= Range.model_fields.keys() and ({"low", "high"} <= keys or "choices" in keys)


def _own(arm: Document) -> dict[str, Document]:
    ranges = {key: arm[key] for key, value in arm.value.items() if key != OWN and _is_range(value)}
    if OWN not in arm.value:
        return ranges
    if not isinstance(arm.value[OWN], dict):
        raise arm.refuse((OWN,), "an arm's search holds its own ranges, by dotted key")
    for key in arm.value[OWN].keys() & Search.model_fields.keys():
        raise arm.refuse(
            (OWN, key), f'all arms are tuned alike, so "{key}" belongs in the study\'s own search'
        )
    return ranges | {key: arm[OWN][key] for key in arm.value[OWN]}


def _applying(ranges: dict[str, Document], setting: Callable[[str], Any]) -> dict[str, Document]:
    """Settles each condition that isn't on another range."""
    kept = {}
    for key, written in ranges.items():
        when = validate(Range, written, f"search.{key}").when or {}
        settled = {other: setting(other) for other in when if other not in ranges}
        for other in when.keys() & {"env", "env.id"} - ranges.keys():
            raise written.refuse(
                ("when",), f'a study tunes one setting for all tasks, so "{other}" is no condition'
            )
        for other in when.keys() - ranges.keys() - {ARM}:
            if not other.startswith(("agent.", "env.", "train.")):
                hint = suggestion(other, [ARM, "agent.preset", *ranges])
                raise written.refuse(("when",), f"{shown(other)} is no setting's dotted key{hint}")
        if all(value is not MISSING and meets(value, when[other]) for other, value in settled.items()):
            left = {other: wanted for other, wanted in when.items() if other in ranges}
            value = written.value | {"when": left or None} if when else written.value
            kept[key] = Document(value, written.places)
    if len(kept) < len(ranges):  # A range that went may have been another's condition.
        return _applying(kept, setting)
    return kept
