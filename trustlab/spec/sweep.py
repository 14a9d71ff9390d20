"""A sweep's spec, and its expansion into arms."""

import functools
import itertools
import json
import math
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from trustlab.digests import digest
from trustlab.goal import unclear, usual_goal
from trustlab.plugin import installed
from trustlab.plugin.defaults import Defaults
from trustlab.plugin.run import Arm, name_for
from trustlab.spec.document import Document, as_document, chosen_by, flatten, overlay, validate
from trustlab.spec.resolve import SECTIONS, Resolved, resolve, resolve_stages, with_current_defaults
from trustlab.spec.search import MISSING, ArmSearch, Objective, arm_searches, fixed_keys
from trustlab.spec.sections import MAX_RUNS, Outline
from trustlab.wording import shown

MAX_ARMS = 10_000
GRID = "grid"


class Spec:
    """A spec with a valid top level. Its relative paths and the user's modules are looked for in `folder`."""

    def __init__(self, document: Document, folder: Path) -> None:
        self.defaults = with_current_defaults(Defaults())
        self.document = document = _nested(document)
        self.folder = folder
        self.file: Path | None = None
        """The file that it was read from."""
        self.secrets: dict[str, str] = {}
        """What the placeholders in it stand for, by name."""
        self.stored: dict[str, str] | None = None
        """For a stored sweep's own spec: the digest of each of its data files, by path and by name."""
        self.outline = validate(Outline, document)
        self.files: dict[str, Path] = {}
        """Each source of the arms made so far, by digest."""
        self._resolved: dict[str, Resolved] = {}
        """A study asks for a point again at each rung, and a file may have changed by then."""
        outline = self.outline
        gridded = outline.grid or any(GRID in (arm or ()) for arm in (outline.arms or {}).values())
        if outline.search and (gridded or outline.until):
            raise document.refuse(("search",), 'a study has no "grid" or "until"; use "arms" or a range')
        if outline.goal and outline.direction and not outline.direction.startswith(outline.goal):
            raise document.refuse(("direction",), '"goal" and "direction" disagree; keep only "goal"')
        if outline.device == "cuda" and outline.update == "fused":
            raise document.refuse(("update",), 'the fused update runs on CPUs only; remove "update"')
        if outline.device == "cuda" and outline.resources.gpus == 0:
            raise document.refuse(
                ("resources", "gpus"), "device: cuda needs a GPU; ask for one, or part of one"
            )

    def take_defaults(self, defaults: Defaults) -> None:
        """Those of the stored sweep that it goes on with."""
        self.defaults, self._resolved = defaults, {}
        for name in ("arms", "arm_searches"):
            vars(self).pop(name, None)

    @property
    def name(self) -> str:
        return self.outline.name

    @property
    def metric(self) -> str:
        return self.outline.metric or self.arms[0].settings.env.headline

    def higher_is_better(self, metric: str) -> bool:
        """For the metric that arms are compared by. Raises InputError if that takes a `goal`."""
        goal = self._stated_goal(metric) or self._unstated_goal(metric)
        if goal is None:
            raise self.document.refuse(("metric",), unclear(metric, 'add "goal: max" or "goal: min"'))
        return goal == "max"

    def objectives(self) -> list[Objective]:
        """A study's, each with its goal. Raises InputError if a name doesn't tell it."""
        assert self.outline.search
        found: list[Objective] = []
        for each in self.outline.search.objectives or (Objective(metric=self.metric),):
            stands_in = self._goal_by_name and not (found or self.outline.metric)
            stated = self._stated_goal(each.metric) if each.metric == self.metric or stands_in else None
            if not (goal := each.goal or stated or self._unstated_goal(each.metric)):
                remedy = f'write "{{metric: {each.metric}, goal: max}}", or min'
                raise self.document.refuse(("search", "objectives"), unclear(each.metric, remedy))
            found.append(each.model_copy(update={"goal": goal}))
        return found

    def former_goals(self, metric: str) -> list[str]:
        """Where a stored sweep that compares by `metric` keeps a goal which a new sweep wouldn't take."""
        objectives = self.outline.search.objectives or () if self.outline.search else ()
        unstated = {each.metric for each in objectives if not each.goal} | {metric}
        return [
            f"the goal of {name} is max (now {usual_goal(name) or 'asked for'})"
            for name in sorted(unstated - ({metric} if self._stated_goal(metric) else set()))
            if not self._goal_by_name and self._unstated_goal(name) == "max" != usual_goal(name)
        ]

    @property
    def _goal_by_name(self) -> bool:
        """Not in a sweep of format 1, where higher was better unless the spec said otherwise."""
        return bool(self.defaults.settings)

    def _stated_goal(self, metric: str) -> str | None:
        outline = self.outline
        objectives = outline.search.objectives or () if outline.search and self._goal_by_name else ()
        own = next((each.goal for each in objectives if each.metric == metric and each.goal), None)
        return outline.goal or (outline.direction and outline.direction[:3]) or own

    def _unstated_goal(self, metric: str) -> str | None:
        if metric == (env := self.arms[0].settings.env).headline:
            return "max" if env.higher_is_better else "min"
        return usual_goal(metric) if self._goal_by_name else "max"

    @cached_property
    def arms(self) -> list[Arm]:
        """Tasks × named arms × grid. For a study, these are the defaults that its points vary."""
        tasks, grids = self.tasks, {name: self.grid(name) for name in self.named_arms}
        count = len(tasks) * sum(
            math.prod(len(each.value) for each in grid.values()) for grid in grids.values()
        )
        if count > MAX_ARMS or count * len(self.outline.seeds) > MAX_RUNS:
            raise self.document.refuse(
                ("grid",),
                f"{count:,} arms on {len(self.outline.seeds):,} seeds are too many: "
                f"a sweep may have {MAX_ARMS:,} arms and {MAX_RUNS:,} runs",
            )
        arms = []
        for task, (arm, grid) in itertools.product(tasks, grids.items()):
            for cell in itertools.product(*(_choices(key, values).items() for key, values in grid.items())):
                labels = _labels(arm, task)
                labels |= {key: label for key, (label, _) in zip(grid, cell, strict=True)}
                layers = [*self.layers(arm, task), *(layer for _, layer in cell)]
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

    @property
    def tasks(self) -> list[str | None]:
        """The labels of the environments that `env` lists, or None for the only one."""
        return [*self._axes.get("task", [None])]

    @property
    def named_arms(self) -> list[str | None]:
        """The names under `arms`, or None for a spec without any."""
        return [*self._axes.get("arm", [None])]

    @cached_property
    def arm_searches(self) -> list[ArmSearch]:
        """What a study searches for each of its arms."""
        arms: dict[str | None, Document] = {None: as_document({}, self.document.place(()))}
        if self.outline.arms:
            named = self.document["arms"]
            arms = {name: Document(keys or {}, named[name].places) for name, keys in named.value.items()}
        return arm_searches(self.document["search"], arms, self.setting)

    @property
    def contenders(self) -> list[ArmSearch]:
        return self.arm_searches

    @property
    def switches(self) -> list[Any]:
        from trustlab.spec.checks import preset_warnings

        return preset_warnings(self)

    preset_warnings = switches

    def setting(self, arm: str | None, key: str) -> Any:
        """A named arm's value for a dotted key, as written or else by default; or MISSING."""
        layers = self.layers(arm, self.tasks[0])
        resolved = self._arm("", layers, {}).settings.model_dump(mode="json")
        for value in (
            self.sections_under(layers).value,
            resolved,
            {"agent": {"preset": installed().default_preset}},
        ):
            for part in key.split("."):
                value = value.get(part, MISSING) if isinstance(value, dict) else MISSING
            if value is not MISSING:
                break
        return value

    def point(
        self, arm: str | None, task: str | None, overrides: Mapping[str, Any], name: str = "", at: str = ""
    ) -> Arm:
        """A study's point: a named `arm` on a `task`, under `overrides` that were written `at` some place."""
        layer = as_document(dict(overrides), at or self.document.place(("search",)))
        labels = _labels(arm, task)
        return self._arm(" ".join([*labels.values(), name]), [*self.layers(arm, task), layer], labels)

    def layers(self, arm: str | None, task: str | None) -> list[Document]:
        """What a task and a named arm lay over the spec's own sections."""
        return [self._axes[axis][label] for axis, label in _labels(arm, task).items()]

    def sections_under(self, layers: list[Document]) -> Document:
        return functools.reduce(overlay, layers, self._base)

    def grid(self, arm: str | None) -> dict[str, Document]:
        """A named arm's list of values for each dotted key: the spec's grid, with its own laid over that."""
        grid = _lists(self.document)
        if arm and self.document.value["arms"][arm]:
            own = _lists(self.document["arms"][arm])
            for key in own.keys() & flatten(self._axes["arm"][arm]).keys():
                raise own[key].refuse((), f'the arm "{arm}" both sets "{key}" and varies it; keep one')
            for key in own.keys() & {"env", "env.id"}:
                raise own[key].refuse((), 'all arms meet the same tasks: list them under "env"')
            grid |= own
        return grid

    def _arm(self, name: str, layers: list[Document], labels: dict[str, str]) -> Arm:
        sections = self.sections_under(layers)
        if isinstance(tests := sections.value["eval"], dict) and tests.get("score") == "best":
            metric = self.outline.metric or "return"
            rule = {self._stated_goal(metric) or (self._goal_by_name and usual_goal(metric)) or "max": metric}
            sections = Document(sections.value | {"eval": tests | {"score": rule}}, sections.places)
        resolved = resolve_stages(sections, self._resolve)
        if self.stored is None:
            self.files |= {resolved.settings.sources[key]: path for key, path in resolved.files.items()}
        return Arm(name, resolved.settings, resolved.evaluation, self.outline.seeds, labels)

    def _resolve(self, sections: Document) -> Resolved:
        if (key := digest(sections.value)) not in self._resolved:
            with self.defaults.applied():
                self._resolved[key] = resolve(sections, self.folder, self.stored or {})
        return self._resolved[key]

    @cached_property
    def _base(self) -> Document:
        base = as_document({name: {} for name in SECTIONS}, self.document.place(()))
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

    @cached_property
    def _axes(self) -> dict[str, dict[str, Document]]:
        """For `task` and `arm`, the overrides that each label stands for."""
        axes = {}
        if isinstance(self.outline.env, list):
            axes["task"] = self._tasks(self.document["env"])
        if self.outline.arms:
            named = self.document["arms"]
            for name in named.value:
                if not name.strip() or not name.isprintable():
                    raise named.refuse((name,), f"an arm's name is printable text, not {shown(name)}")
            axes["arm"] = {
                name: Document({key: v for key, v in (keys or {}).items() if key != GRID}, named[name].places)
                for name, keys in named.value.items()
            }
            if self.outline.search:
                axes["arm"] = {name: fixed_keys(keys) for name, keys in axes["arm"].items()}
        return axes

    def _tasks(self, envs: Document) -> dict[str, Document]:
        if not envs.value:
            raise envs.refuse((), '"env" lists no environment')
        layers = [envs[index].under("env") for index in range(len(envs.value))]
        ids = [str(env.get("id") if isinstance(env, dict) else env) for env in envs.value]
        labels = [name if ids.count(name) == 1 else f"{name}#{i + 1}" for i, name in enumerate(ids)]
        return dict(zip(labels, layers, strict=True))


def _labels(arm: str | None, task: str | None) -> dict[str, str]:
    return {axis: label for axis, label in (("task", task), ("arm", arm)) if label}


def _nested(document: Document) -> Document:
    """With top-level keys such as `train.steps` moved into their sections."""
    dotted = [key for key in document.value if "." in key and key.partition(".")[0] in SECTIONS]
    nested = Document({key: v for key, v in document.value.items() if key not in dotted}, document.places)
    for key in dotted:
        nested = overlay(nested, document[key].under(key))
    return nested


def _lists(holder: Document) -> dict[str, Document]:
    """Those of the `grid` in a spec or in an arm, by dotted key."""
    if not isinstance(grid := holder.value.get(GRID), dict | None):
        raise holder.refuse((GRID,), "a grid has a list of values for each dotted key")
    lists = flatten(holder[GRID]) if grid else {}
    for key, values in lists.items():
        if not isinstance(values.value, list) or not values.value:
            raise values.refuse((), f'grid key "{key}" needs a list of values, such as [1, 2]')
    return lists


def _choices(key: str, values: Document) -> dict[str, Document]:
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
