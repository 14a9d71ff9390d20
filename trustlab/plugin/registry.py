"""What a package hands to the service, and all that the installed packages have handed to it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from trustlab.errors import InputError
from trustlab.plugin.defaults import APPLIED
from trustlab.plugin.run import RunSettings
from trustlab.plugin.settings import AgentSettings
from trustlab.plugin.task import Task
from trustlab.wording import suggestion

if TYPE_CHECKING:
    from trustlab.plugin import Trainer

GROUP = "trustlab.plugins"

Value = TypeVar("Value")


class Figure(NamedTuple):
    """What a name under a spec's `figures` adds to the report.

    Attributes:
        draw: A function, as `module:name`, from a `View` of the sweep to the blocks of
            `trustlab.plugin.figures`.
        replaces_curves: Whether it stands in for the usual learning curves.
        printed: A function from that view to a table, which the terminal shows in place of the usual one.

    Example:
        >>> from trustlab.plugin import Plugin
        >>> plugin = Plugin(figures={"wind": Figure("corridor.figure:wind")})
    """

    draw: str
    replaces_curves: bool = False
    printed: str | None = None


class Contrast(NamedTuple):
    """A metric that is the difference between two conditions, and is worked out when asked for.

    Attributes:
        metric: The metric that is measured under both.
        high: The condition to subtract from.
        low: The condition to subtract.

    Example:
        >>> from trustlab.plugin import Plugin
        >>> plugin = Plugin(contrasts={"wind_effect": Contrast("return", high="windy", low="calm")})
    """

    metric: str
    high: str
    low: str


@dataclass(frozen=True)
class Plugin:
    """All that a package adds to trustlab. An entry point of the group `trustlab.plugins` names one.

    Attributes:
        trainers: What can train runs.
        tasks: What runs can be trained on.
        presets: For each name, the `agent` keys that it sets, `kind` among them.
        extensions: Subclasses of other plugins' agent settings. Their keys and methods are added to those.
        figures: What a spec's `figures` may name.
        contrasts: Further metrics, by name.
        commands: Functions that become commands of `trustlab`, as Cyclopts reads their signatures.
        former_presets: Those that were different in format 1, whose sweeps don't say what theirs were.

    Example:
        >>> plugin = Plugin(presets={"wide-ppo": {"kind": "ppo", "hidden": [256, 256]}})
    """

    trainers: Sequence["Trainer"] = ()
    tasks: Sequence[Task] = ()
    presets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    extensions: Sequence[type[AgentSettings]] = ()
    figures: Mapping[str, Figure] = field(default_factory=dict)
    contrasts: Mapping[str, Contrast] = field(default_factory=dict)
    commands: Sequence[Callable[..., Any]] = ()
    former_presets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)


class Registry:
    """The contents of `plugins`, by name."""

    def __init__(self, plugins: Mapping[str, Plugin]) -> None:
        def gather(what: str, items: Callable[[Plugin], Iterable[tuple[str, Value]]]) -> dict[str, Value]:
            found: dict[str, Value] = {}
            owners: dict[str, str] = {}
            for owner, plugin in plugins.items():
                for name, item in items(plugin):
                    if name in found:
                        raise InputError(
                            f'the plugins "{owners[name]}" and "{owner}" both have the {what} "{name}": '
                            "uninstall one, or rename it there"
                        )
                    found[name], owners[name] = item, owner
            return found

        self.trainers = gather("trainer", lambda p: ((_default(t.settings, "kind"), t) for t in p.trainers))
        self.tasks = gather("task", lambda p: ((_default(t.settings, "id"), t) for t in p.tasks))
        """The one under "" serves all other ids."""
        self._presets = gather("preset", lambda p: p.presets.items())
        self._former_presets = gather("preset", lambda p: p.former_presets.items())
        self.figures = gather("figure", lambda p: p.figures.items())
        self.contrasts = gather("metric", lambda p: p.contrasts.items())
        self.commands = gather("command", lambda p: ((each.__name__, each) for each in p.commands))
        extensions = tuple(each for plugin in plugins.values() for each in plugin.extensions)
        self.agents = {kind: _extended(each.settings, extensions) for kind, each in self.trainers.items()}
        """The model of each kind's `agent` section."""
        parts = (*self.trainers.values(), *self.tasks.values())
        self.packages = {"trustlab", *(type(each).__module__.partition(".")[0] for each in parts)}
        """The top-level modules of those, which are loaded once."""
        self.selectors = [kind for kind, trainer in self.trainers.items() if trainer.selected_by_key]
        self.default_preset = next((kind for kind, each in self.trainers.items() if each.is_default), None)

    @property
    def presets(self) -> Mapping[str, Mapping[str, Any]]:
        """Today's, or those of the sweep whose defaults are being applied."""
        if not (defaults := APPLIED.get()):
            return self._presets
        return self._presets | (defaults.presets or self._former_presets)

    def trainer(self, kind: str) -> "Trainer":
        if kind not in self.trainers:
            raise InputError(f'no installed plugin has the trainer "{kind}": install the one that does')
        return self.trainers[kind]

    def task(self, name: str) -> Task:
        """Ids in a namespace that plugins' tasks have, such as `trustlab/`, are none of Gymnasium's."""
        namespaces = tuple(f"{known.partition('/')[0].lower()}/" for known in self.tasks if "/" in known)
        if name not in self.tasks and (name.lower().startswith(namespaces) or "" not in self.tasks):
            raise InputError(f'unknown environment "{name}"{suggestion(name, filter(None, self.tasks))}')
        return self.tasks.get(name) or self.tasks[""]


@cache
def installed() -> Registry:
    """Loads the installed plugins once, trustlab's own first. Raises InputError if one can't be loaded.

    Returns:
        Their `trainers`, `tasks`, `presets`, `figures`, `contrasts` and `commands`, each by name.

    Example:
        >>> installed().presets["ppo"]["kind"]
        'ppo'
    """
    plugins = {}
    for point in sorted(
        entry_points(group=GROUP), key=lambda p: (not p.module.startswith("trustlab."), p.name)
    ):
        try:
            plugins[point.name] = point.load()
        except Exception as error:
            raise InputError(
                f'the plugin "{point.name}" ({point.value}) can\'t be loaded: {type(error).__name__}: '
                f"{error}; mend it, or uninstall its package"
            ) from error
        if not isinstance(plugins[point.name], Plugin):
            raise InputError(f'the plugin "{point.name}" ({point.value}) is no trustlab.plugin.Plugin')
    if not plugins:
        raise InputError("trustlab finds none of its own plugins: install it again with pip")
    return Registry(plugins)


def trainer_of(settings: RunSettings) -> "Trainer":
    """Finds the trainer of a run. Raises InputError if no installed plugin has it.

    Args:
        settings: The run's settings, whose `agent.kind` names the trainer.

    Example:
        >>> from trustlab.plugin import AgentSettings, EnvSettings, RunSettings, Train
        >>> env, agent = EnvSettings(id="CartPole-v1"), AgentSettings(kind="ppo")
        >>> trainer_of(RunSettings(env=env, agent=agent, train=Train(steps=1000))).has_policy
        True
    """
    return installed().trainer(settings.agent.kind)


def task_of(settings: RunSettings) -> Task:
    """Finds the task of a run. Raises InputError if no installed plugin has it.

    Args:
        settings: The run's settings, whose `env.id` names the task.

    Example:
        >>> from trustlab.plugin import AgentSettings, EnvSettings, RunSettings, Train
        >>> env, agent = EnvSettings(id="CartPole-v1"), AgentSettings(kind="ppo")
        >>> task_of(RunSettings(env=env, agent=agent, train=Train(steps=1000))).settings.headline
        'return'
    """
    return installed().task(settings.env.id)


def _default(model: Any, key: str) -> str:
    return "" if model.model_fields[key].is_required() else str(model.model_fields[key].default)


@cache  # Or runs that were made before and after plugins are loaded again would differ in shape.
def _extended(model: Any, extensions: tuple[Any, ...]) -> type[AgentSettings]:
    bases = tuple(each for each in reversed(extensions) if issubclass(each, model))
    if not bases:
        return model
    # No module holds this class, so a pickle names the kind instead.
    members = {"__doc__": model.__doc__, "__module__": model.__module__, "__reduce__": _reduce}
    return type(model.__name__, bases, members)


def _reduce(settings: AgentSettings) -> tuple[Any, ...]:
    return _blank, (settings.kind,), settings.__getstate__()


def _blank(kind: str) -> AgentSettings:
    model = installed().agents[kind]
    model.model_rebuild()
    return model.__new__(model)
