"""A stored run as a function from raw observations to greedy actions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from trustlab.engine import format_1
from trustlab.engine.fused import greedy_actions, layout_of
from trustlab.engine.normalizers import standardize
from trustlab.engine.resolve import agent_of, algorithm_of
from trustlab.errors import InputError
from trustlab.plugin import RunSettings, Snapshot, Spaces

_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
}


def in_bounds(spaces: Spaces, actions: np.ndarray, scale: bool) -> np.ndarray:
    """Actions in the policy's units, as the environment gets them."""
    if not len(spaces.low):
        return actions
    actions, first = spaces.from_unit(actions) if scale else actions, len(spaces.choices)
    numbers = np.minimum(np.maximum(actions[..., first:], spaces.low), spaces.high)
    return np.concatenate([actions[..., :first], numbers], -1) if first else numbers


class Policy:
    """Maps raw observations `[n, features]` to greedy actions, `[n]` or `[n, dimensions]`.

    One that the fused kernel trained needs only NumPy. Any other has its networks in `module`.
    """

    def __init__(self, settings: RunSettings, snapshot: Snapshot) -> None:
        self.settings, self.agent = settings, agent_of(settings)
        self.stored = format_1.policy_of(snapshot.state)
        self.spaces, self.moments = format_1.spaces_of(snapshot.state), self.stored["observations"]
        self.module: Any = None
        if "parameters" in self.stored:
            self.layout = layout_of(self.spaces, self.agent)
            self._layers = self.layout.actor.layers(self.stored["parameters"])
        else:
            from trustlab.engine.greedy import Greedy

            self.module = Greedy(algorithm_of(settings), self.agent, self.spaces, self.stored)
        self.memory_size: int = self.module.algorithm.memory_size if self.module else 0
        self._memory: Any = None
        self._begun = False
        if settings.agent.kind == "ppo":
            self.probabilities = self._probabilities

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        actions, self._memory = self.step(observations, self._current_memory(observations))
        return actions

    def reset(self) -> None:
        """Before the first step of new episodes."""
        self._memory, self._begun = None, True

    def step(self, observations: np.ndarray, memory: Any = None) -> tuple[np.ndarray, Any]:
        """The actions and the next memory, which is None if it has none.

        Episodes begin without a `memory`.
        """
        x, spaces = self._checked(observations), self.spaces
        if self.module is None:
            actions = greedy_actions(spaces, *self._outputs(x))
        elif self.memory_size:
            actions, memory = [
                t.numpy() for t in self.module.call("greedy", x, *self._memory_argument(x, memory))
            ]
        else:
            actions = self.module.call("greedy", x.reshape(-1, spaces.width)).numpy()
            actions = actions.reshape(x.shape[:-1] + actions.shape[1:])
        return in_bounds(spaces, actions, self.agent.scale_actions), memory

    def _current_memory(self, observations: np.ndarray) -> Any:
        if self.memory_size and not self._begun:
            raise InputError("this policy has a memory: call its reset() at the start of each episode")
        if self._memory is not None and len(self._memory) != len(observations):
            raise InputError(
                "this policy has a memory: give it the same episodes at each step, or reset() it"
            )
        return self._memory

    def _memory_argument(self, observations: np.ndarray, memory: Any) -> list[np.ndarray]:
        shape = len(observations), self.memory_size
        if memory is not None and np.shape(memory) != shape:
            raise InputError(f"the memory should be {[*shape]}, not {[*np.shape(memory)]}")
        return [np.zeros(shape, "f") if memory is None else np.asarray(memory, "f")] * bool(self.memory_size)

    def _probabilities(self, observations: np.ndarray) -> np.ndarray:
        """Of each choice, `[n, choices]`. For a memory this is a step, as a call is."""
        if not self.spaces.discrete:
            raise InputError(
                "this policy's actions are continuous or compound, so they have no probabilities"
            )
        x = self._checked(observations)
        if self.module:
            policy, _, memory = self.module.call(
                "forward", x, *self._memory_argument(x, self._current_memory(x))
            )
            outputs, legal, self._memory = policy.numpy(), None, memory if memory is None else memory.numpy()
        else:
            outputs, legal = self._outputs(x)
        logits = np.where(True if legal is None else legal, outputs.astype(np.float64), -np.inf)
        odds = np.exp(logits - logits.max(-1, keepdims=True))
        return odds / odds.sum(-1, keepdims=True)

    def _checked(self, observations: np.ndarray) -> np.ndarray:
        x, spaces = np.asarray(observations), self.spaces
        if x.shape[1:] == spaces.shape and not spaces.masked:
            x = x.reshape(len(x), spaces.features)
        if x.shape[-1:] != (spaces.width,):
            masks = f" (the last {sum(spaces.choices)} are the action mask)" * spaces.masked
            raise InputError(f"this policy takes observations [n, {spaces.width}]{masks}, not {x.shape}")
        return x

    def _outputs(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The fused actor's, and which options are legal."""
        x, legal = self.spaces.split(observations)
        if self.moments is not None:
            x = standardize(x, self.moments["mean"], self.moments["variance"])
        x = self.spaces.scaled(x).astype(np.float32)
        *hidden, (last_weights, last_bias) = self._layers
        for weights, bias in hidden:
            x = _ACTIVATIONS[self.agent.activation](x @ weights + bias)
        return x @ last_weights + last_bias, legal
