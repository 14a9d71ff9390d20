"""From the `env`, `agent`, `train` and `eval` sections as written to typed settings."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from trustlab.digests import file_digest
from trustlab.errors import InputError
from trustlab.plugin import RunSettings, Train, installed, trainer_of
from trustlab.plugin.defaults import Defaults
from trustlab.plugin.importer import KIND as IMPORTED
from trustlab.plugin.settings import EnvSettings, Evaluation, Part
from trustlab.spec.document import Document, as_document, chosen_by, overlay, validate
from trustlab.wording import shown, suggestion

SECTIONS = ("env", "agent", "train", "eval")
CHANGES = ("train", "changes")
MAX_CHANGES = 50
WHAT_MAY_CHANGE = "only numbers under agent or env can, and none that decides the size of an array or a loop"

SHIPPED = "TRUSTLAB_SHIPPED"
"""In a submitted job, this variable maps each data file as the spec writes it to the copy that came along."""


@dataclass(frozen=True)
class Resolved:
    settings: RunSettings
    evaluation: Evaluation
    files: dict[str, Path]
    """Where each of `settings.sources` is on this machine."""


def resolve(sections: Document, folder: Path, stored: Mapping[str, str]) -> Resolved:
    """Relative paths are looked for in `folder`. `stored` has the digests of a sweep's own data files."""
    for name, value in sections.value.items():
        if name not in SECTIONS:
            hint = suggestion(name, SECTIONS) if name not in _all_keys() else f'; write "{_all_keys()[name]}"'
            raise sections.refuse((name,), f'unknown key "{name}"{hint}')
        if not isinstance(value, dict):
            raise sections.refuse((name,), f'"{name}" should hold keys and values, not {shown(value)}')
    chosen = _with_preset(sections["agent"])
    if not installed().trainer(chosen.value["kind"]).needs_task:
        defaults = {"env": {"id": "none"}, "train": {"steps": 1}}
        sections = overlay(as_document(defaults, sections.place(())), sections)
    env = validate(_env_model(sections["env"]), sections["env"], "env")
    agent = validate(installed().agents[chosen.value["kind"]], chosen, "agent")
    try:
        agent.check(env)
    except ValueError as error:
        raise sections.refuse(("agent",), str(error)) from None
    files = {
        key: path
        for section, part in (("env", env), ("agent", agent))
        for key, path in _data_files(part, section, folder).items()
    }
    digests = {}
    for key, path in files.items():
        if not (content := stored.get(str(path)) or stored.get(path.name)) and not path.is_file():
            raise sections.refuse(tuple(key.split(".")), f'"{key}" names {path}, which is not a file')
        digests[key] = content or file_digest(path)
    settings = RunSettings(
        env=env, agent=agent, train=validate(Train, sections["train"], "train"), sources=digests
    )
    return Resolved(relocate(settings, files), validate(env.evaluation, sections["eval"], "eval"), files)


def resolve_stages(sections: Document, resolve: Callable[[Document], Resolved]) -> Resolved:
    """With `train.changes`, a run is a chain of stages. This gives the last, with the rest as ancestors."""
    resolved = resolve(sections)
    train, place = resolved.settings.train, sections.place(CHANGES)
    if (train.horizon or train.changes) and (reason := cannot_continue(resolved.settings)):
        key = "changes" if train.changes else "horizon"
        raise sections.refuse(("train", key), f'"train.{key}" is of no use here: {reason}')
    if not train.changes:
        return resolved
    if len(train.changes) > MAX_CHANGES:
        raise sections.refuse(CHANGES, f'"train.changes" may list {MAX_CHANGES} changes')
    parent, start = None, 0
    for change in train.changes:
        at, keys = change.get("at"), {key: value for key, value in change.items() if key != "at"}
        if isinstance(at, bool) or not isinstance(at, int | float) or at % 1 or not start < at < train.steps:
            raise sections.refuse(
                CHANGES,
                f'each of "train.changes" needs "at": a step after {start:,} and before {train.steps:,}',
            )
        start = int(at)
        parent = resolved.settings.replacing(train=Train(steps=start, horizon=train.span), parent=parent)
        for key, value in keys.items():
            before = resolved.settings
            sections = overlay(sections, as_document({key: value}, place))
            resolved = resolve(sections)
            if not may_change(key, value, before, resolved.settings):
                raise sections.refuse(CHANGES, f'"{key}" can\'t change on the way: {WHAT_MAY_CHANGE}')
    last = resolved.settings.replacing(train=Train(steps=train.steps, horizon=train.span), parent=parent)
    return replace(resolved, settings=last)


def may_change(key: str, value: object, before: RunSettings, after: RunSettings) -> bool:
    """Runs that may share a pack have states that fit each other. Someone else's code knows its own."""
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    fits = before.shape() == after.shape() or not trainer_of(before).needs_task
    return key.startswith(("agent.", "env.")) and is_number and fits


def cannot_continue(settings: RunSettings) -> str | None:
    """Why no run can go on from one with these settings, or None if one can."""
    train = Train(steps=settings.train.steps, horizon=settings.train.span)
    return trainer_of(settings).cannot_continue(settings.replacing(train=train))


def relocate(settings: RunSettings, files: dict[str, Path]) -> RunSettings:
    """The same settings, with their data files at other paths."""
    parts = {
        section: part.model_copy(update={key: str(files[f"{section}.{key}"]) for key in part.files()})
        for section, part in (("env", settings.env), ("agent", settings.agent))
    }
    return settings.replacing(**parts)


def restore(stored: dict[str, Any], defaults: Defaults | None = None) -> RunSettings:
    """Settings from their own JSON dump. They have their ids only with their sweep's `defaults`."""
    installed().trainer(kind := stored["agent"]["kind"])
    with (defaults or Defaults()).applied():
        return RunSettings(
            env=installed().task(stored["env"]["id"]).settings.model_validate(stored["env"]),
            agent=installed().agents[kind].model_validate(stored["agent"]),
            train=Train.model_validate(stored["train"]),
            sources=stored["sources"],
            parent=restore(stored["parent"], defaults) if "parent" in stored else None,
        )


def with_current_defaults(defaults: Defaults) -> Defaults:
    """With the defaults of every installed plugin that they don't cover."""
    return defaults.including(chain(*section_models().values()), installed().presets)


def section_models() -> dict[str, list[Any]]:
    """Every model that each section may have."""
    envs = [task.settings for task in installed().tasks.values()]
    return {
        "env": envs,
        "agent": [model for kind, model in installed().agents.items() if kind != IMPORTED],
        "train": [Train],
        "eval": list(dict.fromkeys(env.evaluation for env in envs if env.evaluation.model_fields)),
    }


def _all_keys() -> dict[str, str]:
    """For a key written without its section. Where sections share one, the likelier is meant."""
    models = section_models()
    order = "eval", "env", "agent", "train"
    return {key: f"{name}.{key}" for name in order for model in models[name] for key in model.model_fields}


def _env_model(env: Document) -> type[EnvSettings]:
    name = env.value.get("id")
    if not isinstance(name, str):
        named = "".join(f"{known}, " for known in installed().tasks if known)
        raise env.refuse(("id",), f'"env.id" is needed: {named}or any Gymnasium id')
    try:
        return installed().task(name).settings
    except InputError as error:
        raise env.refuse(("id",), str(error)) from None


def _with_preset(agent: Document) -> Document:
    keys, plugins = dict(agent.value), installed()
    if "kind" in keys:
        raise agent.refuse(("kind",), 'unknown key "agent.kind"; did you mean "agent.preset"?')
    if (kind := chosen_by(keys)) in plugins.selectors:
        return Document({"kind": kind} | keys, agent.places)
    name = keys.pop("preset", plugins.default_preset)
    if not isinstance(name, str) or name not in plugins.presets:
        raise agent.refuse(
            ("preset",), f"unknown preset {shown(name)}{suggestion(str(name), plugins.presets)}"
        )
    preset = dict(plugins.presets[name])
    if learner := plugins.trainer(preset["kind"]).baseline_for:
        passed_over = (
            plugins.agents[learner].model_fields.keys() - plugins.agents[preset["kind"]].model_fields.keys()
        )
        keys = {key: value for key, value in keys.items() if key not in passed_over}
    return overlay(as_document(preset, agent.place(("preset",))), Document(keys, agent.places))


def _data_files(part: Part, section: str, folder: Path) -> dict[str, Path]:
    shipped = json.loads(os.environ.get(SHIPPED, "{}"))
    return {
        f"{section}.{key}": (folder / Path(shipped.get(written, written)).expanduser()).resolve()
        for key, written in part.files().items()
    }
