"""Named random streams: what keeps a run independent of its pack, and arms on one seed paired."""

import hashlib

import numpy as np


def stream(seed: int, name: str, *index: int) -> np.random.Generator:
    """The generator that a seed has for one purpose. No two (seed, name, index) share a stream."""
    digest = hashlib.sha256(repr((int(seed), name, *map(int, index))).encode()).digest()
    return np.random.Generator(np.random.PCG64(int.from_bytes(digest)))
