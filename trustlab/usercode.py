"""Finding the class or function that a setting names as `module:name`."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

from trustlab.errors import InputError
from trustlab.wording import suggestion

MODULE = re.compile(r"[^./\\:]+(\.[^./\\:]+)*")
"""Python imports `my-env.py` and `01_env.py` by name, though an import statement can't spell them."""


def is_import_path(text: str) -> bool:
    module, _, name = text.partition(":")
    return bool(MODULE.fullmatch(module)) and all(part.isidentifier() for part in name.split("."))


def import_path(text: str) -> str:
    if not is_import_path(text) or ".py:" in text:
        raise ValueError('write it as module:name, such as "my_code:run" for run() in my_code.py')
    return text


@contextmanager
def no_arguments(path: str) -> Iterator[None]:
    """The user's code may parse the command line, which is ours or Ray's."""
    ours, sys.argv = sys.argv, [path.partition(":")[0]]
    try:
        yield
    finally:
        sys.argv = ours


def find_module(path: str) -> ModuleType:
    try:
        with no_arguments(path):
            return import_module(path.partition(":")[0])
    except (Exception, SystemExit) as error:
        missing = isinstance(error, ModuleNotFoundError)
        advice = "; put the module beside the spec, or install it" if missing else ""
        raise InputError(f'"{path}" can\'t be imported: {type(error).__name__}: {error}{advice}') from error


def find_code(path: str) -> Any:
    """What `path`, written as `module:name`, names. The name may have dots, as for a static method.

    Raises InputError, with advice, if it can't be imported or called.
    """
    where, _, dotted = path.partition(":")
    code: Any = find_module(path)
    for name in dotted.split("."):
        if not callable(getattr(code, name, None)):
            names = [known for known in dir(code) if not known.startswith("_")]
            raise InputError(f'"{where}" has no class or function "{name}"{suggestion(name, names)}')
        code = getattr(code, name)
    return code
