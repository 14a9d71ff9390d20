"""The version of everything in a sweep's folder, and the checksum that each of its documents ends with."""

import json
import math
from typing import Any
from zlib import crc32

from trustlab.errors import InputError
from trustlab.store.files import Folder

FORMAT = 2

_END = len(', "checksum": "00000000"}')


def encode(document: dict[str, Any]) -> str:
    text = json.dumps({"format": FORMAT, **document})
    return f'{text[:-1]}, "checksum": "{crc32(text.encode()):08x}"}}'


def decode(content: bytes | str, where: str) -> dict[str, Any]:
    """Raises InputError for a newer format, and ValueError for a damaged file. Format 1 has no checksums."""
    data = content.encode() if isinstance(content, str) else content
    document = json.loads(data)
    if not isinstance(document, dict) or not isinstance(version := document.get("format"), int):
        raise ValueError("it has no format number")
    if version > FORMAT:
        raise InputError(
            f"{where} is in format {version}, and this trustlab reads up to {FORMAT}: upgrade it"
        )
    if (checksum := document.pop("checksum", None)) or version != 1:
        as_written = checksum == f"{crc32(data[:-_END] + b'}'):08x}"
        if not as_written and checksum != f"{crc32(json.dumps(document).encode()):08x}":  # Or reformatted.
            raise ValueError("it doesn't match its checksum")
    del document["format"]
    return document


def read(folder: Folder, name: str) -> dict[str, Any]:
    """A stored document, which is empty if it is missing or damaged. Raises InputError for a newer format."""
    try:
        return decode(folder.read(name) or b"", f"{folder}/{name}")
    except InputError:
        raise
    except ValueError:
        return {}


def peek(folder: Folder, name: str) -> dict[str, Any]:
    """As `read`, for a document that one can do without: a newer format is empty too."""
    try:
        return read(folder, name)
    except InputError:
        return {}


def strict(value: Any) -> Any:
    """Plain JSON values, with null for a number that isn't finite."""
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers.
        value = value.tolist()
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
