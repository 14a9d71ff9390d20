"""A stored run's networks, as one torch module."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from trustlab.algorithms.base import Algorithm
from trustlab.engine import format_1
from trustlab.engine.normalizers import EPSILON, LIMIT
from trustlab.engine.state import Checkpointer
from trustlab.plugin import Spaces, State


class Greedy(nn.Module):
    """The algorithm's `greedy` for raw observations. Without a stored `policy`, it has first weights."""

    def __init__(self, algorithm: type[Algorithm], agent: Any, spaces: Spaces, policy: State | None) -> None:
        super().__init__()
        self.algorithm, moments = algorithm(agent, spaces), policy and policy["observations"]
        if policy:
            Checkpointer(self.algorithm).set_policy(format_1.policy(policy, self.algorithm))
        self.algorithm._reading.as_tensors, self.algorithm._clock[:] = True, 1
        for name, module in self.algorithm.networks().items():
            self.add_module(name, module.eval())
        self._normalizes = agent.normalizes(spaces)
        for name in ("mean", "variance") if self._normalizes else ():
            self.register_buffer(name, torch.tensor(moments[name] if moments else np.ones(spaces.features)))

    def forward(self, observations: Tensor, *memory: Tensor, method: str = "greedy") -> Any:
        spaces = self.algorithm.spaces
        x, masks = observations[:, : spaces.features], observations[:, spaces.features :]
        if self._normalizes:
            mean, variance = self.get_buffer("mean"), self.get_buffer("variance")
            x = ((x - mean) / (variance + EPSILON).sqrt()).clamp(-LIMIT, LIMIT)
        x = spaces.scaled(x).float()
        inputs = torch.cat([x, masks.float()], 1) if spaces.masked else x
        return getattr(self.algorithm, method)(inputs, *memory)

    def call(self, method: str, *given: np.ndarray) -> Any:
        """With the same noise each time, if it draws any."""
        validates, Distribution._validate_args = Distribution._validate_args, False
        before = torch.get_rng_state()
        try:
            with torch.no_grad():
                torch.default_generator.manual_seed(0)
                return self.forward(*map(torch.tensor, given), method=method)
        finally:
            Distribution._validate_args = validates
            torch.set_rng_state(before)
