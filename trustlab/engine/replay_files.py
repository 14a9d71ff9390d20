"""A run's replay in its folder, as pieces that are written once. A checkpoint only lists them."""

import shutil
import zipfile
from itertools import pairwise
from pathlib import Path

import numpy as np

from trustlab.engine import format_1
from trustlab.engine.replay import Replay
from trustlab.errors import SweepError
from trustlab.plugin import State

FOLDER = "_replay"
"""The underscore keeps it from MLflow."""
PIECES, SHORT_PIECE = 16, 1024
"""A piece is copied to be written, so it has at most that part of the buffer, or that many transitions."""


class LostReplay(Exception):
    """A piece that a checkpoint lists is missing or damaged."""


class ReplayFiles:
    """Of the run at place `run`. Without a `folder`, the state holds the whole replay itself."""

    def __init__(self, replay: Replay, run: int, folder: Path | None) -> None:
        self._replay, self._run, self._folder = replay, run, folder and folder / FOLDER
        self._edges = np.zeros(0, np.int64)
        """The steps at which the pieces start, and at which the last one stops."""
        self._stale: list[Path] | None = None
        """What the latest state doesn't list, or None until the folder has been looked through."""

    def save(self) -> State:
        """Writes what is new. A piece stays until the checkpoint before this one doesn't need it either."""
        replay = self._replay
        if self._folder is None:
            return {"whole": [replay.piece(self._run, replay.oldest, replay.steps)] if replay.steps else []}
        if replay.steps > self._edges[-1:].sum():
            try:
                self._write(self._folder)
            except OSError as error:
                raise SweepError(f"could not store a run's replay in {self._folder}: {error}") from None
        return {"edges": self._edges.copy()}

    def _write(self, folder: Path) -> None:
        replay, edges = self._replay, self._edges
        if self._stale is None:
            folder.mkdir(parents=True, exist_ok=True)
            self._stale = list(set(folder.iterdir()) - set(self._paths(edges)))
        for path in self._stale:
            path.unlink(missing_ok=True)
        expired = np.searchsorted(edges[1:], replay.oldest, side="right")
        self._stale = self._paths(edges[: expired + 1])
        held = edges[expired:] if edges[expired + 1 :].size else np.array([replay.oldest])
        longest = max(replay.kept // PIECES, SHORT_PIECE // replay.copies, 1)
        new = np.array([*range(held[-1], replay.steps, longest), replay.steps])
        for path, (start, stop) in zip(self._paths(new), pairwise(new), strict=True):
            np.savez(path, **replay.piece(self._run, start, stop))
        self._edges = np.append(held, new[1:])

    def load(self, state: State | None, steps: int, observations: np.ndarray) -> None:
        """See `Replay.restore`. Raises LostReplay."""
        if state is None or ("edges" in state and self._folder is None):
            raise LostReplay("its replay was not kept")
        self._edges = state.get("edges", self._edges)
        pieces = state.get("whole") or [self._read(path) for path in self._paths(self._edges)]
        if sum(len(piece["rows"]) for piece in pieces) < min(steps, self._replay.kept):
            raise LostReplay("its replay was kept in a smaller buffer")
        self._replay.restore(self._run, steps, [*map(format_1.piece, pieces)], observations)

    def _paths(self, edges: np.ndarray) -> list[Path]:
        return [Path(self._folder or "", f"{start:012}-{stop:012}.npz") for start, stop in pairwise(edges)]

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
