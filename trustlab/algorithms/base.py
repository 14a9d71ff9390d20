"""How an algorithm is written: for one run, in ordinary torch."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from trustlab.algorithms.layers import Convolutions
from trustlab.algorithms.optimizers import Minimizer, minimizer
from trustlab.algorithms.parts import Network, clip_norm
from trustlab.algorithms.settings import AlgorithmSettings, OffPolicySettings, OnPolicySettings
from trustlab.algorithms.settings_view import ReadState, SettingsView
from trustlab.errors import InputError
from trustlab.plugin import Spaces
from trustlab.streams import stream

STEPS, STEPS_BEFORE, UPDATES = range(3)
"""Places in an algorithm's clock. The second is the count of steps at the last update."""
_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "elu": nn.ELU}


class Batch(NamedTuple):
    """A minibatch from replay. Its one-step target is `rewards + discounts * value(successors)`."""

    observations: Tensor
    """`[n, features]`."""
    actions: Tensor
    """`[n]` choices, or `[n, dimensions]` numbers from -1 to 1."""
    rewards: Tensor
    """`[n]`: the discounted sum over the `n_step` steps, or the fewer that the episode had left."""
    successors: Tensor
    """What those steps led to, before any reset."""
    discounts: Tensor
    """`[n]`: gamma to the power of those steps. It is 0 after a true end, but not after a time limit."""
    policy_weights: Tensor | None = None
    """`[n]` from `agent.trust`, for the actor's loss, or None for all 1. See `weighted_mean`."""
    value_weights: Tensor | None = None
    """The same for the critics' loss, times the importance weights of `agent.prioritized`."""
    indices: Tensor | None = None
    """`[n]`: each transition's place in the buffer, which is below `settings.buffer`."""
    memories: Tensor | None = None
    """With a `memory_size`: what `act` was given with each observation, `[n, memory_size]`."""
    successor_memories: Tensor | None = None
    """And what it left for each successor."""


class Rollout(NamedTuple):
    """The steps since the last update, each `[steps, copies, ...]`."""

    observations: Tensor
    actions: Tensor
    """Those that the environment executed."""
    rewards: Tensor
    successors: Tensor
    """What each step led to, before any reset."""
    terminated: Tensor
    """Whether it truly ended its episode, so that the successor has no value."""
    truncated: Tensor
    """Whether a time limit did."""
    policy_weights: Tensor
    """From `agent.trust`, or ones."""
    value_weights: Tensor
    memories: Tensor | None = None
    """With a `memory_size`: what `act` was given with each observation."""
    successor_memories: Tensor | None = None
    """And what it left for each successor."""


class Algorithm(ABC):
    """Subclass `OnPolicy`, `OffPolicy` or a built-in algorithm, and name the class in `agent.algorithm`.

    Checkpoints hold the modules, optimisers, tensors and plain values that its attributes lead to.
    """

    Settings: ClassVar[type[AlgorithmSettings]]
    """Its keys under `agent`, and which actions it can take."""
    reads_weights: ClassVar[bool] = False
    """Whether `update` applies a batch's weights. A class that writes its own `update` must say so anew."""
    memory_size = 0
    """How many numbers it carries from one step of an episode to the next, if `build` sets this.

    `act` and `greedy` then also take a memory `[n, memory_size]`, which is zeros at an episode's start, and
    give their actions and the next memory. Self-diagnosis needs a `distribution` that takes one too.
    """

    def __init_subclass__(cls) -> None:
        if "update" in vars(cls) and "reads_weights" not in vars(cls):
            cls.reads_weights = False

    def __init__(
        self,
        settings: AlgorithmSettings,
        spaces: Spaces,
        seed: int = 0,
        total_steps: int = 1,
        device: str = "cpu",
    ) -> None:
        self._reading = ReadState()
        self.settings: Any = SettingsView(settings, self._reading)
        """The run's. Outside `build`, a real number is a tensor."""
        self.spaces: Any = spaces
        """`features`, `shape`, `low` and `high` (for their length), `choices` and `split`."""
        self._clock, self._total_steps, self._updating = torch.zeros(3, dtype=torch.int64), total_steps, False
        self._seed, self._device, self._built = seed, device, False
        self._networks: dict[str, Network] = {}
        self._adams: list[Minimizer] = []
        self._priorities: Tensor | None = None
        with self._seeded("weights"):
            self.build()
        self._built = True

    @abstractmethod
    def build(self) -> None:
        """Makes the networks and optimisers. Torch's generator is seeded for the run."""

    @abstractmethod
    def greedy(self, observations: Tensor) -> Any:
        """The actions to be evaluated by, for `[n, features]`: `[n]` choices, or numbers from -1 to 1."""

    @abstractmethod
    def act(self, observations: Tensor) -> Any:
        """The actions to explore with."""

    @abstractmethod
    def update(self, batch: Any) -> Mapping[str, Any] | None:
        """Learns from one minibatch. The numbers that it returns become curves."""

    def distribution(self, observations: Tensor) -> tuple[Tensor, Tensor | None]:
        """The policy as a monitor compares it: means and log deviations, or logits and None.

        Earlier versions are kept only of `watched`, so it may use no other network.
        """
        actions = self.greedy(observations)
        if self.spaces.discrete:
            return nn.functional.one_hot(actions, self.spaces.choices[0]).float(), None
        return actions, torch.zeros_like(actions)

    def watched(self) -> list[nn.Module]:
        """The networks of which a monitor keeps earlier versions: the first that `build` makes."""
        return [*self.networks().values()][:1]

    def network(self, name: str, make: Callable[[], nn.Module]) -> Network:
        """The module that `make` gives, with first weights that depend only on the seed and `name`."""
        with self._seeded(f"{name} weights"), _setting(self._reading, "as_tensors", False):
            module = make()
        if not isinstance(module, nn.Module):
            raise InputError(f"the {name} must be a torch.nn.Module, not {type(module).__name__}")
        for inner in module.modules():
            for key, value in list(vars(inner).items()):
                if isinstance(value, Tensor) and not inner._forward_pre_hooks:  # Such hooks set their own.
                    delattr(inner, key)
                    inner.register_buffer(key, value)
        self._networks[name] = Network(module.to(self._device), name)
        return self._networks[name]

    def target(self, network: nn.Module) -> Network:
        """A copy that takes no gradient. `copy.track(network, share)` moves it that share of the way."""
        if not isinstance(network, Network):
            return Network(copy.deepcopy(network).requires_grad_(False))
        return self.network(f"{network.name}_target", lambda: self.target(network.module).module)

    def adam(self, *rates: tuple[nn.Module, Any], **tuning: Any) -> Minimizer:
        """Adam, or `agent.optimizer`, for pairs of a network and its rate, where None is `settings.lr`.

        `adam.minimize(loss)` takes one step. `tuning` may have `max_grad_norm`, and torch's own arguments.
        """
        if not rates or not all(isinstance(pair, tuple) and isinstance(pair[0], nn.Module) for pair in rates):
            raise InputError(
                "self.adam takes pairs of a network and its rate, as in self.adam((actor, 3e-4))"
            )
        with _setting(self._reading, "as_tensors", False):
            given = [(each, self.settings.lr if lr is None else lr) for each, lr in rates]
            chosen = dict(self.settings.optimizer)
        made = minimizer(
            chosen,
            [(each.to(self._device), lr.item() if torch.is_tensor(lr) else lr) for each, lr in given],
            **tuning,
        )
        self._adams += [] if self._built else [made]
        return made

    def mlp(self, inputs: int, outputs: int) -> nn.Sequential:
        """A module with the layers that `settings.hidden` and `settings.activation` say."""
        widths, activation = (inputs, *self.settings.hidden, outputs), _ACTIVATIONS[self.settings.activation]
        layers = [layer for shape in pairwise(widths) for layer in (nn.Linear(*shape), activation())]
        return nn.Sequential(*layers[:-1])

    def convolutions(self) -> Convolutions | None:
        """Those that `settings.convolutions` says, unless the observations are no images."""
        layers = self.settings.convolutions != () and self.settings.convolutions_for(self.spaces)
        return Convolutions(self.spaces.image, layers) if layers else None

    def body(self, outputs: int, more: int = 0) -> nn.Sequential:
        """The default network for an observation's features and `more` columns: any convolutions, then
        `mlp`."""
        if first := self.convolutions():
            return nn.Sequential(first, *self.mlp(first.outputs + more, outputs))
        return self.mlp(self.spaces.features + more, outputs)

    def networks(self) -> dict[str, nn.Module]:
        """Those of `network` by their names, then other modules by their attributes'."""
        found = {name: network.module for name, network in self._networks.items()}
        for name, value in vars(self).items():
            if isinstance(value, Network) and value.name:
                continue
            module = value.module if isinstance(value, Network) else value
            if isinstance(module, nn.Module) and not any(module in each.modules() for each in found.values()):
                found[f"{name}_" if name in found else name] = module
        return found

    @property
    def steps(self) -> int:
        """Environment steps so far."""
        return self._count(STEPS)

    @property
    def progress(self) -> float:
        """Those steps as a fraction of training, or of `train.horizon`."""
        return self._clock[STEPS].double().div(self._total_steps).clamp(max=1).item()

    @property
    def updates(self) -> int:
        """Updates so far, the one under way included."""
        return self._count(UPDATES) + self._updating

    def passed(self, steps: int) -> bool:
        """In `update`: whether a multiple of that many `steps` was reached since the update before."""
        return bool(self.steps // steps > self._count(STEPS_BEFORE) // steps)

    def _count(self, place: int) -> Any:
        return self._clock[place].item()

    @contextmanager
    def _seeded(self, name: str) -> Iterator[None]:
        """What is made anew during training draws from the run's generator as it stands."""
        with torch.random.fork_rng([], enabled=not self._built):
            if not self._built:
                torch.default_generator.manual_seed(int(stream(self._seed, name).bit_generator.random_raw()))
            yield

    @contextmanager
    def _running(self, updating: bool) -> Iterator[None]:
        """Around each call of the methods above but `build`.

        Only `update` has gradients and training mode.
        """
        with ExitStack() as stack:
            # A distribution's checks would stop a pack for one run's NaN.
            stack.enter_context(_setting(Distribution, "_validate_args", False))
            stack.enter_context(_setting(self._reading, "as_tensors", True))
            stack.enter_context(_setting(self, "_updating", updating))
            stack.enter_context(torch.set_grad_enabled(updating))
            if self._device != "cpu":
                stack.enter_context(torch.device(self._device))
            if updating:
                stack.enter_context(register_optimizer_step_pre_hook(self._before_step))
                stack.enter_context(register_optimizer_step_post_hook(self._after_step))
            else:
                training = [
                    each for root in self.networks().values() for each in root.modules() if each.training
                ]
                stack.callback(_set_training, training, True)
                _set_training(training, False)
            yield

    def _before_step(self, optimizer: Optimizer, *_: Any) -> None:
        """Honours `max_grad_norm` and `lr_decay`, for any optimiser."""
        limit = getattr(optimizer, "max_grad_norm", None)
        limit = self.settings.max_grad_norm if limit is None else limit
        gradients = [
            p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None
        ]
        if gradients and limit is not None and not (isinstance(limit, float) and limit == math.inf):
            clip_norm(gradients, limit)
        if self.settings.lr_decay and "lr" not in self._reading.scheduled:
            done = (self._clock[STEPS] - self.settings.batch).double() / self._total_steps
            for group in optimizer.param_groups:
                group["undecayed_lr"], group["lr"] = group["lr"], group["lr"] * (1 - done).clamp(0, 1).item()

    def _after_step(self, optimizer: Optimizer, *_: Any) -> None:
        for group in optimizer.param_groups:
            group["lr"] = group.pop("undecayed_lr", group["lr"])


@contextmanager
def _setting(owner: Any, name: str, value: bool) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def _set_training(modules: list[nn.Module], training: bool) -> None:
    for module in modules:
        vars(module)["training"] = training


class OffPolicy(Algorithm):
    """An algorithm whose `update` is given a `Batch` from replay."""

    Settings: ClassVar[type[AlgorithmSettings]] = OffPolicySettings

    def set_priorities(self, indices: Any, priorities: Tensor) -> None:
        """In `update`, under `agent.prioritized`: how likely those of `batch.indices` are to be drawn again.

        The signs are dropped, so the errors of the values will do. Both are `[minibatch]`.
        """
        if self._priorities is not None:
            if not indices.shape == priorities.shape == self._priorities.shape[1:]:
                raise InputError(
                    f"set_priorities takes one for each of a minibatch, not {[*priorities.shape]}"
                )
            self._priorities[0].copy_(indices)
            self._priorities[1].copy_(priorities.detach())


class OnPolicy(Algorithm):
    """An algorithm whose `update` is given shuffled minibatches of the latest rollout."""

    Settings: ClassVar[type[AlgorithmSettings]] = OnPolicySettings

    def prepare(self, rollout: Rollout) -> Mapping[str, Tensor]:
        """What to learn from, each `[steps, copies, ...]`.

        The keys are the attributes of `update`'s batch. Those are `[minibatch, ...]` or, with a memory,
        stretches of consecutive steps, `[sequence, minibatch // sequence, ...]`.
        """
        return {name: x for name, x in rollout._asdict().items() if x is not None}
