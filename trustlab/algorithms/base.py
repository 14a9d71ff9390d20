"""How an algorithm is written: for one run, in ordinary torch."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from trustlab.algorithms.components import Critics, Network, clip_norm
from trustlab.algorithms.layers import Convolutions, mlp
from trustlab.algorithms.optimizers import Minimizer, minimizer
from trustlab.algorithms.settings import AlgorithmSettings, OffPolicySettings, OnPolicySettings
from trustlab.algorithms.settings_view import ReadState, SettingsView
from trustlab.errors import InputError
from trustlab.plugin import Spaces
from trustlab.streams import stream

STEPS, STEPS_BEFORE, UPDATES = range(3)
"""Places in an algorithm's clock. The second is the count of steps at the last update."""


class Batch(NamedTuple):
    """A minibatch of `n` transitions from replay, which `OffPolicy.update` is given.

    Attributes:
        observations: `[n, features]`.
        actions: `[n]` choices, or `[n, dimensions]` numbers from -1 to 1.
        rewards: `[n]`: the discounted sum over `n_step` steps, or the fewer that the episode had left.
        successors: What those steps led to, before any reset.
        discounts: `[n]`: gamma to the power of those steps. It is 0 after a true end, but not a time limit.
        policy_weights: `[n]` from `agent.trust`, for the actor's loss, or None for all 1.
        value_weights: The same for the critics' loss, times the importance weights of `agent.prioritized`.
        indices: `[n]`: each transition's place in the buffer, which is below `settings.buffer`.
        memories: With a `memory_size`, what `act` was given with each observation, `[n, memory_size]`.
        successor_memories: What it left for each successor.

    Example:
        >>> from torch import tensor, zeros
        >>> batch = Batch(zeros(2, 3), zeros(2), tensor([1, 1]), zeros(2, 3), discounts=tensor([0.9, 0]))
        >>> batch.rewards + batch.discounts * 10  # The targets, if a successor is worth 10.
        tensor([10.,  1.])
    """

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    successors: Tensor
    discounts: Tensor
    policy_weights: Tensor | None = None
    value_weights: Tensor | None = None
    indices: Tensor | None = None
    memories: Tensor | None = None
    successor_memories: Tensor | None = None


class Rollout(NamedTuple):
    """The steps since the last update, which `OnPolicy.prepare` is given. Each is `[steps, copies, ...]`.

    Attributes:
        observations: As the networks take them.
        actions: Those that the environment executed.
        rewards: After any repair and normalisation.
        successors: What each step led to, before any reset.
        terminated: Whether the step truly ended its episode, so that the successor has no value.
        truncated: Whether a time limit ended it.
        policy_weights: From `agent.trust`, for the actor's loss, or ones.
        value_weights: The same for the critic's loss.
        memories: With a `memory_size`, what `act` was given with each observation.
        successor_memories: What it left for each successor.

    Example:
        >>> import torch
        >>> rollout = Rollout(*torch.ones(8, 5, 2))
        >>> rollout._replace(rewards=rollout.rewards - 1).rewards.sum()
        tensor(0.)
    """

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    successors: Tensor
    terminated: Tensor
    truncated: Tensor
    policy_weights: Tensor
    value_weights: Tensor
    memories: Tensor | None = None
    successor_memories: Tensor | None = None


class Algorithm(ABC):
    """What all algorithms have. Subclass `OnPolicy`, `OffPolicy` or a built-in one, in ordinary torch.

    Each run has its own instance, of the class that `agent.algorithm` names. Checkpoints hold the modules,
    optimisers, tensors and plain values that its attributes lead to.

    Args:
        settings: An instance of `Settings`.
        spaces: What the task's observations and actions are.
        seed: The run's seed, which decides the first weights.
        total_steps: The steps that `progress` is a fraction of.
        device: `cpu` or `cuda`.

    Attributes:
        Settings: The model of its keys under `agent`, which also says which actions it can take.
        reads_weights: Whether `update` applies a batch's weights. A class that writes its own `update` must
            set this anew.
        memory_size: How many numbers it carries from step to step of an episode, if `build` sets this.
            Self-diagnosis then needs a `distribution` that takes a memory too.
        settings: The run's keys, and the dictionary `params`. Outside `build`, a real number is a tensor.
        spaces: Has `features`, `shape`, `choices`, `low` and `high`. With `reads_masks = True` in
            `Settings`, `spaces.split(observations)` gives the features and which actions are legal.

    Example:
        >>> from trustlab.algorithms import DQN
        >>> from trustlab.plugin import Spaces
        >>> algorithm = DQN(DQN.Settings(hidden=[8]), Spaces.plain(4, choices=[2]))
        >>> isinstance(algorithm, Algorithm), list(algorithm.networks()), algorithm.mlp(4, 2)[0]
        (True, ['q', 'q_target'], Linear(in_features=4, out_features=8, bias=True))
    """

    Settings: ClassVar[type[AlgorithmSettings]]
    reads_weights: ClassVar[bool] = False
    memory_size = 0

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
        self.spaces: Any = spaces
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
        """Chooses the actions to be evaluated by.

        Args:
            observations: `[n, features]`.
            memory: Only with a `memory_size`: `[n, memory_size]`, which is zeros at an episode's start.

        Returns:
            `[n]` choices, or `[n, dimensions]` numbers from -1 to 1. With a memory, those and the next one.
        """

    @abstractmethod
    def act(self, observations: Tensor) -> Any:
        """Chooses the actions to explore with, in the form that `greedy` gives them.

        Args:
            observations: `[n, features]`.
            memory: As in `greedy`.
        """

    @abstractmethod
    def update(self, batch: Any) -> Mapping[str, Any] | None:
        """Learns from one minibatch. It is the only method with gradients and training mode.

        Args:
            batch: A `Batch` from replay, or samples of what `OnPolicy.prepare` gave.

        Returns:
            Numbers by name, which become curves. A `...loss` that isn't finite marks the run diverged.
        """

    def distribution(self, observations: Tensor) -> tuple[Tensor, Tensor | None]:
        """Gives the policy as self-diagnosis compares it. It may use only the networks of `watched`.

        Args:
            observations: `[n, features]`.
            memory: As in `greedy`.

        Returns:
            Means and log standard deviations, or logits and None. By default they follow `greedy`.
        """
        actions = self.greedy(observations)
        if self.spaces.discrete:
            return nn.functional.one_hot(actions, self.spaces.choices[0]).float(), None
        return actions, torch.zeros_like(actions)

    def watched(self) -> list[nn.Module]:
        """The networks of which a monitor keeps earlier versions: the first that `build` makes."""
        return [*self.networks().values()][:1]

    def network(self, name: str, make: Callable[[], nn.Module]) -> Network:
        """Makes a network whose first weights depend only on the run's seed and its name.

        Args:
            name: What checkpoints call it.
            make: Gives the torch module.

        Returns:
            A module that calls that one, which is its attribute `module`.
        """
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
        """Makes a target network.

        Args:
            network: What to copy.

        Returns:
            A copy without gradients. `copy.track(network, share)` moves its weights that share of the way to
            the network's, and copies the buffers.
        """
        if not isinstance(network, Network):
            return Network(copy.deepcopy(network).requires_grad_(False))
        return self.network(f"{network.name}_target", lambda: self.target(network.module).module)

    def adam(self, *rates: tuple[nn.Module, Any], **tuning: Any) -> Minimizer:
        """Makes Adam, or the optimiser of `agent.optimizer`.

        Args:
            *rates: Pairs of a network and its learning rate, where None is `settings.lr`.
            **tuning: `max_grad_norm`, and torch's own arguments for Adam.

        Returns:
            An optimiser whose `minimize(loss)` takes one step, for those networks alone.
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
        """Makes a module with the layers that `settings.hidden` and `settings.activation` say.

        Args:
            inputs: The width of its input.
            outputs: The width of its linear last layer.
        """
        return mlp((inputs, *self.settings.hidden, outputs), self.settings.activation)

    def convolutions(self) -> Convolutions | None:
        """Makes the layers that `settings.convolutions` says, or gives None if there are no images."""
        layers = self.settings.convolutions != () and self.settings.convolutions_for(self.spaces)
        return Convolutions(self.spaces.image, layers) if layers else None

    def body(self, outputs: int, more: int = 0) -> nn.Sequential:
        """Makes the default network for observations: any convolutions, and then an `mlp`.

        Args:
            outputs: The width of its last layer.
            more: The columns that follow the features in its input, such as an action's.
        """
        if first := self.convolutions():
            return nn.Sequential(first, *self.mlp(first.outputs + more, outputs))
        return self.mlp(self.spaces.features + more, outputs)

    def networks(self) -> dict[str, nn.Module]:
        """Gives the modules of `network` by their names, then other modules by their attributes' names."""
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
        """In `update`, says whether a multiple of `steps` has been reached since the update before.

        Args:
            steps: An interval, in environment steps.
        """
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
    """An algorithm that learns from replay. Its `update` is given a `Batch`.

    Example:
        >>> class QLearning(OffPolicy):
        ...     class Settings(OffPolicy.Settings):
        ...         actions = "discrete"
        ...
        ...     def build(self):
        ...         self.q = self.network("q", lambda: self.body(self.spaces.choices[0]))
        ...         self.optimizer = self.adam((self.q, None))
        ...
        ...     def greedy(self, observations):
        ...         return self.q(observations).argmax(-1)
        ...
        ...     act = greedy
        ...
        ...     def update(self, batch):
        ...         wanted = batch.rewards + batch.discounts * self.q(batch.successors).amax(-1).detach()
        ...         values = self.q(batch.observations).gather(1, batch.actions[:, None])[:, 0]
        ...         self.optimizer.minimize((values - wanted).square().mean())
        >>> from trustlab.plugin import Spaces
        >>> list(QLearning(QLearning.Settings(), Spaces.plain(4, choices=[2])).networks())
        ['q']
    """

    Settings: ClassVar[type[AlgorithmSettings]] = OffPolicySettings

    def set_priorities(self, indices: Any, priorities: Tensor) -> None:
        """In `update`, under `agent.prioritized`, sets how likely transitions are to be drawn again.

        Args:
            indices: `batch.indices`.
            priorities: `[minibatch]`. Signs are dropped, so the errors of the values will do.
        """
        if self._priorities is not None:
            if not indices.shape == priorities.shape == self._priorities.shape[1:]:
                raise InputError(
                    f"set_priorities takes one for each of a minibatch, not {[*priorities.shape]}"
                )
            self._priorities[0].copy_(indices)
            self._priorities[1].copy_(priorities.detach())


class ActorCritic(OffPolicy):
    """What SAC and TD3 share: two critics, and with `shared_trunk` convolutions that only those train.

    Example:
        >>> from trustlab.algorithms import SAC, Critics
        >>> from trustlab.plugin import Spaces
        >>> class Ensemble(SAC):
        ...     def make_critics(self):
        ...         return Critics([self.head(1, more=len(self.spaces.low)) for _ in range(5)])
        >>> len(Ensemble(SAC.Settings(), Spaces.plain(3, low=[-2.0], high=[2.0])).critics.module.members)
        5
    """

    critics: Any

    def make_critics(self) -> nn.Module:
        """Makes the module from observations and actions to values `[members, n]`."""
        members = [self.head(1, len(self.spaces.low)) for _ in range(2)]
        return Critics(members, self.convolutions() if self._shares else None)

    def head(self, outputs: int, more: int = 0) -> nn.Sequential:
        """Makes a `body` for observations that `encoded` has passed through any shared convolutions.

        Args:
            outputs: The width of its last layer.
            more: The columns that follow the observation in its input.
        """
        body = self.body(outputs, more)
        return nn.Sequential(*[*body][1:]) if self._shares else body

    def encoded(self, observations: Tensor) -> Tensor:
        """Gives what a `head` takes: the outputs of any shared convolutions, without gradients.

        Args:
            observations: `[n, features]`.
        """
        return self.critics.module.trunk(observations).detach() if self._shares else observations

    @property
    def _shares(self) -> bool:
        return getattr(self.settings, "shared_trunk", False)


class OnPolicy(Algorithm):
    """An algorithm that learns from rollouts. Its `update` is given shuffled minibatches of the latest one.

    Example:
        >>> from trustlab.algorithms import discounted_sums
        >>> class MonteCarlo(OnPolicy):
        ...     def prepare(self, rollout):
        ...         ended = rollout.terminated | rollout.truncated
        ...         returns = discounted_sums(rollout.rewards, self.settings.gamma * ~ended)
        ...         return {"observations": rollout.observations, "returns": returns}
        >>> sorted(MonteCarlo.__abstractmethods__)  # What is left to write.
        ['act', 'build', 'greedy', 'update']
    """

    Settings: ClassVar[type[AlgorithmSettings]] = OnPolicySettings

    def prepare(self, rollout: Rollout) -> Mapping[str, Tensor]:
        """Turns a rollout into samples, once before its `epochs`.

        Args:
            rollout: The steps since the last update.

        Returns:
            Tensors `[steps, copies, ...]` by name, which become the attributes of `update`'s batch. There
            they are `[minibatch, ...]` or, with a memory, `[sequence, minibatch // sequence, ...]`.
        """
        return {name: x for name, x in rollout._asdict().items() if x is not None}
