"""Which global generators some code might draw from, judged by its source. In doubt, all of them."""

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
    NONE = 0
    NUMPY = 1
    BOTH = 2
    """Python's too."""


_STANDARD = """__future__ abc bisect collections contextlib copy csv dataclasses enum functools heapq
itertools json logging math operator os pathlib re string time typing warnings"""
_OTHERS = "Box2D cv2 gymnasium matplotlib mujoco numpy PIL pygame typing_extensions"
HARMLESS = frozenset(_STANDARD.split() + _OTHERS.split())
"""Packages that draw from neither, but for `numpy.random` itself."""
DYNAMIC = frozenset(
    {"__import__", "eval", "exec", "make", "make_vec", "sys", "load_env_creator", "__globals__"}
)
"""Names by which code reaches other code without importing it."""
OWN_GENERATORS = frozenset({"default_rng", "Generator", "RandomState", "SeedSequence", "PCG64"})
MOST_MODULES = 50


@cache
def reach(modules: frozenset[str]) -> RngUse:
    """Of these modules, and of all that they import."""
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
        found = max(found, _direct_reach(nodes))
    return found


def _imported(nodes: list[ast.AST], package: str | None) -> Iterable[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from (alias.name, alias.name.partition(".")[0])
        elif isinstance(node, ast.ImportFrom):
            yield (source := resolve_name("." * node.level + (node.module or ""), package))
            yield from filter(sys.modules.__contains__, (f"{source}.{alias.name}" for alias in node.names))


def _direct_reach(nodes: list[ast.AST]) -> RngUse:
    """`x.random` may be NumPy's module, unless it is called or only makes a generator."""
    innocent = {node.func for node in nodes if isinstance(node, ast.Call)}
    innocent |= {
        node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr in OWN_GENERATORS
    }
    names = set()
    for node in nodes:
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.Attribute) and not (node.attr == "random" and node in innocent):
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


# JOINED Gives an environment that draws from `random` or `numpy.random` generators of its own.


GLOBAL = "global generators"


def is_foreign(code: Any) -> bool:
    """Whether a class or function is from a package whose use of randomness and memory we don't know."""
    return code.__module__.partition(".")[0] not in ("gymnasium", "metaworld", "trustlab")


def global_bits(seed: int) -> np.random.MT19937:
    """The one kind that `numpy.random.seed` and its relatives fully work with."""
    return np.random.MT19937(stream(seed, GLOBAL).bit_generator.random_raw())


@contextmanager
def as_global(bits: np.random.MT19937) -> Iterator[None]:
    """While it lasts, the global generators follow from `bits`."""
    with BorrowedRngs(RngUse.BOTH):
        take_over(bits, python=True)
        yield


def take_over(bits: np.random.MT19937, python: bool) -> None:
    set_bit_generator(bits)
    seed = bits.random_raw()
    if python:
        random.seed(seed)


class BorrowedRngs:
    """While it lasts, environments may take the global generators over. Afterwards they are as they were."""

    def __init__(self, reach: RngUse) -> None:
        self._python = reach == RngUse.BOTH

    def __enter__(self) -> None:
        self._numpy_before, self._python_before = get_bit_generator(), self._python and random.getstate()

    def __exit__(self, *error: object) -> None:
        set_bit_generator(self._numpy_before)
        if self._python_before:
            random.setstate(self._python_before)


class PrivateRngs(gymnasium.Wrapper):
    """Makes an episode depend on its seed alone, also if the environment ignores that seed.

    It takes over the global generators within the environment's `reach`. Giving Python's back costs more than
    most steps, so that is left to a `with lent` around the steps of all copies.
    """

    def __init__(self, env: gymnasium.Env, reach: RngUse) -> None:
        super().__init__(env)
        self.lent: AbstractContextManager = BorrowedRngs(reach) if reach else nullcontext()
        self.reach, self._python = reach, reach == RngUse.BOTH
        self._bits = np.random.MT19937(0) if reach else None
        if not reach:
            self.step = env.step  # type: ignore[method-assign]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self._bits = self._bits and reseed(self._bits, episode_seed(seed, GLOBAL))
            self.unwrapped.np_random = np.random.default_rng(seed)
            seed %= 2**32  # The most that `numpy.random.seed` takes.
        if self._bits:
            take_over(self._bits, self._python)
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        if self._bits:
            take_over(self._bits, self._python)
        return self.env.step(action)
