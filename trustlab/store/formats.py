"""The version of everything in a sweep's folder."""

import json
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
