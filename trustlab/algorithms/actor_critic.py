"""What SAC and TD3 have in common."""

from typing import Any

from torch import Tensor, nn

from trustlab.algorithms.base import OffPolicy
from trustlab.algorithms.parts import Critics


class ActorCritic(OffPolicy):
    """With `shared_trunk`, the critics train one set of convolutions, and the actor reads its outputs."""

    critics: Any

    def make_critics(self) -> nn.Module:
        members = [self.head(1, len(self.spaces.low)) for _ in range(2)]
        return Critics(members, self.convolutions() if self._shares else None)

    def head(self, outputs: int, more: int = 0) -> nn.Sequential:
        """As `body`, for observations that are `encoded`."""
        body = self.body(outputs, more)
        return nn.Sequential(*[*body][1:]) if self._shares else body

    def encoded(self, observations: Tensor) -> Tensor:
        return self.critics.module.trunk(observations).detach() if self._shares else observations

    @property
    def _shares(self) -> bool:
        return getattr(self.settings, "shared_trunk", False)
