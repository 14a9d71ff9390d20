"""Reports and their sources: where values come from, what each is called, and which say the same."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trustlab.plugin.score import short_name

KINDS = ("", "tqdm", "printed", "csv", "tensorboard", "mlflow", "wandb")
"""The kinds of source, from the least exact to the most. A function's values have the first."""
FILES = ("csv", "tensorboard")
_DIGITS = re.compile(r"(?<![#\d])(\d+)")
_EVIDENCE = 5
"""Two curves that share this many different values don't do so by chance."""
_SAMPLE = 10_000


class Source(NamedTuple):
    kind: str = ""
    place: str = ""
    """A file's or folder's path, a tracker's run after the first, or what sets printed lines apart."""
    rank: int = 0


class Report(NamedTuple):
    """Some values that the code gave at one moment."""

    values: dict[str, float]
    step: float | None
    source: Source
    how: Literal["", "automatic", "summary", "rewind", "rules"] = ""
    """`automatic`: a tracker counted the step. `summary`: the values are results, and no points of a curve.
    `rewind`: this attempt's values of those metrics are taken back. `rules`: they have those `rules`."""
    rules: Sequence[str] = ()


RANKED = (Source("printed"), Source("csv"), Source("tensorboard"), Source("wandb", "or MLflow"))
"""All that `agent.script.sources: ranked` tells apart. Journals of format 1 name one by its place here."""
_POOLS = {source.kind: source for source in RANKED} | {"mlflow": RANKED[-1]}


class SourcePooler:
    """For `agent.script.sources: ranked`, as sweeps of format 1 have it: makes one source of each kind."""

    def __init__(self) -> None:
        self._folders: dict[str, str] = {}
        """Where each of TensorBoard's tags was first found. In another folder it takes that one's name."""

    def pooled(self, report: Report) -> Iterator[Report]:
        values, step, source, how, _ = report
        values = {short_name(name): value for name, value in values.items()}
        if source.kind == "tensorboard":
            folder, [(tag, value)] = source.place.partition("/#")[0], values.items()
            if self._folders.setdefault(tag, folder) != folder:
                values = {f"{posixpath.basename(folder)}/{tag}": value}
        if how != "rules":
            pool = _POOLS[source.kind]
            yield Report(values, None if how else step, pool, "rewind" if how == "rewind" else "")


def labels(sources: Iterable[Source]) -> dict[Source, str]:
    """Names that tell apart the sources of one metric, and stay the same from run to run where they can."""
    found = {s: " ".join(filter(None, (s.kind, s.place, f"rank {s.rank}" * bool(s.rank)))) for s in sources}
    if tables := [source for source in found if source.kind == "csv"]:
        names = [source.place.rpartition("/")[2] for source in tables]
        paths = names if len(set(names)) == len(names) else _below_common([s.place for s in tables])
        found |= {source: path or "csv" for source, path in zip(tables, _masked(paths), strict=True)}
    if folders := [source for source in found if source.kind == "tensorboard"]:
        paths = _masked(_below_common([source.place for source in folders]))
        found |= {s: f"tensorboard/{path}".rstrip("/") for s, path in zip(folders, paths, strict=True)}
    return found


def _below_common(paths: Sequence[str]) -> list[str]:
    common = posixpath.commonpath(paths)
    return [posixpath.normpath(path).removeprefix(common).lstrip("/").removesuffix(".") for path in paths]


def _masked(paths: Sequence[str]) -> list[str]:
    """The paths with `*` for each number, which may be a seed or a time, unless it tells two apart."""
    parts, seen = [_DIGITS.split(path) for path in paths], defaultdict[tuple[str | int, ...], set[str]](set)
    for own in parts:
        for index in range(1, len(own), 2):
            seen[index, *own[::2]].add(own[index])
    return [
        "".join("*" if len(seen[index, *own[::2]]) == 1 else part for index, part in enumerate(own))
        for own in parts
    ]


def predecessor(source: Source, earlier: Iterable[Source]) -> Source | None:
    """The file or folder of an earlier attempt that this one replaces, as `PPO_2` does `PPO_1`."""

    def shape(each: Source) -> list[str]:
        return [each.kind, *("*" if _DIGITS.search(part) else part for part in each.place.split("/"))]

    alike = [each for each in earlier if source.kind in FILES and shape(each) == shape(source)]
    return min(alike, key=lambda s: _DIGITS.sub("", s.place) != _DIGITS.sub("", source.place), default=None)


def agree(one: tuple[Source, NDArray], other: tuple[Source, NDArray], finished: bool) -> bool:
    """Whether two curves, `[points, 2]` of steps and values, are one metric that was reported twice.

    Either may be rounded, hold only some of the values, or lack the last few for want of a flush.
    """
    (kind, few), (other_kind, many) = sorted(((s.kind, p) for s, p in (one, other)), key=lambda c: len(c[1]))
    if not finished:  # Files lag behind, so the latest values say nothing.
        few = few[: max(_EVIDENCE, len(few) // 2)]
    a, b = few[:, 1], many[:, 1]
    slack_a, slack_b = _rounding(a, kind, other_kind), _rounding(b, other_kind, kind)

    def same(x: NDArray, y: NDArray) -> bool:
        slack = np.maximum(slack_a(x), slack_b(y))
        return bool(np.isclose(x, y, rtol=1e-6, atol=slack, equal_nan=True).all())

    if len(a) > 1 or not finished:
        some = np.linspace(0, len(a) - 1, min(len(a), _SAMPLE)).round().astype(int)
        places = np.minimum(np.searchsorted(many[:, 0], few[some, 0]), len(b) - 1)
        if same(a[some], b[some]) or ((many[places, 0] == few[some, 0]).all() and same(a[some], b[places])):
            return True
    if finished and not same(a[-1:], b[-1:]) and len(np.unique(a)) < _EVIDENCE:
        return False
    rest = zip(b.data, slack_b(b).data, strict=True)
    return all(
        any(abs(x - y) <= max(own, slack) + 1e-6 * abs(y) or repr(x) == repr(y) for y, slack in rest)
        for x, own in zip(a.data, slack_a(a).data, strict=True)
    )


def _rounding(values: NDArray, kind: str, beside: str) -> Callable[[NDArray], NDArray]:
    """How far such values may lie from what the program had, judging by the digits that all of them show."""
    if kind not in ("tqdm", "printed", "csv") or kind == beside == "csv":
        return np.zeros_like
    known = values[-_SAMPLE:][np.isfinite(values[-_SAMPLE:])]

    def fits(unit: float | NDArray) -> bool:
        return np.allclose(known / unit, np.round(known / unit), rtol=0, atol=1e-6)

    fewest = 2 if kind == "csv" else 1 if len(known) < _EVIDENCE else 0
    unit = next((10.0**-n for n in range(fewest, 7) if fits(10.0**-n)), 0.0)
    share = next((10.0**-n for n in range(2, 6) if fits(_magnitude(known) * 10.0**-n)), 0.0)
    return lambda some: 0.500001 * np.maximum(unit, share * _magnitude(some))


def _magnitude(values: NDArray) -> NDArray:
    """The power of ten of each one's first digit."""
    usable = np.isfinite(values) & (values != 0)
    return 10.0 ** np.floor(np.log10(np.abs(values), out=np.full(len(values), -30.0), where=usable))
