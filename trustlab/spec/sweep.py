"""A sweep's spec, and its expansion into arms."""

import itertools
import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from trustlab.digests import digest
from trustlab.plugin import installed
from trustlab.plugin.arm import Arm, name_for
from trustlab.plugin.settings import Device, Seed, Settings
from trustlab.spec.allowances import Limits, Resources
from trustlab.spec.document import Document, given
from trustlab.spec.overrides import chosen_by, flatten, overlay
from trustlab.spec.resolve import SECTIONS, Resolved, resolve
from trustlab.spec.search import Search, Until
from trustlab.spec.validation import validate
from trustlab.wording import shown, suggestion

MAX_ARMS = 10_000
MAX_RUNS = 1_000_000


def check_name(name: str) -> str:
    """A sweep's name is that of its folder, which must stay inside the workspace."""
    if not name or name != name.strip() or not name.isprintable() or len(name.encode()) > 200:
        raise ValueError("a name is 1 to 200 bytes of printable text, with no space at either end")
    if "/" in name or "\\" in name or name.startswith("."):
        raise ValueError("a name can't contain a slash or begin with a dot")
    if name.lower().startswith(("mlflow.db", "optuna.db")):
        raise ValueError("the workspace keeps a database by that name")
    return name


def _seed_list(seeds: Any) -> Any:
    if isinstance(seeds, list | tuple | range):
        return seeds
    if isinstance(seeds, str) and seeds.strip().isdecimal():
        seeds = int(seeds)
    if (
        isinstance(seeds, bool)
        or not isinstance(seeds, int | float)
        or seeds % 1
        or not 1 <= seeds <= MAX_RUNS
    ):
        raise ValueError(f"give a count from 1 to {MAX_RUNS:,}, or a list such as [42, 43, 44]")
    return range(int(seeds))


def _distinct(seeds: tuple[int, ...]) -> tuple[int, ...]:
    [(seed, times)] = Counter(seeds).most_common(1)
    if times > 1:
        raise ValueError(f"seed {seed} is repeated, which would count one run twice")
    return seeds


Seeds = Annotated[
    tuple[Seed, ...], Field(min_length=1), BeforeValidator(_seed_list), AfterValidator(_distinct)
]


def _known_figure(name: str) -> str:
    if name not in installed().figures:
        raise ValueError(f"there is no such figure{suggestion(name, installed().figures)}")
    return name


class Outline(Settings):
    """The top level of a spec."""

    name: Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(check_name)]
    """Names the sweep's folder and its MLflow experiment. By default, the file's name."""
    description: str | None = None
    """One line on what the sweep is for."""
    env: Any = None
    """The environment, or a list of them, which are then the sweep's tasks."""
    agent: Any = None
    """A preset and the keys that override it, or else what trains and its settings."""
    train: Any = None
    """How long each run trains."""
    eval: Any = None
    """How trained runs are tested. Changing it retrains nothing."""
    seeds: Seeds = (0, 1, 2, 3, 4)
    """A count (seeds 0 to n − 1), or a list."""
    arms: dict[str, dict[str, Any] | None] | None = None
    """Named sets of overrides, by dotted key."""
    grid: dict[str, Any] | None = None
    """A list of values for each dotted key. All combinations are crossed with the arms."""
    search: Search | None = None
    """Makes the sweep a study, whose arms Optuna proposes."""
    until: Until | None = None
    """Adds seeds until a comparison is settled."""
    metric: str | None = None
    """The metric that arms are compared by. By default the environment's own, such as `return`."""
    direction: Literal["maximize", "minimize"] | None = None
    """Whether more of that metric is better. By default it is."""
    update: Literal["auto", "fused", "torch"] = "auto"
    """The update path. `auto` is fused where there is a C compiler. A sweep keeps the one it began with."""
    device: Device = "cpu"
    """`cuda` trains packs on GPUs, by the torch path."""
    resources: Resources = Resources()
    """What a run needs of a node."""
    limits: Limits = Limits()
    """When a run is given up."""
    reuse: bool = False
    """Copies runs that the workspace's other sweeps have finished, instead of training them again."""
    figures: tuple[Annotated[str, AfterValidator(_known_figure)], ...] = ()
    """Figures and tables, from the papers or other plugins, to add to the report."""


class Spec:
    """A checked spec. `folder` is where its relative paths and the user's modules are looked for."""

    def __init__(self, document: Document, folder: Path) -> None:
        self.document = document = _nested(document)
        self.folder = folder
        self.outline = validate(Outline, document)
        self.files: dict[str, Path] = {}
        """Each source of the arms made so far, by digest."""
        self._resolved: dict[str, Resolved] = {}
        """A study asks for a point again at each rung, and a file may have changed by then."""
        outline = self.outline
        if outline.search and (
            outline.arms or outline.grid or outline.until or isinstance(outline.env, list)
        ):
            raise document.refuse(("search",), 'a study has one "env", and no "arms", "grid" or "until"')
        if self.outline.device == "cuda" and self.outline.update == "fused":
            raise document.refuse(("update",), 'the fused update runs on CPUs only; remove "update"')
        if outline.device == "cuda" and outline.resources.gpus == 0:
            raise document.refuse(
                ("resources", "gpus"), "device: cuda needs a GPU; ask for one, or part of one"
            )

    @property
    def name(self) -> str:
        return self.outline.name

    @cached_property
    def arms(self) -> list[Arm]:
        """Tasks × named arms × grid. For a study, these are the defaults that its points vary."""
        axes = self._axes()
        count = math.prod(len(choices) for choices in axes.values())
        if count > MAX_ARMS or count * len(self.outline.seeds) > MAX_RUNS:
            raise self.document.refuse(
                ("grid",),
                f"{count:,} arms on {len(self.outline.seeds):,} seeds are too many: "
                f"a sweep may have {MAX_ARMS:,} arms and {MAX_RUNS:,} runs",
            )
        arms = []
        for combination in itertools.product(*(choices.items() for choices in axes.values())):
            labels = {axis: label for axis, (label, _) in zip(axes, combination, strict=True)}
            layers = [layer for _, layer in combination]
            if "env.id" in labels and "task" not in labels:
                labels = {"task": labels.pop("env.id"), **labels}
            arms.append(self._arm(name_for(labels) or self._only_name(), layers, labels))
        [(name, times)] = Counter(arm.name for arm in arms).most_common(1)
        if times > 1:
            raise self.document.refuse(("arms",), f'two arms would both be called "{name}"; rename one')
        return arms

    @property
    def written(self) -> dict[str, Any]:
        """The spec as a mapping that is safe to store and show: a database URL may hold a password."""
        search = {key: v for key, v in (self.document.value.get("search") or {}).items() if key != "storage"}
        return dict(self.document.value | ({"search": search} if search else {}))

    def check(self) -> None:
        """Raises InputError unless every arm, and each end of every searched range, is valid."""
        names, seeds = [arm.name for arm in self.arms], self.outline.seeds
        search, until = self.outline.search, self.outline.until
        for key, values in search.extremes().items() if search else ():
            for value in values:
                self._arm("", [given(value, self.document.place(("search", key))).under(key)], {})
        try:
            if search:
                search.held_out(seeds)
                if search.pruning and search.pruning.by == "steps" and self.arms[0].steps == 1:
                    raise ValueError('pruning by steps needs "train.steps": the step of a run\'s last report')
            if until:
                until.looks(len(seeds))
                for name in set(until.compare) - set(names):
                    raise ValueError(f'"until.compare" names no arm "{name}"{suggestion(name, names)}')
        except ValueError as error:
            raise self.document.refuse(("search" if search else "until",), str(error)) from None

    def arm(
        self,
        name: str,
        overrides: Mapping[str, Any],
        seeds: Sequence[int] | None = None,
        fraction: float = 1.0,
    ) -> Arm:
        """The spec's own settings under `overrides`, by dotted key: a study's point."""
        layer = given(dict(overrides), self.document.place(("search",)))
        labels = {key: label_for(value) for key, value in overrides.items()}
        arm = self._arm(name, [layer], labels)
        return Arm(name, arm.settings, arm.evaluation, tuple(seeds or arm.seeds), labels, fraction)

    def _arm(self, name: str, layers: list[Document], labels: dict[str, str]) -> Arm:
        sections = self._base
        for layer in layers:
            sections = overlay(sections, layer)
        if isinstance(tests := sections.value["eval"], dict) and tests.get("score") == "best":
            rule = {"min" if self.outline.direction == "minimize" else "max": self.outline.metric or "return"}
            sections = Document(sections.value | {"eval": tests | {"score": rule}}, sections.places)
        if (key := digest(sections.value)) not in self._resolved:
            self._resolved[key] = resolve(sections, self.folder)
        resolved = self._resolved[key]
        self.files |= {resolved.settings.sources[source]: path for source, path in resolved.files.items()}
        return Arm(name, resolved.settings, resolved.evaluation, self.outline.seeds, labels)

    @cached_property
    def _base(self) -> Document:
        base = given({name: {} for name in SECTIONS}, self.document.place(()))
        for name in SECTIONS:
            written = self.document.value.get(name)
            if written is not None and not (name == "env" and isinstance(written, list)):
                base = overlay(base, self.document[name].under(name))
        return base

    def _only_name(self) -> str:
        agent = self._base.value["agent"]
        name = (
            agent[key]
            if isinstance(agent, dict) and (key := chosen_by(agent))
            else installed().default_preset
        )
        words = list(map(str, name)) if isinstance(name, list) else str(name).split()
        rest = itertools.takewhile(lambda word: not word.startswith(("--", "{", "${")), words[1:])
        return label_for(" ".join([words[0], *rest])) if words[1:] else "".join(words)

    def _axes(self) -> dict[str, dict[str, Document]]:
        """For each axis, the overrides that each of its labels stands for."""
        axes = {}
        if isinstance(self.outline.env, list):
            axes["task"] = self._tasks(self.document["env"])
        if self.outline.arms:
            named = self.document["arms"]
            for name in named.value:
                if not name.strip() or not name.isprintable():
                    raise named.refuse((name,), f"an arm's name is printable text, not {shown(name)}")
            axes["arm"] = {
                name: Document(keys or {}, named[name].places) for name, keys in named.value.items()
            }
        for key, values in flatten(self.document["grid"]).items() if self.outline.grid else ():
            axes[key] = _grid_axis(key, values)
        return axes

    def _tasks(self, envs: Document) -> dict[str, Document]:
        if not envs.value:
            raise envs.refuse((), '"env" lists no environment')
        layers = [envs[index].under("env") for index in range(len(envs.value))]
        ids = [str(env.get("id") if isinstance(env, dict) else env) for env in envs.value]
        labels = [name if ids.count(name) == 1 else f"{name}#{i + 1}" for i, name in enumerate(ids)]
        return dict(zip(labels, layers, strict=True))


def _nested(document: Document) -> Document:
    """With top-level keys such as `train.steps` moved into their sections."""
    dotted = [key for key in document.value if "." in key and key.partition(".")[0] in SECTIONS]
    nested = Document({key: v for key, v in document.value.items() if key not in dotted}, document.places)
    for key in dotted:
        nested = overlay(nested, document[key].under(key))
    return nested


def _grid_axis(key: str, values: Document) -> dict[str, Document]:
    if not isinstance(values.value, list) or not values.value:
        raise values.refuse((), f'grid key "{key}" needs a list of values, such as [1, 2]')
    axis = {}
    for index, value in enumerate(values.value):
        if label_for(value) in axis:
            raise values.refuse((index,), f'grid key "{key}" lists {shown(value)} twice')
        axis[label_for(value)] = values[index].under(key)
    return axis


def label_for(value: Any) -> str:
    """A value as it appears in an arm's name. Long ones are cut, and kept distinct by a digest."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    text = text if isinstance(value, str) else text.replace('"', "")
    if len(text) <= 60 and text.isprintable():
        return text
    return f"{''.join(filter(str.isprintable, text[:50]))}~{digest(value)[:8]}"
