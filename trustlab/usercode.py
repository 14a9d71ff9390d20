"""Finding the class or function that a setting names as `module:name`."""

from importlib import import_module
from types import ModuleType
from typing import Any

from trustlab.errors import InputError
from trustlab.spec.validation import suggestion


def find_module(path: str) -> ModuleType:
    try:
        return import_module(path.partition(":")[0])
    except Exception as error:
        missing = isinstance(error, ModuleNotFoundError)
        advice = "; put the module beside the spec, or install it" if missing else ""
        raise InputError(f'"{path}" can\'t be imported: {type(error).__name__}: {error}{advice}') from error


def find_code(path: str) -> Any:
    """The name may have dots, as for a static method."""
    where, _, dotted = path.partition(":")
    code: Any = find_module(path)
    for name in dotted.split("."):
        if not callable(getattr(code, name, None)):
            names = [known for known in dir(code) if not known.startswith("_")]
            raise InputError(f'"{where}" has no class or function "{name}"{suggestion(name, names)}')
        code = getattr(code, name)
    return code
