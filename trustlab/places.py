"""Where trustlab keeps its own files."""

import os
from pathlib import Path

from platformdirs import user_cache_path

PACKAGE = Path(__file__).parent


def bundled(folder: str) -> Path:
    """`tuning` or `dashboards`: inside the package in a wheel, beside it in a checkout."""
    packaged = PACKAGE / folder
    return packaged if packaged.is_dir() else PACKAGE.parent / folder


def cache_path() -> Path:
    """The folder for what can be rebuilt at any time: question banks and compiled kernels."""
    return Path(os.environ.get("TRUSTLAB_CACHE") or user_cache_path("trustlab"))


def cache() -> Path:
    """That folder, made if need be."""
    cache_path().mkdir(parents=True, exist_ok=True)
    return cache_path()
