"""Tries a user's algorithm on made-up transitions, so that its faults show before a sweep starts."""

from typing import cast

import numpy as np

from trustlab.packed.rehearsal import blamed_on, point_out
from trustlab.packed.replay import Transitions
from trustlab.packed.stack import Stack
from trustlab.plugin import RunSettings, Spaces
from trustlab.trainers.offpolicy.choice import action_size, agent_of, algorithm_of
from trustlab.trainers.offpolicy.learner import PackLearner
from trustlab.trainers.offpolicy.settings import OffPolicySettings, OwnSettings

FEWEST_UPDATES, MOST_UPDATES = 2, 32
"""It goes on while a key is unread, since some are read only at every so many updates."""
_LOOPS_KEYS = OffPolicySettings.model_fields.keys() - {"hidden", "activation", "lr", "max_grad_norm"}
"""Honoured whatever the algorithm does."""


def rehearse(settings: RunSettings, spaces: Spaces) -> None:
    """Raises InputError for a fault, and warns of what will be slow or unused."""
    written, agent, algorithm = cast(OwnSettings, settings.agent), agent_of(settings), algorithm_of(settings)
    given = written.keywords.keys() - _LOOPS_KEYS - {"preset"} | {f"params.{key}" for key in agent.params}
    stack, rng = Stack([0]), np.random.default_rng(0)
    with blamed_on("algorithm", written.algorithm):
        learner = PackLearner(algorithm, [agent], spaces, stack, settings.train.span)
        learner.steps = settings.train.steps
        for explore in (True, False):
            learner.actions(_observations(spaces, agent.num_envs, rng), explore)
        while learner.updates < (MOST_UPDATES if given - learner.read else FEWEST_UPDATES):
            learner.update(_transitions(spaces, agent, rng))
    point_out(given - learner.read, stack)


def _observations(spaces: Spaces, count: int, rng: np.random.Generator) -> np.ndarray:
    observations = rng.random((1, count, spaces.width), np.float32)
    observations[..., spaces.features :] = 1  # Every action is legal.
    return observations


def _transitions(spaces: Spaces, agent: OffPolicySettings, rng: np.random.Generator) -> Transitions:
    count = agent.minibatch
    actions = rng.random((1, count, action_size(spaces)), np.float32)
    return Transitions(
        _observations(spaces, count, rng),
        np.floor(actions * spaces.choices[0]) if spaces.discrete else 2 * actions - 1,
        rng.standard_normal((1, count), np.float32),
        _observations(spaces, count, rng),
        np.full((1, count), agent.gamma, np.float32),
    )
