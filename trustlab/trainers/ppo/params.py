"""Which of `agent.params` a user's network reads. Runs that differ only in the others can share a pack."""

import ast
import inspect
import textwrap
from collections.abc import Callable
from functools import cache
from typing import Any

from trustlab.errors import InputError
from trustlab.usercode import find_code


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def for_network(path: str, params: dict[str, Any]) -> dict[str, Any]:
    """Those that the network at `path` may read: all, unless its source names each one that it does."""
    try:
        named = _keys_read(find_code(path)) if params else None
    except InputError:
        named = None
    return {key: value for key, value in params.items() if named is None or key in named}


@cache
def _keys_read(code: Callable[..., Any]) -> frozenset[str] | None:
    """None unless every use of the third argument is `params["key"]` or `params.get("key")`."""
    function, place = (code.__init__, 3) if inspect.isclass(code) else (code, 2)
    if not inspect.isfunction(function) or function.__code__.co_argcount <= place:
        return None
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function.__code__)))
    except (OSError, SyntaxError):
        return None
    name, nodes = function.__code__.co_varnames[place], list(ast.walk(tree))
    keys = []
    for node in nodes:
        match node:
            case ast.Subscript(ast.Name(used), ast.Constant(str(key))) | ast.Call(
                ast.Attribute(ast.Name(used), "get"), [ast.Constant(str(key)), *_]
            ) if used == name:
                keys.append(key)
    uses = sum(isinstance(node, ast.Name) and node.id == name for node in nodes)
    return frozenset(keys) if uses == len(keys) else None
