"""What a result was computed with."""

import json
import os
import platform
import subprocess
import sys
from collections.abc import Container, Sequence
from functools import cache
from importlib import metadata
from pathlib import Path

LIBRARIES = ("trustlab", "ray", "torch", "numpy", "gymnasium", "mujoco", "scipy", "mlflow", "optuna")
COMMIT = "TRUSTLAB_COMMIT"
"""In a submitted job, whose files come without their repository, this variable holds `commit`'s answer."""


@cache
def versions() -> dict[str, str]:
    """Of this process: Python, the libraries that it has, and the kind of CPU."""
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in LIBRARIES}
    installed = {name: distribution.version for name, distribution in found.items() if distribution}
    return {"python": platform.python_version(), **installed, "cpu": _cpu()}


def with_loaded(before: dict[str, str], loaded: dict[str, str], is_program: bool) -> dict[str, str]:
    """A run's provenance with the versions that its code has loaded. A program has none of this process's."""
    if is_program and "environment" not in before:
        before = {name: value for name, value in before.items() if name not in ("python", *LIBRARIES[1:])}
    return before | {name: version for name, version in loaded.items() if name not in before}


def commit(folder: Path) -> dict[str, str]:
    """The git commit that `folder` is at, and whether tracked files differ from it. Empty outside git."""
    if COMMIT in os.environ:
        return dict(json.loads(os.environ[COMMIT]))
    describe = ["git", "-C", str(folder), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        described = subprocess.run(describe, capture_output=True, text=True, check=True, timeout=10).stdout
    except (OSError, subprocess.SubprocessError):
        return {}
    sha, _, dirty = described.strip().partition("-")
    return {"git_commit": sha, "git_dirty": str(bool(dirty)).lower()}


def differences(before: dict[str, str], now: dict[str, str]) -> list[str]:
    """Such as `torch 2.13.0 → 2.14.0`, for what can change a run's bits."""
    ignored: Container[str] = ("mlflow", "git_commit", "git_dirty")
    if before.get("environment", sys.prefix) != now.get("environment", sys.prefix):
        ignored = before.keys() - {"cpu"}  # A script has a Python of its own.
    changed = [name for name in before if name not in ignored and before[name] != now.get(name, before[name])]
    return [f"{name} {before[name]} → {now[name]}" for name in changed]


def differences_among(versions: Sequence[dict[str, str]]) -> list[str]:
    """Each way in which any of them differs from the first."""
    return list(dict.fromkeys(change for other in versions for change in differences(versions[0], other)))


def _cpu() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next(
        (line.partition(":")[2].strip() for line in lines if "model name" in line), platform.machine()
    )
