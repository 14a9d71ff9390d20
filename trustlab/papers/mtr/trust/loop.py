"""The Monitor–Trust–Regulator loop of one run."""

import copy
from typing import Any, cast

import numpy as np

from trustlab.algorithms.hooks import HookResult, ReplayPosition
from trustlab.errors import InputError
from trustlab.papers.mtr.trust import diagnostics
from trustlab.papers.mtr.trust.baselines import Oracle
from trustlab.papers.mtr.trust.parts import Context, Descriptors, Estimator, Experience, Monitor, Regulator
from trustlab.papers.mtr.trust.settings import BUILT_IN
from trustlab.plugin import State
from trustlab.usercode import find_code


class TrustLoop:
    """Call `review` on each rollout before its rewards are normalised, and `watch` after learning from it."""

    def __init__(
        self, context: Context, corruption_window: tuple[float, float] = (0, np.inf), bonus: Any = None
    ) -> None:
        """`corruption_window` is the environment steps, from and before, that `corruption_auroc` covers.

        `bonus` is the task's `rare_bonus`, for `bonuses_kept`.
        """
        self.settings = context.settings
        self.monitor: Monitor = _build(self.settings.monitor, Monitor, context)
        self.estimator: Estimator = _build(self.settings.estimator, Estimator, context)
        self.regulator: Regulator = _build(self.settings.regulator, Regulator, context)
        self._window, self._bonus = corruption_window, bonus
        self._totals: State | None = {}
        self._counts = np.zeros((2, diagnostics.BINS), np.int64)

    def review(
        self, experience: Experience, corrupted: np.ndarray, replayed: ReplayPosition | None = None
    ) -> HookResult:
        """The flags `corrupted`, `[n]`, reach only the oracle and the diagnostics."""
        n, settings = len(experience.rewards), self.settings
        corrupted = np.asarray(corrupted, bool)
        descriptors = {
            name: _each_sample(values, n, f'the descriptor "{name}" of {settings.monitor}')
            for name, values in self.monitor.describe(experience).items()
        }
        if type(self.estimator) is Oracle:
            self.estimator.corrupted = corrupted
        trust = _each_sample(self.estimator.estimate(experience, descriptors), n, settings.estimator)
        if not ((trust >= 0) & (trust <= 1)).all():
            raise InputError(f"{settings.estimator} gave trust that is NaN or outside 0 to 1; clip it")
        rewards, policy, value = (
            np.ones(n) if values is None else _each_sample(values, n, settings.regulator)
            for values in self.regulator.regulate(experience, descriptors, trust)
        )

        steps, fresh = replayed or (experience.start + np.arange(n), n)
        inside = (steps >= self._window[0]) & (steps < self._window[1])
        self._counts += diagnostics.tally(trust[inside], corrupted[inside])
        rewards = rewards.astype(experience.rewards.dtype)
        if self._totals is not None:
            if not settings.weighs and settings.regulator != "none":
                diagnostics.count_changes(self._totals, experience, rewards, corrupted, self._bonus)
            if "suspicion" in descriptors:
                diagnostics.count_suspects(self._totals, descriptors["suspicion"][-fresh:], steps[-fresh:])
        logged = _means({name: values[-fresh:] for name, values in descriptors.items()}, trust[-fresh:])
        note = diagnostics.NOTE if self._totals and "dates" in self._totals else ""
        return HookResult(rewards, policy.astype(np.float32), value.astype(np.float32), logged, note)

    def watch(self, actor: np.ndarray) -> None:
        """Takes the actor's flat parameters, as often as `settings.snapshots` says."""
        self.monitor.watch(actor.copy())

    def get_state(self) -> State:
        parts = {role: getattr(self, role).get_state() for role in ("monitor", "estimator", "regulator")}
        return copy.deepcopy({**parts, "detection": self._counts, "ledger": self._totals})

    def set_state(self, state: State) -> None:
        state = copy.deepcopy(state)
        for role in ("monitor", "estimator", "regulator"):
            getattr(self, role).set_state(state[role])
        # Counts that began part of the way would mislead, so a run stored without them stays without.
        self._counts, self._totals = state["detection"], state.get("ledger")


def metrics(state: State) -> dict[str, float]:
    """From a loop's state. `corruption_auroc` needs both clean and corrupted rewards to have occurred."""
    auroc = diagnostics.auroc(state["detection"])
    detection = {} if auroc is None else {"corruption_auroc": auroc}
    return detection | diagnostics.metrics(state.get("ledger") or {})


def _build(name: str, role: type, context: Context) -> Any:
    known = BUILT_IN[role.__name__.lower()]
    part = find_code(f"trustlab.papers.mtr.trust.{known[name]}" if name in known else name)
    if not (isinstance(part, type) and issubclass(part, role)):
        raise InputError(f"{name} must be a subclass of trustlab.mtr.parts.{role.__name__}")
    return cast(Any, part)(context)


def _each_sample(values: Any, n: int, source: str) -> np.ndarray:
    array = np.asarray(values, np.float64)
    if array.shape != (n,):
        raise InputError(f"{source} gave shape {array.shape}; give one value for each sample, ({n},)")
    return array


def _means(descriptors: Descriptors, trust: np.ndarray) -> dict[str, float]:
    """Each descriptor's mean: over all samples, and over those with trust of at least and under a half."""
    means = {"trust": float(trust.mean())}
    groups = {"": np.ones(len(trust), bool), "_trusted": trust >= 0.5, "_distrusted": trust < 0.5}
    for name, values in descriptors.items():
        for suffix, group in groups.items():
            chosen = values[group & np.isfinite(values)]
            if len(chosen):
                means[name + suffix] = float(chosen.mean())
    return means
