"""Named random streams: what keeps a run independent of its pack, and arms on one seed paired."""

import hashlib

import numpy as np

__all__ = ["stream"]


def stream(seed: int, name: str, *index: int) -> np.random.Generator:
    """Gives the random generator that a seed has for one purpose.

    Args:
        seed: The run's seed.
        name: What the numbers are for. No two combinations of seed, name and index share a stream.
        *index: Numbers that tell apart several streams of one purpose, such as an episode's.

    Returns:
        A new generator, at the start of that stream.

    Example:
        >>> stream(0, "wind", 3).random() == stream(0, "wind", 3).random()
        True
        >>> stream(0, "wind", 3).random() == stream(0, "wind", 4).random()
        False
    """
    digest = hashlib.sha256(repr((int(seed), name, *map(int, index))).encode()).digest()
    return np.random.Generator(np.random.PCG64(int.from_bytes(digest)))
