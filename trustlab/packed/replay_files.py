"""A run's replay in its folder, as pieces that are written once. A checkpoint only lists them."""

import shutil
import zipfile
from pathlib import Path

import numpy as np

from trustlab.errors import SweepError
from trustlab.packed.replay import Replay
from trustlab.plugin import State

FOLDER = "_replay"
"""The underscore keeps it from MLflow."""


class LostReplay(Exception):
    """A piece that a checkpoint lists is missing or damaged."""


class ReplayFiles:
    """Of the run at place `run`. Without a `folder`, the state holds the whole replay itself."""

    def __init__(self, replay: Replay, run: int, folder: Path | None) -> None:
        self._replay, self._run, self._folder = replay, run, folder and folder / FOLDER
        self._pieces: list[list[int]] = []

    def save(self) -> State:
        """Writes what is new. Pieces stay until the checkpoint before this one doesn't need them either."""
        replay = self._replay
        if self._folder is None:
            return {"whole": [replay.piece(self._run, replay.oldest)] if replay.steps else []}
        start = max(self._pieces[-1][1] if self._pieces else 0, replay.oldest)
        if start < replay.steps:
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                for stale in set(self._folder.iterdir()) - {self._path(*each) for each in self._pieces}:
                    stale.unlink()
                np.savez(self._path(start, replay.steps), **replay.piece(self._run, start))
            except OSError as error:
                raise SweepError(f"could not store a run's replay in {self._folder}: {error}") from None
            self._pieces = [
                *(each for each in self._pieces if each[1] > replay.oldest),
                [start, replay.steps],
            ]
        return {"pieces": [list(each) for each in self._pieces]}

    def load(self, state: State | None, steps: int, observations: np.ndarray) -> None:
        """See `Replay.restore`. Raises LostReplay."""
        if state is None or ("pieces" in state and self._folder is None):
            raise LostReplay("its replay was not kept")
        self._pieces = [list(each) for each in state.get("pieces", [])]
        pieces = state.get("whole") or [self._read(self._path(*each)) for each in self._pieces]
        if sum(len(piece["rows"]) for piece in pieces) < min(steps, self._replay.kept):
            raise LostReplay("its replay was kept in a smaller buffer")
        self._replay.restore(self._run, steps, pieces, observations)

    def _path(self, start: int, stop: int) -> Path:
        assert self._folder is not None
        return self._folder / f"{start:012}-{stop:012}.npz"

    def _read(self, path: Path) -> State:
        try:
            with np.load(path, allow_pickle=False) as archive:
                return dict(archive)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise LostReplay(f"{path.name} of its replay can't be read ({error})") from None


def drop(folder: Path | None) -> None:
    """Deletes the replay in a run's `folder`."""
    if folder:
        shutil.rmtree(folder / FOLDER, ignore_errors=True)
