"""Which line of the user's own code something happened in."""

import sysconfig
import traceback
from pathlib import Path

import pydantic
import torch

_LIBRARIES = tuple(
    f"{Path(file).parent}/" for file in (torch.__file__, pydantic.__file__, Path(__file__).parent)
)
_STANDARD = sysconfig.get_path("stdlib")


def is_users(file: str) -> bool:
    standard = file.startswith(_STANDARD) and "site-packages" not in file
    return not (standard or file.startswith((*_LIBRARIES, "<")))


def users_line(error: BaseException) -> str:
    """The last such line of an error's traceback, or nothing."""
    frames = [at for at in traceback.extract_tb(error.__traceback__) if is_users(at.filename)]
    return f"{Path(frames[-1].filename).name} line {frames[-1].lineno}" if frames else ""
