"""Tries a user's loss and network on made-up samples, so that their faults show before a sweep starts."""

import numpy as np
import torch

from trustlab.errors import InputError
from trustlab.packed.axis import map_tensors
from trustlab.packed.network import built
from trustlab.packed.rehearsal import blamed_on, point_out
from trustlab.packed.stack import Stack
from trustlab.plugin import Spaces
from trustlab.trainers.ppo import objective
from trustlab.trainers.ppo.own import Batch, Networks, Now, OwnLoss, builders
from trustlab.trainers.ppo.params import for_network
from trustlab.trainers.ppo.schedules import LOSS_SETTINGS, Numbers
from trustlab.trainers.ppo.settings import PPOSettings


def rehearse(agent: PPOSettings, spaces: Spaces) -> None:
    """Raises InputError for a fault, and warns of what will be slow or unused."""
    stack, rng = Stack([0]), np.random.default_rng(0)
    observations = torch.tensor(rng.standard_normal((1, agent.minibatch, spaces.features), np.float32))
    with blamed_on("network", agent.network):
        networks = Networks(stack, agent, spaces, [agent.first_log_std])
        for training, count in ((False, 1), (True, agent.batch % agent.minibatch), (True, agent.minibatch)):
            if count:
                networks.train(training)
                inputs, values = (
                    f(observations[:, :count]) for f in (networks.distribution, networks.values)
                )
        if not (inputs.requires_grad and values.requires_grad):
            raise InputError("its outputs have no gradient, so it could not learn")
        (inputs.sum() + values.sum()).backward()
    read = set(for_network(agent.network, agent.params)) if agent.network else set()
    if agent.loss:
        with blamed_on("loss", agent.loss):
            read |= _rehearse_loss(agent, spaces, stack, observations, inputs.detach(), rng)
    point_out((f"params.{key}" for key in agent.params.keys() - read), stack)


def sizes(agent: PPOSettings, spaces: Spaces) -> tuple[int, int]:
    """The weights of a run's two networks, and the numbers that their modules put out for one sample."""
    weights, outputs = 0, []

    def count(module: object, inputs: object, results: object) -> None:
        map_tensors(lambda tensor: outputs.append(tensor.numel()), results)

    for name, build in builders(agent, spaces).items():
        module = built(build, 0, name).eval()
        weights += sum(parameter.numel() for parameter in module.parameters())
        for inner in module.modules():
            inner.register_forward_hook(count)
        module(torch.zeros(1, *spaces.shape))
    return weights, sum(outputs)


def _rehearse_loss(
    agent: PPOSettings,
    spaces: Spaces,
    stack: Stack,
    observations: torch.Tensor,
    inputs: torch.Tensor,
    rng: np.random.Generator,
) -> set[str]:
    """Gives the keys of `params` that it read."""
    actions = torch.tensor(spaces.random(rng, np.ones((1, agent.minibatch, spaces.width))))
    actions = actions.float() if len(spaces.low) else actions
    log_prob, entropy = objective.log_prob_and_entropy(inputs, actions, spaces.choices)
    values, advantages = torch.tensor(rng.standard_normal((2, 1, agent.minibatch), np.float32))
    ones, now = (
        torch.ones_like(values),
        Now(*(x.clone().requires_grad_() for x in (log_prob, entropy, values))),
    )
    shaped = observations.unflatten(2, spaces.shape)
    batch = Batch(shaped, actions, log_prob, values, advantages, values + advantages, ones, ones)
    loss = OwnLoss(stack, agent)
    loss.set_numbers(Numbers([agent]).params(0))
    total = loss(batch, now)["loss"]
    if not total.requires_grad:
        raise InputError("what it returns has no gradient: compute it from `now`, with torch")
    total.sum().backward()
    for name in LOSS_SETTINGS:
        given = (
            getattr(agent, name) != PPOSettings.model_fields[name].default or name in agent.schedule.given()
        )
        if given and name not in loss.read:
            raise InputError(
                f'it replaces the loss that uses "agent.{name}"; read params["{name}"], or leave that out'
            )
    return loss.read
