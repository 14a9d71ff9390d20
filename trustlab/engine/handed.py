"""Settings name code as `module:name`. Code that a program hands over gets such a name here."""

from collections.abc import Callable
from typing import Any


def name_of(code: Callable[..., Any]) -> str:
    """It holds in this process only."""
    name = f"code_{id(code)}"
    globals()[name] = code
    return f"{__name__}:{name}"
