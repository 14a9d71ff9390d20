"""Which stored run another can go on from: its parent, or the same run at fewer steps."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

from trustlab.plugin import Run, RunSettings, Train, task_of, trainer_of
from trustlab.store import provenance
from trustlab.store.runs import Record
from trustlab.store.sweep import Sweep

_NO_MATTER = ("cpu", "trustlab", "optuna")
"""The driver's CPU needn't be the workers', and the other two change no run."""

_unnamed: WeakKeyDictionary[Sweep, dict[str, Train | None]] = WeakKeyDictionary()
"""The length of each stored run that no arm names. Their records are read once."""


class Shorter(NamedTuple):
    run: Run
    reached: int
    obstacle: str | None
    """Why going on from it would not give the result of a fresh run."""


def needed(sweep: Sweep) -> set[str]:
    """The ids of its arms' runs, and of all that those descend from."""
    return {each.id for arm in sweep.arms for run in arm.runs for each in (run, *ancestors(run))}


def ancestors(run: Run) -> Iterator[Run]:
    """The nearest first."""
    while parent := run.parent:
        yield (run := parent)


class Lengths:
    """Finds the shorter runs in a sweep's folder as it is just now."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self._shortened: dict[tuple[str, int], list[RunSettings]] = {}

    def shorter(self, run: Run, steps: int) -> Shorter | None:
        """For `run` on its way to `steps`: the longest that it can go on from, or else the longest."""
        found = []
        for settings in self._candidates(run.settings, steps):
            other = Run(settings, run.seed)
            record = self._sweep.record(other) if other.id in self._stored else None
            if record and record.ended and not record.diverged:
                found.append(Shorter(other, record.steps, _obstacle(settings, record, run.settings)))
                if not found[-1].obstacle:
                    return found[-1]
        return found[0] if found else None

    def _candidates(self, settings: RunSettings, steps: int) -> list[RunSettings]:
        if (key := (settings.fingerprint, steps)) not in self._shortened:
            trains = (train for train in self._trains if train.steps < steps)
            self._shortened[key] = [settings.replacing(train=train) for train in trains]
        return self._shortened[key]

    @cached_property
    def _stored(self) -> set[str]:
        return set(self._sweep.runs.folder.names())

    @cached_property
    def _trains(self) -> list[Train]:
        """The longest first."""
        sweep, known = self._sweep, _unnamed.setdefault(self._sweep, {})
        for name in self._stored - known.keys() - {run.id for arm in sweep.arms for run in arm.runs}:
            known[name] = _train(sweep.runs.record(name))
        trains = {arm.settings.train for arm in sweep.arms} | set(filter(None, known.values()))
        return sorted(trains, key=lambda train: (train.steps, train.span), reverse=True)


def _train(record: Record | None) -> Train | None:
    return Train.model_validate(record.settings["train"]) if record and "train" in record.settings else None


def _obstacle(shorter: RunSettings, record: Record, longer: RunSettings) -> str | None:
    shorter, trainer = shorter.replacing(train=_train(record) or shorter.train), trainer_of(longer)
    if record.deleted:
        return f"its file {record.deleted[0]} was deleted"
    if reason := trainer.cannot_continue(shorter):
        return reason
    if shorter.train.span != longer.train.span:
        phases = task_of(longer).phases(longer) if trainer.needs_task else []
        names = dict.fromkeys([*trainer.schedules(longer), *(phase.label for phase in phases)])
        if names or not trainer.needs_task:
            listed = " and ".join(f'"{name}"' for name in names) or "the code's own schedules"
            return (
                f"{listed} followed a length of {shorter.train.span:,} steps, which is now "
                f'{longer.train.span:,}; one "train.horizon" for both runs fixes that length'
            )
    libraries = {name: version for name, version in record.provenance.items() if name not in _NO_MATTER}
    if changes := provenance.differences(libraries, provenance.versions()):
        return f"it was trained before these changes: {', '.join(changes)}"
    return None
