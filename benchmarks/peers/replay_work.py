"""The settings on which the algorithms with replay are compared."""

from typing import NamedTuple

BUFFER, WARMUP, TARGET_EVERY = 100_000, 300, 500


class Work(NamedTuple):
    algorithm: str
    env: str
    hidden: tuple[int, int]
    minibatch: int
    update_every: int
    steps: int
    """About a second's worth for the fastest, summed over runs."""


WORKS = {
    "sac": Work("sac", "Pendulum-v1", (64, 64), 128, 1, 1920),
    "wide": Work("sac", "Pendulum-v1", (256, 256), 256, 1, 128),
    "dqn": Work("dqn", "CartPole-v1", (120, 84), 128, 10, 32_000),
}
