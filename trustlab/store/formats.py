"""The version of everything in a sweep's folder."""

import json
import math
from typing import Any

from trustlab.errors import InputError

FORMAT = 1


def encode(document: dict[str, Any]) -> str:
    return json.dumps({"format": FORMAT, **document})


def decode(content: bytes | str, where: str) -> dict[str, Any]:
    """Raises InputError for a newer format, and ValueError for a damaged file."""
    document = json.loads(content)
    if not isinstance(document, dict) or not isinstance(document.get("format"), int):
        raise ValueError("it has no format number")
    if (version := document.pop("format")) > FORMAT:
        raise InputError(
            f"{where} is in format {version}, and this trustlab reads up to {FORMAT}: upgrade it"
        )
    return document


def strict(value: Any) -> Any:
    """Plain JSON values, with null for a number that isn't finite."""
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers.
        value = value.tolist()
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
