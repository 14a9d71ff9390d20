"""Seeds for episodes. NumPy's seeding costs more than a short episode's steps, so C does it if it can."""

from hashlib import sha256

import numpy as np

from trustlab.streams import stream
from trustlab.tasks.gym.compiled import library

TWISTER_WORDS = 624


def episode_seed(seed: int, purpose: str, *index: int) -> int:
    """The first number of `stream(seed, purpose, *index)`."""
    if compiled := library():
        return compiled.first_draw(sha256(repr((int(seed), purpose, *map(int, index))).encode()).digest())
    return int(stream(seed, purpose, *index).bit_generator.random_raw())


def reseed(bits: np.random.MT19937, seed: int) -> np.random.MT19937:
    """Gives what `MT19937(seed)` would, perhaps in `bits`."""
    if not (compiled := library()):
        return np.random.MT19937(seed)
    words = np.empty(TWISTER_WORDS, np.uint32)
    compiled.seed_words(seed, words.ctypes.data, len(words))
    words[0] = 1 << 31
    bits.state = {"bit_generator": "MT19937", "state": {"key": words.tolist(), "pos": TWISTER_WORDS - 1}}  # type: ignore[typeddict-item]
    return bits
