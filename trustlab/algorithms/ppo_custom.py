"""Calls PPO's `agent.loss` and `agent.network`, and says what is wrong with what they give."""

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from trustlab.algorithms.schedules import LOSS_SETTINGS
from trustlab.errors import InputError
from trustlab.usercode import find_code

_TAKEN = ("loss", "return", "train_return", "train_reward")


class CurrentOutputs(NamedTuple):
    """What the networks make of a minibatch now, with gradients. The first three are `[n]`."""

    log_prob: Tensor
    entropy: Tensor
    values: Tensor
    logits: Tensor | None = None
    """`[n, options]`, of all the choices side by side."""
    mean: Tensor | None = None
    """With `std`, `[n, numbers]` in the policy's units."""
    std: Tensor | None = None


class Params(dict[str, Any]):
    """Tells `note` which keys are read."""

    def __init__(self, params: dict[str, Any], note: Callable[[str], None]) -> None:
        super().__init__(params)
        self._note = note

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise InputError(f'it reads params["{key}"], and "agent.params.{key}" is not set')
        self._note(f"params.{key}")
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __iter__(self) -> Any:
        """Having this makes `**params` read each key."""
        return super().__iter__()

    def __reduce__(self) -> Any:
        """A network may keep its params, and be exported."""
        return dict, (dict(self),)


def network(settings: Any, shape: tuple[int, ...], outputs: int) -> nn.Module:
    params = Params(copy.deepcopy(settings._given.params), settings._reading.keys_read.add)
    return find_code(settings.network)(shape, outputs, params)


def check_outputs(ppo: Any, outputs: list[Tensor], count: int) -> list[Tensor]:
    """Those of the user's networks, for that many observations."""
    for network, given in zip(ppo.bodies, outputs, strict=True):
        wanted = [count, ppo._outputs(network.name)]
        if not isinstance(given, Tensor) or list(given.shape) != wanted:
            found = list(given.shape) if isinstance(given, Tensor) else f"a {type(given).__name__}"
            raise InputError(
                f"as the {network.name} it gives {found} for observations {[count, *ppo.spaces.shape]}, "
                f"and should give {wanted}: a row of `outputs` numbers for each"
            )
        if torch.is_grad_enabled() and not given.requires_grad:
            raise InputError("its outputs have no gradient, so it could not learn")
    return [given.float() for given in outputs]


def distribution(ppo: Any, policy: Tensor) -> dict[str, Tensor]:
    """The `logits` if actions have choices, and the `mean` and `std` if they have numbers."""
    options, numbers = sum(ppo.spaces.choices), len(ppo.spaces.low)
    logits, mean, log_std = policy.split([options, numbers, numbers], -1)
    return ({"logits": logits} if options else {}) | ({"mean": mean, "std": log_std.exp()} if numbers else {})


def loss(ppo: Any, batch: Any, now: CurrentOutputs) -> dict[str, Any]:
    """The user's, and its named numbers."""
    settings, reading, device = ppo.settings, ppo.settings._reading, now.values.device
    numbers = {name: reading.scheduled.get(name, torch.tensor(math.inf)) for name in LOSS_SETTINGS}
    given = {
        key: reading.scheduled.get(f"params.{key}", value) for key, value in settings._given.params.items()
    }
    params = {
        key: x.to(device, copy=True) if isinstance(x, Tensor) else x for key, x in (numbers | given).items()
    }
    shaped = batch._replace(
        observations=ppo.spaces.split(batch.observations)[0].unflatten(1, ppo.spaces.shape)
    )
    returned = find_code(settings.loss)(shaped, now, Params(params, reading.keys_read.add))
    total, named = returned if isinstance(returned, tuple) and len(returned) == 2 else (returned, {})
    if not isinstance(total, Tensor) or not isinstance(named, dict):
        raise InputError(
            f"it returns a {type(returned).__name__}, and should return a tensor, or a tensor and a "
            "dictionary of named numbers"
        )
    if wrong := [name for name in named if name in _TAKEN or not isinstance(name, str)]:
        raise InputError(f"it names a number {wrong[0]!r}; give it a name other than {', '.join(_TAKEN)}")
    for name, value in ({"loss": total} | named).items():
        if isinstance(value, Tensor) and value.numel() != 1:
            raise InputError(
                f'its "{name}" has the shape {list(value.shape)}, and should be one number, such as a mean'
            )
    if not total.requires_grad:
        raise InputError("what it returns has no gradient: compute it from `now`, with torch")
    return {"loss": total} | named
