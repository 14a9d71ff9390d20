"""A snapshot as bytes: an `.npz` archive of its arrays, with all the rest as JSON inside it."""

import io
import zipfile
from tokenize import TokenError
from typing import Any

import numpy as np

from trustlab.errors import InputError, SweepError
from trustlab.plugin.state import Snapshot
from trustlab.store import formats


class DamagedCheckpoint(SweepError):
    pass


def encode(snapshot: Snapshot) -> bytes:
    arrays: dict[str, Any] = {}

    def lift(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays[name := f"array{len(arrays)}"] = value
            return {"$array": name}
        if isinstance(value, dict):
            return {key: lift(child) for key, child in value.items()}
        if isinstance(value, list | tuple):
            return [lift(child) for child in value]
        return value.item() if isinstance(value, np.generic) else value

    document = formats.encode(lift(vars(snapshot)))
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, json=np.frombuffer(document.encode(), np.uint8), **arrays)
    return archive.getvalue()


def decode(content: bytes, where: str) -> Snapshot:
    """The archive's checksums reveal a file that was cut short or altered."""
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            arrays = dict(archive)
        document = formats.decode(arrays["json"].tobytes(), where)
    except InputError:
        raise
    except (zipfile.BadZipFile, ValueError, EOFError, KeyError, OSError, RuntimeError, TokenError) as error:
        raise DamagedCheckpoint(f"{where} is damaged ({error})") from None

    def lower(value: Any) -> Any:
        if isinstance(value, dict):
            return arrays[value["$array"]] if "$array" in value else {k: lower(v) for k, v in value.items()}
        return [lower(child) for child in value] if isinstance(value, list) else value

    curves = {
        name: [(step, value) for step, value in points] for name, points in document.pop("curves").items()
    }
    return Snapshot(**lower(document), curves=curves)
