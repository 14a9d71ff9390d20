"""What a user is told when their code is tried on made-up samples, before a sweep starts."""

import inspect
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from trustlab.errors import InputError, Notice
from trustlab.packed.stack import Stack, users_line
from trustlab.usercode import find_code


@contextmanager
def blamed_on(key: str, path: str | None) -> Iterator[None]:
    """Makes any error an InputError at the user's line. `path` is the code that `agent.KEY` names."""
    code = find_code(path) if path else None
    try:
        yield
    except Exception as error:
        if code is None:
            raise
        problem = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        where = users_line(error) or _definition(code)
        raise InputError(f'{where + ": " if where else ""}agent.{key} "{path}" fails: {problem}') from error


def point_out(unread: Iterable[str], stack: Stack) -> None:
    """Warns of keys under `agent` that the code didn't read, and of what will be slow."""
    for message in (*(f'nothing seems to read "agent.{key}"' for key in sorted(unread)), *stack.notes):
        warnings.warn(message, Notice, stacklevel=1)


def _definition(code: object) -> str:
    function = vars(code).get("__init__") if inspect.isclass(code) else code
    found = getattr(inspect.unwrap(function), "__code__", None)  # type: ignore[arg-type]
    return f"{Path(found.co_filename).name} line {found.co_firstlineno}" if found else ""
