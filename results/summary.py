"""A sweep's summary: a row for each run, with only the numbers that the tables use."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from results.gait import gait
from trustlab.papers.advisor.settings import FEATURES
from trustlab.plugin.run import Arm, Run, name_for
from trustlab.stats.intervals import FloatArray
from trustlab.store.files import Folder
from trustlab.store.results import studies
from trustlab.store.results.scores import score
from trustlab.store.sweep import Sweep, sweep_names

FOLDER = Path(__file__).with_name("summaries")
RELIABILITIES = ("r=0.05", "r=0.2", "r=0.5", "r=0.8", "r=0.95")
DIAL = ("r=0.8", "r=0.8,attack=0.25", "r=0.8,random", "r=0.8,attack=0.75", "r=0.8,inverted")
MOVING = ("r=0.8,drift=0.1", "r=0.8,drift=0.2", "r=0.8,switch=0.1", "r=0.8,switch=0.3")
HEADLINE = ("step_accuracy", "composite", "slope")
METRICS = (*HEADLINE, "disagreement_accuracy")
RETURNS = ("return", "worst_return", "corruption_auroc")
REPAIRED = ("return", "corruption_auroc", "rewards_changed")
TRUST = ("trust_early", "trust_middle", "trust_late", "trust_roughness")


def at(metric: str, *conditions: str) -> list[str]:
    return [f"{metric}@{condition}" for condition in conditions]


KEPT = {
    "advisor-table2": [
        *METRICS,
        *("deferral", "early_entropy", "reward_dip", "step_accuracy@r=0.95"),
        *at("composite", *RELIABILITIES),
        *at("deferral", *RELIABILITIES),
        *at("disagreement_accuracy", "r=0.05", "r=0.5", "r=0.8"),
    ],
    "advisor-variance": [*METRICS, "disagreement_accuracy@r=0.95"],
    "advisor-masks": HEADLINE,
    "advisor-correlations": [f"correlation_{feature}" for feature in FEATURES],
    "advisor-attacks": at("composite", *DIAL[::2]),
    "advisor-attack-dial": at("composite", *DIAL),
    "advisor-shaping": HEADLINE,
    "advisor-observed-accuracy": HEADLINE,
    "advisor-curricula": HEADLINE,
    "advisor-grid": HEADLINE[:2],
    "advisor-cue-gap": [*HEADLINE, "step_accuracy@r=0.95", *at("composite", *DIAL[::2])],
    "advisor-probe": ("probe_brier", "probe_skill"),
    "advisor-text-probe": HEADLINE,
    "advisor-ceilings": METRICS,
    "advisor-memory": [*HEADLINE[:2], *at("deferral", "r=0.05", "r=0.95")],
    "advisor-tradeoff": HEADLINE[:2],
    "advisor-frontier": HEADLINE[:2],
    "save-bonus": HEADLINE[:2],
    "k-effect": RETURNS,
    "advisor-reliability": [*HEADLINE, *at("step_accuracy", *MOVING)],
    "mmlu-llms": [*HEADLINE[:2], *(f"{metric}@advisor=gpt-4-turbo" for metric in HEADLINE[:2])],
    "mmlu-prompts": [*HEADLINE[:2], *(f"{metric}@advisor=prompt-9" for metric in HEADLINE[:2])],
    **dict.fromkeys(("mtr-table2", "mtr-table3", "mtr-table4", "mtr-walker", "mtr-push"), RETURNS),
    "mtr-table3-readings": RETURNS,
    **dict.fromkeys(("mtr-trust-curves", "mtr-history", "mtr-snapshots", "mtr-interval"), (*RETURNS, *TRUST)),
    "repair-clean": ("return", "rewards_changed", "bonuses_kept"),
    **dict.fromkeys(("repair-biased", "trust-sac"), REPAIRED),
    "repair-legs": (*REPAIRED, "episode_length", "speed"),
    **dict.fromkeys(("repair-fair-goal", "repair-fair-bonus"), ("return", "bonuses_kept")),
    "mtr-belief": ("belief_error", "belief_spread", "mean_trust", "corruption_auroc"),
    "mtr-lock-in": ("accuracy", "test_entropy", "entropy_auroc", "risk_brier", "entropy_rebound"),
}
"""Columns are `METRIC`, `METRIC@CONDITION`, or one of `DERIVED`."""
GRIDS = ("save-bonus",)
"""Studies whose tuning runs are kept too: a whole grid on every seed is not picked by its scores."""


def _phase(sweep: Sweep, run: Run, curve: str, start: float, stop: float) -> FloatArray:
    """A curve's points between two fractions of training."""
    steps, values = np.array(sweep.runs.curves(run.id).get(curve, [(0, np.nan)])).T
    done = np.minimum(steps / run.settings.train.steps, 1)
    return values[(start < done) & (done <= stop)] if steps.any() else np.full(2, np.nan)


def _rebound(sweep: Sweep, run: Run) -> float:
    """Entropy in the 50 steps after true labels return, less that in the 50 before."""
    entropy = sweep.runs.snapshot(run.id).state["entropy"]
    restored = round(run.settings.env.window[1] * run.settings.train.steps)
    return entropy[restored : restored + 50].mean() - entropy[restored - 50 : restored].mean()


DERIVED: dict[str, Callable[[Sweep, Run], float]] = {
    "early_entropy": lambda *of: _phase(*of, "entropy", 0, 0.2).mean(),
    "reward_dip": lambda *of: -np.diff(_phase(*of, "train_reward", 0.19, 0.23)).sum(),
    "trust_early": lambda *of: _phase(*of, "trust", 0.05, 0.3).mean(),  # Weights start as 1.
    "trust_middle": lambda *of: _phase(*of, "trust", 0.3, 0.7).mean(),
    "trust_late": lambda *of: _phase(*of, "trust", 0.7, 1).mean(),
    "trust_roughness": lambda *of: np.abs(np.diff(_phase(*of, "trust", 0.05, 1))).mean(),
    "entropy_rebound": _rebound,
    "episode_length": lambda *of: gait(*of).length,
    "speed": lambda *of: gait(*of).speed,
}


def _value(sweep: Sweep, arm: Arm, run: Run, column: str) -> float:
    if sweep.outcome(arm, run) != "done":
        return np.nan
    if column in DERIVED:
        return DERIVED[column](sweep, run)
    metric, _, condition = column.partition("@")
    return score(sweep.metrics(arm, run), metric, condition)


def _name(sweep: Sweep, arm: Arm) -> str:
    """A study's point goes by its settings."""
    settings = name_for({axis: label for axis, label in arm.labels.items() if "." in axis})
    if not settings or not studies.is_study(sweep):
        return arm.name
    settings = f"{arm.labels['arm']} {settings}" if "arm" in arm.labels else settings
    return settings + "-test" * (sweep.name in GRIDS and arm in studies.tested_arms(sweep))


def renew(workspace: str) -> Iterator[str]:
    """Summarises each finished sweep that the tables use, and gives its name."""
    for name in sorted(KEPT.keys() & set(sweep_names(Folder(workspace)))):
        sweep = Sweep.open(workspace, name)
        if sweep.manifest.complete and not (sweep.counts["pending"] or sweep.counts["training"]):
            rows = [
                [_name(sweep, arm), run.seed, *(_value(sweep, arm, run, column) for column in KEPT[name])]
                for arm in (sweep.arms if name in GRIDS else studies.comparable_arms(sweep))
                for run in arm.runs
            ]
            write(name, pd.DataFrame(rows, columns=["arm", "seed", *KEPT[name]]))
            yield name


def write(name: str, rows: pd.DataFrame) -> None:
    rows.to_csv(FOLDER / f"{name}.csv", index=False, float_format="%.4g")


class Summary:
    """Called with an arm and a column, it gives that number for each seed: NaN where a run gave none."""

    def __init__(self, name: str) -> None:
        self._rows = pd.read_csv(FOLDER / f"{name}.csv")
        self.arms = list(self._rows.arm.unique())

    def __call__(self, arm: str, column: str) -> FloatArray:
        return self._rows.set_index("arm").loc[[arm]].sort_values("seed")[column].to_numpy(float)

    def lead(self, first: str, second: str, column: str) -> FloatArray:
        return self(first, column) - self(second, column)
