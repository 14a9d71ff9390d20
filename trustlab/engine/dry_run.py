"""Tries the user's code, optimiser or memory on made-up samples, before a sweep starts."""

import inspect
import traceback
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from trustlab.algorithms import Rollout, ppo_custom
from trustlab.algorithms.schedules import LOSS_SETTINGS, ScheduledValues
from trustlab.algorithms.settings import OffPolicySettings, OnPolicySettings, OwnSettings
from trustlab.engine.agents import Agents
from trustlab.engine.experience import Transitions
from trustlab.engine.graph.recorder import tensors_in
from trustlab.engine.native.library import available
from trustlab.engine.resolve import agent_of, algorithm_of, hook_settings
from trustlab.engine.tracebacks import users_line
from trustlab.errors import InputError, Notice
from trustlab.plugin import Engine, Run, RunSettings, Spaces, task_of
from trustlab.usercode import find_code

FEWEST_UPDATES, MOST_UPDATES = 3, 32
"""It goes on while a key is unread, since some are read only at every so many updates."""
_ALWAYS_HONOURED = {*OffPolicySettings.model_fields, *OnPolicySettings.model_fields, "preset", "schedule"}
_ALWAYS_HONOURED -= {"hidden", "activation", "convolutions", "lr"}


def dry_run(settings: RunSettings, spaces: Spaces) -> None:
    """Raises InputError for a fault, and warns of what will be slow or unused."""
    written, agent, rng = settings.agent, agent_of(settings), np.random.default_rng(0)
    given = {f"params.{key}" for key in agent.params}
    given |= written.keywords.keys() - _ALWAYS_HONOURED if isinstance(written, OwnSettings) else set()
    algorithm, engine = algorithm_of(settings), Engine("fused" if available() else "torch")
    with _reported_at_users_line(written):
        agents = Agents(algorithm, [agent], [0], spaces, settings.train.span, engine)
        read = agents.algorithms[0]._reading.keys_read
        agents.set_steps(settings.train.steps)
        agents.actions("act", _observations(spaces, rng, agent.num_envs))
        before = agents.get_policy(0)
        agents.greedy(_observations(spaces, rng, agent.num_envs))
        _refuse_memory(before, agents.get_policy(0))
        if isinstance(agent, OnPolicySettings):
            _learn_from_rollout(agents, agent, spaces, rng)
        no_priorities = getattr(agent, "prioritized", False)
        for count in range(MOST_UPDATES if isinstance(agent, OffPolicySettings) else 0):
            if count < FEWEST_UPDATES or given - read or no_priorities:
                agents.update(_transitions(spaces, agent, agents.memory_size, rng))
                no_priorities = no_priorities and np.isnan(cast(Any, agents.priorities)[0, 1]).all()
        if no_priorities or (agents.priorities is not None and not algorithm.reads_weights):
            raise InputError(
                'it can\'t honour "agent.prioritized": have its update call self.set_priorities and apply '
                "batch.value_weights, and set reads_weights = True"
            )
        if (needs := hook_settings(settings).hook_requirements()) and needs.actors:
            inputs = np.pad(_observations(spaces, rng, 2)[0], [(0, 0), (0, agents.memory_size)])
            agents.distributions(0, agents.actor(0)[None], inputs)
        if agent.optimizer and "optimizer" not in read:
            raise InputError(
                'it makes its own optimiser, and so would ignore "agent.optimizer"; call self.adam'
            )
        for name in LOSS_SETTINGS if getattr(written, "loss", None) else ():
            usual = getattr(agent, name) == type(agent).model_fields[name].default
            if (not usual or name in agent.schedules()) and f"params.{name}" not in read:
                raise _Unread(
                    f'it replaces the loss that uses "agent.{name}"; read params["{name}"], or leave that out'
                )
    if agents.memory_size:
        _check_that_episodes_begin(settings)
    unread = [f'nothing seems to read "agent.{key}"' for key in sorted(given - read)]
    for message in unread + agents.notes(0):
        warnings.warn(message, Notice, stacklevel=1)


def sizes(settings: RunSettings, spaces: Spaces) -> tuple[int, int, int]:
    """The numbers in a run's networks, those that their layers put out for one action, and its memory's."""
    algorithm, outputs = algorithm_of(settings)(agent_of(settings), spaces), []
    for module in (each for network in algorithm.networks().values() for each in network.modules()):
        module.register_forward_hook(lambda _, __, results: outputs.extend(tensors_in(results)))
    with algorithm._running(updating=False), torch.random.fork_rng([]):
        algorithm.greedy(*(torch.ones(1, size) for size in (spaces.width, algorithm.memory_size) if size))
    weights = sum(x.numel() for network in algorithm.networks().values() for x in network.parameters())
    return weights, sum(x.numel() for x in outputs), algorithm.memory_size


class _Unread(InputError):
    """A fault of the loss."""


def _refuse_memory(before: Any, after: Any) -> None:
    try:
        np.testing.assert_equal(before, after)
    except AssertionError:
        raise InputError(
            "it changes its own state while it is evaluated, which would be neither reset between episodes "
            "nor kept apart from minibatches. For a memory, set memory_size, take the memory as a second "
            "argument, and return the next one after the outputs"
        ) from None


class _Probe(BaseException):
    """A policy that raises itself when it is reset or called."""

    def reset(self) -> None:
        raise self

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        raise InputError(
            "this agent has a memory, and its task doesn't say when the episodes of an evaluation begin: "
            "have it call trustlab.plugin.begin_episodes(policy)"
        )


def _check_that_episodes_begin(settings: RunSettings) -> None:
    task, run = task_of(settings), Run(settings, 0)
    with suppress(_Probe):
        task.evaluate(_Probe(), run, settings.env.evaluation())
    with suppress(_Probe), closing(task.evaluator([run], 1)) as evaluator:
        evaluator.returns(_Probe())


def _observations(spaces: Spaces, rng: np.random.Generator, *shape: int) -> np.ndarray:
    observations = rng.random((1, *shape, spaces.width), np.float32)
    observations[..., spaces.features :] = 1  # Every action is legal.
    return observations


def _transitions(spaces: Spaces, agent: Any, memory_size: int, rng: np.random.Generator) -> Transitions:
    observations, successors = (_observations(spaces, rng, agent.minibatch) for _ in range(2))
    actions = spaces.to_unit(spaces.random(rng, observations)).reshape(1, agent.minibatch, -1).astype("f")
    rewards = rng.standard_normal((1, agent.minibatch))
    drawn = Transitions(observations, actions, rewards, successors, np.full_like(rewards, agent.gamma))
    memory = np.zeros((*rewards.shape, memory_size)) if memory_size else None
    indices = rng.integers(agent.buffer, size=rewards.shape)
    weights = np.ones_like(rewards) if agent.prioritized else None
    return drawn._replace(value_weights=weights, indices=indices, memories=memory, successor_memories=memory)


def _learn_from_rollout(agents: Agents, agent: Any, spaces: Spaces, rng: np.random.Generator) -> None:
    observations = _observations(spaces, rng, agent.rollout, agent.num_envs)
    shape, actions = observations.shape[:3], spaces.to_unit(spaces.random(rng, observations))
    ends, weights = rng.random((2, *shape)) < 0.05, np.ones((2, *shape))
    arrays = observations, actions, rng.standard_normal(shape), np.roll(observations, -1, 1), *ends, *weights
    memories = np.zeros((2, *shape, agents.memory_size)) if agents.memory_size else ()
    rollout = dict(zip(Rollout._fields, (*arrays, *memories), strict=False))
    agents._shared = agent.model_copy(update={"epochs": 1})
    for _ in agents.learn(rollout, ScheduledValues([agent]), 0, {}):
        pass


@contextmanager
def _reported_at_users_line(agent: Any) -> Iterator[None]:
    """Makes any error an InputError at the user's line."""
    named = {key: path for key in ("algorithm", "network", "loss") if (path := getattr(agent, key, None))}
    code = {key: find_code(path) for key, path in named.items()}
    try:
        yield
    except Exception as error:
        frames = (frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__))
        if not named:
            raise InputError(
                str(error) if isinstance(error, InputError) else f"agent.optimizer fails: {error}"
            ) from error
        key = [*named][-1 if isinstance(error, _Unread) or ppo_custom.loss.__code__ in frames else 0]
        problem = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        where = users_line(error) or _definition(code[key])
        raise InputError(
            f'{where + ": " if where else ""}agent.{key} "{named[key]}" fails: {problem}'
        ) from error


def _definition(code: object) -> str:
    function = vars(code).get("__init__") if inspect.isclass(code) else code
    found = getattr(inspect.unwrap(function), "__code__", None)  # type: ignore[arg-type]
    return f"{Path(found.co_filename).name} line {found.co_firstlineno}" if found else ""
