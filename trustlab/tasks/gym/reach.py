"""Which global generators some code might draw from, judged by its source. In doubt, all of them."""

import ast
import inspect
import sys
from collections.abc import Iterable
from enum import IntEnum
from functools import cache
from importlib.util import resolve_name


class Reach(IntEnum):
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
def reach(modules: frozenset[str]) -> Reach:
    """Of these modules, and of all that they import."""
    found, seen, waiting = Reach.NONE, set(), list(modules)
    while waiting and found < Reach.BOTH:
        if (name := waiting.pop()) in seen or name.partition(".")[0] in HARMLESS:
            continue
        seen.add(name)
        if name.partition(".")[0] in sys.stdlib_module_names or len(seen) > MOST_MODULES:
            return Reach.BOTH
        try:
            nodes = list(ast.walk(ast.parse(inspect.getsource(sys.modules[name]))))
            waiting += _imported(nodes, sys.modules[name].__package__)
        except (KeyError, OSError, TypeError, SyntaxError, ImportError):  # Not imported yet, or compiled.
            return Reach.BOTH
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


def _direct_reach(nodes: list[ast.AST]) -> Reach:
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
        return Reach.BOTH
    return Reach.NUMPY if names & {"random", "matlib"} else Reach.NONE
