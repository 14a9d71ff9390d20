"""What observes a swept Python program from inside.

It runs in the program's own environment, so it needs nothing but Python 3.8, and imports little.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def after(owner: Any, name: str, listener: Callable[..., None]) -> None:
    """Has `listener` called with the arguments of each call of that method that succeeds."""
    import functools

    method = getattr(owner, name)

    @functools.wraps(method)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        result = method(*arguments, **keywords)
        listener(*arguments, **keywords)
        return result

    setattr(owner, name, wrapper)


def after_import(name: str, hook: Callable[[Any], None]) -> None:
    """Has `hook` called with that module once the program has imported it."""
    if name in sys.modules:
        hook(sys.modules[name])
        return
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _finder.hooks.setdefault(name, []).append(hook)


class _Finder:
    """An import hook that leaves the finding to the others, and only adds our hooks to what they load."""

    def __init__(self) -> None:
        self.hooks: dict[str, list[Callable[[Any], None]]] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.hooks:
            return None

        def loaded(module: Any) -> None:
            for hook in self.hooks[name] if module.__name__ == name else ():
                hook(module)

        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        if spec and spec.origin:  # Not a folder of logs that has the library's name.
            after(spec.loader, "exec_module", loaded)
        return spec


_finder = _Finder()
