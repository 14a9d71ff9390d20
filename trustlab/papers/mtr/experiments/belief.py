"""The belief estimate of Zhang, Yao, Li and Yang (their Figure 2), with or without experience trust."""

from typing import cast

import numpy as np

from trustlab.papers.mtr.experiments.settings import BeliefSettings, BelieverSettings
from trustlab.papers.mtr.experiments.training import curve
from trustlab.papers.mtr.trust import diagnostics, mixture
from trustlab.plugin import Metrics, Run, Snapshot
from trustlab.streams import stream


def observe(settings: BeliefSettings, seed: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The observations, and which of them are biased. Both are `[steps]`."""
    stretch = np.arange(steps) // min(settings.stretch, steps)
    biased = (stream(seed, "corruption").random(stretch[-1] + 1) < settings.rate)[stretch]
    noise = settings.noise * stream(seed, "environment").standard_normal(steps)
    return settings.truth + noise + settings.bias * biased, biased


class Believer:
    """Its state is three traces: the belief after each step, the drift, and the weight that the step had."""

    def __init__(self, run: Run, snapshot: Snapshot | None) -> None:
        self._settings = cast(BelieverSettings, run.settings.agent)
        self._task = cast(BeliefSettings, run.settings.env)
        self._total = run.settings.train.steps
        self._observations, self._biased = observe(self._task, run.seed, self._total)
        self._traces = {name: np.zeros(self._total) for name in ("belief", "log_drift", "weight")}
        self._fitted_at, self._mixture = -1, cast(mixture.Mixture | None, None)
        if snapshot:
            for name, trace in self._traces.items():
                trace[: snapshot.steps] = snapshot.state[name]

    def learn(self, step: int) -> None:
        beliefs = self._traces["belief"]
        belief = beliefs[step - 1] if step else 0.0
        if self._settings.weights == "trust":
            weight = self._trust(step, belief)
        else:
            weight = 0.0 if self._settings.weights == "oracle" and self._biased[step] else 1.0
        self._traces["weight"][step] = weight
        beliefs[step] = belief + self._settings.lr * weight * (self._observations[step] - belief)

    def _trust(self, step: int, belief: float) -> float:
        """The posterior of the calmer component, where drift is recent observations' mean squared pull."""
        settings, history = self._settings, self._traces["log_drift"]
        pulls = self._observations[max(0, step + 1 - settings.window) : step + 1] - belief
        history[step] = np.log(max(np.square(pulls).mean(), mixture.SMALLEST))
        if (due := step - step % settings.interval) != self._fitted_at:
            recent = history[max(0, due - settings.memory) : due]
            varies = due and mixture.CONSTANT < np.ptp(recent) < np.inf
            self._fitted_at, self._mixture = due, mixture.fit(recent[None]) if varies else None
        if self._mixture is None:
            return 1.0
        log_joint = self._mixture.log_joint(mixture.quadratic_terms(history[None, step : step + 1]))
        return mixture.posteriors(log_joint)[0][0].item()

    def snapshot(self, steps: int) -> Snapshot:
        state = {name: trace[:steps].copy() for name, trace in self._traces.items()}
        curves = {
            "belief": curve(state["belief"], self._total, 200),
            "belief_error": curve(np.abs(state["belief"] - self._task.truth), self._total, 50),
            "biased": curve(self._biased[:steps], self._total, 50),
        }
        if self._settings.weights != "none":
            curves["trust"] = curve(state["weight"], self._total, 50)
        return Snapshot(steps, state, curves, diverged=not np.isfinite(state["belief"]).all())


def evaluate(run: Run, snapshot: Snapshot) -> Metrics:
    """How far the belief is from the truth, and how much it wavers, in the second half of the steps taken."""
    task, steps = cast(BeliefSettings, run.settings.env), snapshot.steps
    errors = snapshot.state["belief"][steps // 2 :] - task.truth
    metrics = {"belief_error": float(np.abs(errors).mean()), "belief_spread": float(errors.std())}
    if cast(BelieverSettings, run.settings.agent).weights != "none" and not snapshot.diverged:
        weights = snapshot.state["weight"]
        metrics["mean_trust"] = float(weights.mean())
        auroc = diagnostics.auroc(diagnostics.tally(weights, observe(task, run.seed, steps)[1]))
        if auroc is not None:
            metrics["corruption_auroc"] = auroc
    return {"clean": metrics}
