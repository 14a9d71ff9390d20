"""Functions and classes in a spec. Those from a notebook's cells become a module of the user's.

The module holds their source and all that they use of the notebook, so it decides their runs' ids as a file
would: editing a cell makes new runs, and restarting the kernel doesn't.
"""

import ast
import base64
import inspect
import math
import symtable
import sys
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType
from typing import Any

from trustlab.digests import digest
from trustlab.errors import InputError

LARGEST_VALUE = 10_000_000


@contextmanager
def as_paths(spec: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The spec with `module:name` for each function and class. Meanwhile the modules lie in this folder."""

    def named(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: named(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [named(each) for each in value]
        if isinstance(value, str) and value.startswith("__main__:"):
            value = vars(sys.modules["__main__"]).get(value.partition(":")[2], value)
        if not (inspect.isfunction(value) or inspect.isclass(value)):
            return value
        if "<" in value.__qualname__:
            raise InputError(
                f"{value.__qualname__} can't be swept: define it with def or class, at the top level"
            )
        if value.__module__ != "__main__":
            return f"{value.__module__}:{value.__qualname__}"
        source = module_of(value)
        path = Path(f"cell_{digest(source)[:8]}.py")
        if not path.exists():  # The sweep keeps a copy.
            path.write_text(source, encoding="utf-8")
            stack.callback(_remove, path)
        return f"{path.stem}:{value.__qualname__}"

    with ExitStack() as stack:
        yield named(spec)


def _remove(module: Path) -> None:
    """With its bytecode, and the folder for that if it is then empty."""
    compiled = Path(cache_from_source(str(module)))
    for path in (module, compiled):
        path.unlink(missing_ok=True)
    with suppress(OSError):
        compiled.parent.rmdir()


def module_of(code: Any) -> str:
    """The source of a module that defines this function or class of the notebook's, or the one it is in."""
    notebook, pieces = vars(sys.modules["__main__"]), dict[str, str]()

    def add(name: str, value: Any, visiting: frozenset[str]) -> None:
        if name in pieces or name in visiting:
            return
        if not _is_own(value):
            pieces[name] = _binding(name, value)
        elif name != value.__name__:
            add(value.__name__, value, visiting)
            pieces[name] = f"{name} = {value.__name__}"
        else:
            source = _source(value)
            for used in sorted(
                _globals(symtable.symtable(source, name, "exec")) & notebook.keys() - {"__name__"}
            ):
                add(used, notebook[used], visiting | {name})
            pieces[name] = source

    outer = code.__qualname__.partition(".")[0]
    add(outer, code if outer == code.__qualname__ else notebook[outer], frozenset())
    return "\n\n".join(pieces.values()) + "\n"


def _is_own(value: Any) -> bool:
    defined = inspect.isclass(value) or (callable(value) and inspect.isfunction(inspect.unwrap(value)))
    return defined and value.__module__ == "__main__" and "<" not in value.__qualname__


def _source(code: Any) -> str:
    """A class doesn't know its cell, so it is the last that was defined under its name."""
    cells = vars(sys.modules["__main__"]).get("In")
    for cell in reversed(cells) if inspect.isclass(code) and isinstance(cells, list) else ():
        try:
            nodes = ast.parse(cell).body
        except SyntaxError:
            continue
        for node in reversed(nodes):
            if isinstance(node, ast.ClassDef) and node.name == code.__name__:
                return ast.unparse(node)
    try:
        return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(code))))
    except (OSError, TypeError, SyntaxError):
        raise InputError(
            f"the source of {code.__name__} can't be found: define it in a cell or a file"
        ) from None


def _globals(table: symtable.SymbolTable) -> set[str]:
    own = {
        symbol.get_name() for symbol in table.get_symbols() if symbol.is_global() and symbol.is_referenced()
    }
    return own.union(*map(_globals, table.get_children()))


def _binding(name: str, value: Any) -> str:
    """A statement that gives `name` this value."""
    if isinstance(value, ModuleType):
        return f"import {value.__name__} as {name}"
    home, own = getattr(value, "__module__", "__main__"), getattr(value, "__name__", "")
    if home != "__main__" and own and getattr(sys.modules.get(home), own, None) is value:
        return f"from {home} import {own} as {name}"
    if _is_literal(value):
        return f"{name} = {value!r}"
    from ray import cloudpickle

    try:
        content = cloudpickle.dumps(value)
    except Exception as error:
        raise InputError(
            f'"{name}" can\'t be sent to a worker ({error}): make it inside the code that uses it'
        ) from None
    if len(content) > LARGEST_VALUE:
        raise InputError(f'"{name}" is over {LARGEST_VALUE // 10**6} MB: have the code load it from a file')
    return f"import base64, pickle\n{name} = pickle.loads(base64.b64decode({base64.b64encode(content)!r}))"


def _is_literal(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(_is_literal, value.items() if isinstance(value, dict) else value))
    return (
        value is None
        or type(value) in (bool, int, str, bytes)
        or (type(value) is float and math.isfinite(value))
    )
