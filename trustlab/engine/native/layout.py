"""Where each weight lies in a run's flat parameter vector."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

Head = Literal["categorical", "gaussian", "state_gaussian"]
"""The actor's outputs: logits; means, with a log std of its own in the vector; or means, then log stds."""
Activation = Literal["tanh", "relu"]
ACTIVATIONS = (None, "tanh", "relu")
"""In the order that C numbers them."""


@dataclass(frozen=True)
class Mlp:
    """Activated hidden layers and a linear last one. Each layer is `W[in, out]`, row-major, then its bias."""

    widths: tuple[int, ...]
    """Inputs, hidden layers, outputs."""
    start: int = 0
    """Its first position in the vector."""
    activation: Activation = "tanh"

    @cached_property
    def size(self) -> int:
        return sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.widths))

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.size)

    def layers(self, parameters: Any) -> list[tuple[Any, Any]]:
        """Views `[..., in, out]` and `[..., out]` of each layer, from an array or a tensor `[..., P]`."""
        views, at = [], self.start
        for inputs, outputs in pairwise(self.widths):
            bias = at + inputs * outputs
            weights = parameters[..., at:bias].reshape(*parameters.shape[:-1], inputs, outputs)
            at = bias + outputs
            views.append((weights, parameters[..., bias:at]))
        return views


@dataclass(frozen=True)
class Layout:
    """One run's vector: actor, then critic, then the log std (for the head `gaussian` only)."""

    features: int
    actions: int
    """Choices, or dimensions of a continuous action."""
    head: Head
    actor_hidden: tuple[int, ...] = (64, 64)
    critic_hidden: tuple[int, ...] = (64, 64)
    activation: Activation = "tanh"
    parts: tuple[int, ...] = ()
    """For a Gaussian head, the options of each choice that the action makes before its `actions` numbers."""

    @cached_property
    def options(self) -> tuple[int, ...]:
        """Of each of the action's choices. Their logits are the actor's first outputs."""
        return (self.actions,) if self.head == "categorical" else self.parts

    @cached_property
    def dimensions(self) -> int:
        """The numbers in an action, after its choices."""
        return 0 if self.head == "categorical" else self.actions

    @cached_property
    def action_shape(self) -> tuple[int, ...]:
        return () if self.head == "categorical" else (len(self.parts) + self.actions,)

    @cached_property
    def actor(self) -> Mlp:
        outputs = sum(self.options) + self.dimensions * (2 if self.head == "state_gaussian" else 1)
        return Mlp((self.features, *self.actor_hidden, outputs), 0, self.activation)

    @cached_property
    def critic(self) -> Mlp:
        return Mlp((self.features, *self.critic_hidden, 1), self.actor.size, self.activation)

    @cached_property
    def log_std(self) -> slice:
        """Empty unless the head is `gaussian`."""
        start = self.critic.span.stop
        return slice(start, start + (self.actions if self.head == "gaussian" else 0))

    @property
    def size(self) -> int:
        return self.log_std.stop

    def named(self, vector: Any) -> dict[str, Any]:
        """Views of one run's weights, with the names and shapes that they have in a torch module."""
        views = {"log_std": vector[self.log_std]}
        for name, mlp in (("actor", self.actor), ("critic", self.critic)):
            for depth, (weights, bias) in enumerate(mlp.layers(vector)):
                views |= {f"{name}.{2 * depth}.weight": weights.T, f"{name}.{2 * depth}.bias": bias}
        return views
