"""Compiles a C file for this machine's processor, once."""

import hashlib
import os
import platform
import shlex
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from trustlab import places
from trustlab.errors import InputError

FLAGS = ("-O2", "-std=gnu11", "-ffp-contract=off", "-fno-math-errno", "-fPIC")


def compiler() -> list[str]:
    """`$CC` or `cc`, with our flags before any of its own. NEON needs no flag: every aarch64 has it."""
    program, *own = shlex.split(os.environ.get("CC", "")) or ["cc"]
    native = ["-march=native"] if platform.machine() == "x86_64" else []
    return [program, *FLAGS, *native, *own]


def run_compiler(*arguments: str) -> bytes:
    command = [*compiler(), *arguments]
    try:
        return subprocess.run(command, check=True, capture_output=True, stdin=subprocess.DEVNULL).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "stderr", b"").decode(errors="replace").strip()[-500:] or error
        raise InputError(
            f'the fused update needs a C compiler, and "{command[0]}" failed: {cause}\n'
            'Install GCC or Clang (or name one in CC), or set "update: torch".'
        ) from error


def build(source: Path, headers: Path) -> Path:
    """The shared library for a C file, which may include those in `headers`. Compiled unless cached.

    The compiler's own macros name its version and the processor's features, so machines may share a cache.
    """
    digest = hashlib.sha256(repr(compiler()).encode())
    digest.update(b"".join(sorted(run_compiler("-dM", "-E", "-x", "c", "-").splitlines())))
    for file in [source, *sorted(headers.glob("*.h"))]:
        digest.update(file.read_bytes())
    target = places.cache() / f"{source.stem}-{digest.hexdigest()[:20]}.so"
    if not target.exists():
        with FileLock(target.with_suffix(".lock")):
            if not target.exists():
                if sys.stderr and sys.stderr.isatty():
                    print(f"Compiling {source.name} for this machine, once.", file=sys.stderr)
                partial = target.with_suffix(".partial")
                run_compiler("-shared", f"-I{headers}", str(source), "-o", str(partial), "-lm")
                partial.replace(target)
    return target
