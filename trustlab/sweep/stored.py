"""`trustlab run NAME`: a stored sweep's own spec, with its own copies of the user's files."""

import os
from collections.abc import Sequence
from pathlib import Path

from trustlab.errors import InputError
from trustlab.spec.load import Source, bundled_sweeps, load
from trustlab.spec.sweep import Spec
from trustlab.store.files import Folder
from trustlab.store.sweep import Sweep, sweep_names


def find_spec(source: Source, assignments: Sequence[str], workspace: Folder) -> Spec:
    """A file, a bundled sweep or a stored one, in that order."""
    if (
        not isinstance(source, str)
        or os.path.isfile(source)  # noqa: PTH113
        or source in bundled_sweeps()
        or source not in sweep_names(workspace)
    ):
        return load(source, assignments)
    sweep = Sweep.open(workspace.location, source, checked=False)
    manifest, data = sweep.manifest, dict[str, str]()
    if manifest.imported:
        raise InputError(f"{source} has nothing to train. To read its logs again: {manifest.command}")
    for settings in (arm.settings for arm in sweep.arms):
        for key, path in settings.data_files().items():
            data |= dict.fromkeys((Path(path).name, path), settings.sources[key])
    file = Path(manifest.file) if manifest.file and Path(manifest.file).is_absolute() else None
    folder = file.parent if file else Path(next(iter(manifest.roots), ".")).resolve()
    spec = load(manifest.spec | {"name": source}, assignments, folder, data)
    spec.file, spec.secrets = file, sweep.secrets | spec.secrets
    return spec
