"""Keys that switch a part of an agent on by the way: `agent.trust.interval` makes plain PPO into SD-PPO."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from trustlab.plugin import installed
from trustlab.plugin.defaults import models_in
from trustlab.spec.overrides import chosen_by


class Case(NamedTuple):
    """One preset of one arm, and the keys that are laid over it."""

    agent: Mapping[str, Any]
    """The `agent` section with the arm's keys and the preset."""
    own: Sequence[str]
    """The dotted keys that the arm sets."""
    varied: Mapping[str, str]
    """The keys of a grid or a search that apply to it, and where each was written."""


class Switch(NamedTuple):
    message: str
    misnames: bool
    """Whether arms would go by the name of a preset that they no longer are, for a varied key's sake."""


def switches(cases: Sequence[Case], remedy: str) -> Iterator[Switch]:
    """An optional part that the spec or an arm writes out for its own preset is meant."""
    plugins = installed()
    cases = [case for case in cases if chosen_by(case.agent) in ("preset", None)]
    names = [str(case.agent.get("preset", plugins.default_preset)) for case in cases]
    presets = {name: plugins.presets[name] for name in names if name in plugins.presets}
    for case, name in zip(cases, names, strict=True):
        fields = plugins.agents[presets[name]["kind"]].model_fields if name in presets else {}
        for field, about in fields.items():
            part = f"agent.{field}"
            optional = about.default is None and any(models_in(about.annotation))
            meant = part in case.varied or any(f"{key}.".startswith(f"{part}.") for key in case.own)
            if not optional or meant or presets[name].get(field) is not None:
                continue
            effect = f'switches "{part}" on in the preset {name}, which has none: such a run is not {name}'
            if case.agent.get(field) is not None:
                if any(field in preset for preset in presets.values()):
                    yield Switch(
                        f'The spec\'s own "agent" {effect}. Move it to the arms that need it.', False
                    )
            elif key := next((key for key in case.varied if key.startswith(f"{part}.")), None):
                fix = remedy if len(presets) > 1 else f'Choose a preset that has it, or write "{part}: {{}}"'
                yield Switch(f'{case.varied[key]}: "{key}" {effect}. {fix}.', len(presets) > 1)
