"""From the `env`, `agent`, `train` and `eval` sections as written to typed settings."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trustlab.spec import advisor, experiments, gym, ppo, trust
from trustlab.spec.base import AgentSettings, EnvSettings, Evaluation, Part, Settings
from trustlab.spec.document import Document, given
from trustlab.spec.foreign import FunctionSettings, RLlibSettings
from trustlab.spec.overrides import overlay
from trustlab.spec.run import RunSettings, Train
from trustlab.spec.sources import code_files, file_digest
from trustlab.spec.validation import shown, suggestion, validate

SECTIONS = ("env", "agent", "train", "eval")

SHIPPED = "TRUSTLAB_SHIPPED"
"""In a submitted job, this variable maps each data file as the spec writes it to the copy that came along."""

ENVS: dict[str, type[EnvSettings]] = {
    "trustlab/Advisor-v0": advisor.AdvisorSettings,
    "trustlab/Belief-v0": experiments.BeliefSettings,
    "trustlab/Labels-v0": experiments.LabelsSettings,
}
"""Any other id is a Gymnasium environment."""

AGENTS: dict[str, type[AgentSettings]] = {
    "ppo": ppo.PPOSettings,
    "reference": advisor.ReferenceSettings,
    "belief": experiments.BelieverSettings,
    "classifier": experiments.ClassifierSettings,
    "rllib": RLlibSettings,
    "function": FunctionSettings,
}

PRESETS: dict[str, dict[str, Any]] = ppo.PRESETS | advisor.PRESETS | trust.PRESETS | experiments.PRESETS


@dataclass(frozen=True)
class Resolved:
    settings: RunSettings
    evaluation: Evaluation
    files: dict[str, Path]
    """Where each of `settings.sources` is on this machine."""


def resolve(sections: Document, folder: Path) -> Resolved:
    """Relative paths and the user's modules are looked for in `folder`."""
    for name, value in sections.value.items():
        if name not in SECTIONS:
            hint = suggestion(name, SECTIONS) if name not in _all_keys() else f'; write "{_all_keys()[name]}"'
            raise sections.refuse((name,), f'unknown key "{name}"{hint}')
        if not isinstance(value, dict):
            raise sections.refuse((name,), f'"{name}" should hold keys and values, not {shown(value)}')
    if "function" in sections.value["agent"]:  # It may have no use for an environment or a length.
        sections = overlay(
            given({"env": {"id": "none"}, "train": {"steps": 1}}, sections.place(())), sections
        )
    env = validate(_env_model(sections["env"]), sections["env"], "env")
    chosen = _with_preset(sections["agent"])
    agent = validate(AGENTS[chosen.value["kind"]], chosen, "agent")
    try:
        agent.check(env)
    except ValueError as error:
        raise sections.refuse(("agent",), str(error)) from None
    files = _data_files(env, "env", sections, folder) | _data_files(agent, "agent", sections, folder)
    try:
        files |= code_files(env.imports() + agent.imports(), [folder, Path.cwd()])
    except SyntaxError as error:
        raise given(None, f"{error.filename} line {error.lineno}").refuse((), error.msg) from None
    settings = RunSettings(
        env=env,
        agent=agent,
        train=validate(Train, sections["train"], "train"),
        sources={name: file_digest(path) for name, path in files.items()},
    )
    return Resolved(relocate(settings, files), validate(env.evaluation, sections["eval"], "eval"), files)


def relocate(settings: RunSettings, files: dict[str, Path]) -> RunSettings:
    """The same settings, with their data files at other paths."""
    parts = {
        section: part.model_copy(update={key: str(files[f"{section}.{key}"]) for key in part.files()})
        for section, part in (("env", settings.env), ("agent", settings.agent))
    }
    return RunSettings(env=parts["env"], agent=parts["agent"], train=settings.train, sources=settings.sources)


def restore(stored: dict[str, Any]) -> RunSettings:
    """Settings from their own JSON dump."""
    return RunSettings(
        env=ENVS.get(stored["env"]["id"], gym.GymSettings).model_validate(stored["env"]),
        agent=AGENTS[stored["agent"]["kind"]].model_validate(stored["agent"]),
        train=Train.model_validate(stored["train"]),
        sources=stored["sources"],
    )


def _all_keys() -> dict[str, str]:
    """For a key written without its section."""
    models: dict[str, type[Settings]] = {
        "train": Train,
        "env": advisor.AdvisorSettings,
        "agent": ppo.PPOSettings,
    }
    return {key: f"{section}.{key}" for section, model in models.items() for key in model.model_fields}


def _env_model(env: Document) -> type[EnvSettings]:
    name = env.value.get("id")
    if not isinstance(name, str):
        raise env.refuse(("id",), '"env.id" is needed: trustlab/Advisor-v0, or any Gymnasium id')
    if name not in ENVS and name.lower().startswith("trustlab/"):
        raise env.refuse(("id",), f'unknown environment "{name}"{suggestion(name, ENVS)}')
    return ENVS.get(name, gym.GymSettings)


def _with_preset(agent: Document) -> Document:
    keys = dict(agent.value)
    if "kind" in keys:
        raise agent.refuse(("kind",), 'unknown key "agent.kind"; did you mean "agent.preset"?')
    foreign = [kind for kind in ("rllib", "function") if kind in keys]
    name = keys.get("preset", "ppo") if foreign else keys.pop("preset", "ppo")
    if not isinstance(name, str) or name not in PRESETS:
        raise agent.refuse(("preset",), f"unknown preset {shown(name)}{suggestion(str(name), PRESETS)}")
    preset = {"kind": foreign[0]} if foreign else PRESETS[name]
    if preset["kind"] == "reference":
        # It learns nothing, so it can stand beside learning arms whatever the sweep sets for those.
        for_learning = ppo.PPOSettings.model_fields.keys() - advisor.ReferenceSettings.model_fields.keys()
        keys = {key: value for key, value in keys.items() if key not in for_learning}
    return overlay(given(preset, agent.place(("preset",))), Document(keys, agent.places))


def _data_files(part: Part, section: str, sections: Document, folder: Path) -> dict[str, Path]:
    files, shipped = {}, json.loads(os.environ.get(SHIPPED, "{}"))
    for key, written in part.files().items():
        path = (folder / Path(shipped.get(written, written)).expanduser()).resolve()
        if not path.is_file():
            raise sections.refuse((section, key), f'"{section}.{key}" names {path}, which is not a file')
        files[f"{section}.{key}"] = path
    return files
