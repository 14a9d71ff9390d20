"""Makes environments reproducible that draw from the global generators of `random` or `numpy.random`.

Each copy puts its own generator in their place while it steps. That costs time, so it is done only for the
generators that the environment's source might use: in doubt, both.
"""

import ast
import inspect
import random
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from enum import IntEnum
from functools import cache
from importlib.util import resolve_name
from typing import Any

import gymnasium
import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from trustlab.streams import stream
from trustlab.tasks.gym.seeds import episode_seed, reseed


class RngUse(IntEnum):
    """Which global generators some code might draw from."""

    NONE = 0
    NUMPY = 1
    BOTH = 2


_STANDARD = """__future__ abc bisect collections contextlib copy csv dataclasses enum functools heapq
itertools json logging math operator os pathlib re string time typing warnings"""
_OTHERS = "Box2D cv2 gymnasium matplotlib mujoco numpy PIL pygame typing_extensions"
HARMLESS = frozenset(_STANDARD.split() + _OTHERS.split())
"""Packages that draw from neither generator, but for `numpy.random` itself."""
DYNAMIC = frozenset(
    {"__import__", "eval", "exec", "make", "make_vec", "sys", "load_env_creator", "__globals__"}
)
"""Names by which code gets at other code without importing it."""
OWN_GENERATORS = frozenset({"default_rng", "Generator", "RandomState", "SeedSequence", "PCG64"})
MOST_MODULES = 50
GLOBAL = "global generators"


@cache
def find_rng_use(modules: frozenset[str]) -> RngUse:
    """Reads the source of these modules, and of all that they import."""
    found, seen, waiting = RngUse.NONE, set(), list(modules)
    while waiting and found < RngUse.BOTH:
        if (name := waiting.pop()) in seen or name.partition(".")[0] in HARMLESS:
            continue
        seen.add(name)
        if name.partition(".")[0] in sys.stdlib_module_names or len(seen) > MOST_MODULES:
            return RngUse.BOTH
        try:
            nodes = list(ast.walk(ast.parse(inspect.getsource(sys.modules[name]))))
            waiting += _imported(nodes, sys.modules[name].__package__)
        except (KeyError, OSError, TypeError, SyntaxError, ImportError):  # Not imported yet, or compiled.
            return RngUse.BOTH
        found = max(found, _direct_use(nodes))
    return found


def _imported(nodes: list[ast.AST], package: str | None) -> Iterable[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from (alias.name, alias.name.partition(".")[0])
        elif isinstance(node, ast.ImportFrom):
            yield (source := resolve_name("." * node.level + (node.module or ""), package))
            yield from filter(sys.modules.__contains__, (f"{source}.{alias.name}" for alias in node.names))


def _direct_use(nodes: list[ast.AST]) -> RngUse:
    """`x.random` may be NumPy's module, unless it is called or only makes a generator."""
    harmless = {node.func for node in nodes if isinstance(node, ast.Call)}
    harmless |= {
        node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr in OWN_GENERATORS
    }
    names = set()
    for node in nodes:
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.Attribute) and not (node.attr == "random" and node in harmless):
            names.add(node.attr)
        elif isinstance(node, ast.alias):
            names.update(node.name.split("."))
        elif isinstance(node, ast.ImportFrom):
            names.update((node.module or "").split("."))
        elif isinstance(node, ast.Constant) and node.value == "random":
            names.add("random")
    if names & DYNAMIC:
        return RngUse.BOTH
    return RngUse.NUMPY if names & {"random", "matlib"} else RngUse.NONE


def is_foreign(code: Any) -> bool:
    """Whether a class or function is from a package whose use of randomness and memory we don't know."""
    return code.__module__.partition(".")[0] not in ("gymnasium", "metaworld", "trustlab")


def global_bits(seed: int) -> np.random.MT19937:
    """MT19937 is the only bit generator that `numpy.random.seed` and its relatives fully work with."""
    return np.random.MT19937(stream(seed, GLOBAL).bit_generator.random_raw())


@contextmanager
def temporary_globals(bits: np.random.MT19937) -> Iterator[None]:
    """Within this context, the global generators are seeded from `bits`."""
    with BorrowedRngs(RngUse.BOTH):
        seed_globals(bits, python=True)
        yield


def seed_globals(bits: np.random.MT19937, python: bool) -> None:
    set_bit_generator(bits)
    seed = bits.random_raw()
    if python:
        random.seed(seed)


class BorrowedRngs:
    """Within this context, environments may replace the global generators. It restores them on leaving."""

    def __init__(self, rng_use: RngUse) -> None:
        self._python = rng_use == RngUse.BOTH

    def __enter__(self) -> None:
        self._numpy_before, self._python_before = get_bit_generator(), self._python and random.getstate()

    def __exit__(self, *error: object) -> None:
        set_bit_generator(self._numpy_before)
        if self._python_before:
            random.setstate(self._python_before)


class PrivateRngs(gymnasium.Wrapper):
    """Makes an episode depend on its seed alone, also if the environment ignores that seed.

    It replaces the global generators before each reset and step. Restoring Python's costs more than most
    steps, so the caller does that once, with `borrowed_rngs` around the steps of all copies.
    """

    def __init__(self, env: gymnasium.Env, rng_use: RngUse) -> None:
        super().__init__(env)
        self.borrowed_rngs: AbstractContextManager = BorrowedRngs(rng_use) if rng_use else nullcontext()
        self.rng_use, self._python = rng_use, rng_use == RngUse.BOTH
        self._bits = np.random.MT19937(0) if rng_use else None
        if not rng_use:
            self.step = env.step  # type: ignore[method-assign]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self._bits = self._bits and reseed(self._bits, episode_seed(seed, GLOBAL))
            self.unwrapped.np_random = np.random.default_rng(seed)
            seed %= 2**32  # The most that `numpy.random.seed` takes.
        if self._bits:
            seed_globals(self._bits, self._python)
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        if self._bits:
            seed_globals(self._bits, self._python)
        return self.env.step(action)
