"""The uncertainty probe: a small frozen network that estimates whether the agent's own answer is right."""

import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trustlab.errors import InputError
from trustlab.papers.advisor.task.cache import Arrays

_EPOCHS = 30
_BATCHES = 40


class Bin(NamedTuple):
    """One point of a reliability diagram."""

    predicted: float
    observed: float
    n: int


@dataclass(frozen=True)
class Calibration:
    """A probe's estimates for questions that it was not trained on, and what really happened."""

    predicted: np.ndarray
    right: np.ndarray

    @property
    def brier(self) -> float:
        return float(np.mean((self.predicted - self.right) ** 2))

    @property
    def constant_brier(self) -> float:
        """The Brier score of always guessing the agent's accuracy."""
        return float(np.var(self.right))

    @property
    def skill(self) -> float:
        """The share of the constant's error that the probe removes."""
        return 1 - self.brier / self.constant_brier if self.constant_brier else float("nan")

    def bins(self, count: int = 10) -> list[Bin]:
        """Bins of about equal size, in order of the estimate."""
        groups = np.array_split(np.argsort(self.predicted, kind="stable"), min(count, len(self.right)))
        return [Bin(float(self.predicted[g].mean()), float(self.right[g].mean()), len(g)) for g in groups]


def fit_probe(
    inputs: np.ndarray, right: np.ndarray, asked: np.ndarray, hidden: int, rng: np.random.Generator
) -> Arrays:
    """Trains on four fifths of `inputs [n, features]`, by cross-entropy against `right [n]`.

    Gives its estimates for `asked [m, features]` as `probe`, and a Calibration's fields for the last fifth.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier
    from threadpoolctl import threadpool_limits

    cut = len(inputs) * 4 // 5
    if right[:cut].all() or not right[:cut].any():
        raise InputError("the agent is always right, or always wrong, on the probe's questions: give it more")
    centre = inputs[:cut].mean(axis=0)
    network = MLPClassifier(
        (hidden,),
        activation="tanh",
        learning_rate_init=3e-3,
        batch_size=max(1, cut // _BATCHES),
        max_iter=_EPOCHS,
        n_iter_no_change=_EPOCHS,
        random_state=int(rng.integers(2**32)),
    )
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        network.fit(inputs[:cut] - centre, right[:cut])
        probe, held_out = (network.predict_proba(rows - centre)[:, 1] for rows in (asked, inputs[cut:]))
    return {"probe": probe.astype(np.float32), "predicted": held_out, "right": right[cut:]}
