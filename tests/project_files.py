"""A user's project, and whether it is still the same."""

import hashlib
import os
from pathlib import Path


def make(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def fingerprint(folder, but_for=()):
    """Every file's content, and every folder and link."""
    found = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if Path(parent, name) not in but_for]
        for path in (Path(parent, name) for name in folders + names):
            content = (
                str(path.readlink()).encode()
                if path.is_symlink()
                else b""
                if path.is_dir()
                else path.read_bytes()
            )
            found[str(path.relative_to(folder))] = hashlib.sha256(content).hexdigest()
    return found
