"""What `trustlab.run` and `trustlab.load` give."""

import html
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from rich.console import Console

from trustlab.errors import InputError
from trustlab.plugin import Run, Snapshot, Spaces, begin_episodes, task_of, trainer_of
from trustlab.plugin.figures import BANDS, MOST_PANELS, Chart
from trustlab.plugin.run import Arm
from trustlab.report import build, summary, terminal
from trustlab.report.compare import ranking
from trustlab.report.compare.result import Comparison
from trustlab.report.compare.scores import sweep_scores
from trustlab.report.sections import account, comparisons, curves, results
from trustlab.report.view import SweepView
from trustlab.store import sweep as stored
from trustlab.store.results import studies
from trustlab.store.run.records import Outcome
from trustlab.wording import suggestion

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["StoredPolicy", "Sweep", "Verdicts"]

MOST_ROWS = 60


class StoredPolicy:
    """A trained policy as a function, which `Sweep.policy` gives.

    Call it with one observation as the environment gives it, for the greedy action as the environment takes
    it. With `env.action_mask`, also give the `mask`, unless the observation holds it.

    Example:
        >>> import gymnasium, trustlab
        >>> policy, env = trustlab.load("quick").policy("fast", seed=0), gymnasium.make("CartPole-v1")
        >>> observation, _ = env.reset(seed=0)
        >>> policy(observation) in env.action_space
        True
        >>> policy.batch([observation] * 5).shape
        (5,)
    """

    def __init__(self, run: Run, snapshot: Snapshot) -> None:
        self._policy, task = trainer_of(run.settings).policy(run, snapshot), task_of(run.settings)
        stored = snapshot.state.get("spaces")
        self._spaces = Spaces.from_state(stored) if stored else task.spaces(run.settings)
        self._flatten = task.flatten(run.settings)

    def __call__(self, observation: Any, mask: Any = None) -> Any:
        action = self._spaces.own(self._policy(np.asarray(self._flatten(observation, mask), float)[None])[0])
        scalar = self._spaces.discrete and np.ndim(action) == 0 and hasattr(action, "item")
        return action.item() if scalar else action

    def reset(self) -> None:
        """Clears the policy's memory, if it has one. Call this at the start of each episode."""
        begin_episodes(self._policy)

    def batch(self, observations: Any) -> Any:
        """Acts on many observations at once.

        Args:
            observations: Flattened, `[n, features]`.

        Returns:
            The greedy actions, `[n, ...]`.
        """
        return self._spaces.own(self._policy(np.asarray(observations, float)))


class Verdicts:
    """The comparison that `Sweep.compare` gives. It displays as `trustlab compare` prints it.

    Example:
        >>> import trustlab
        >>> verdicts = trustlab.load("quick").compare(baseline="slow")
        >>> verdicts.pairs[["a", "b", "paired"]]
              a     b  paired
        0  fast  slow    True
        >>> verdicts.to_json()["arms"]["fast"]["n"]
        3
    """

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison

    def to_json(self) -> dict[str, Any]:
        """What `trustlab compare --json` prints."""
        return self._comparison.to_json()

    @property
    def pairs(self) -> pd.DataFrame:
        """A row for each pair of arms, with its verdict. Over several tasks, those free of their scales."""
        document = self.to_json()
        return pd.DataFrame((document["overall"] or document)["pairs"])

    @property
    def effects(self) -> pd.DataFrame:
        """For a grid, a row for each factor and each pair of factors, with its share, p and sentence."""
        return pd.DataFrame(self.to_json()["effects"])

    def __repr__(self) -> str:
        console = Console(file=(text := io.StringIO()), width=110, force_jupyter=False, color_system=None)
        console.print(terminal.render(self._comparison))
        return text.getvalue()


class Sweep:
    """A stored sweep, as it was when `trustlab.run` or `trustlab.load` gave it.

    In a notebook it displays as a table of its arms.

    Example:
        >>> import trustlab
        >>> sweep = trustlab.load("quick")
        >>> sweep.arms[["arm", "agent.lr", "n"]]
            arm  agent.lr  n
        0  slow    0.0001  3
        1  fast    0.0010  3
        >>> sweep.plot("return").savefig("returns.png")
    """

    def __init__(self, sweep: stored.Sweep) -> None:
        self._sweep = sweep

    @property
    def name(self) -> str:
        """The `name` in its spec."""
        return self._sweep.name

    @property
    def path(self) -> Path | str:
        """The sweep's folder: a path, or an `s3://` address."""
        return self._sweep.path

    @property
    def counts(self) -> dict[Outcome, int]:
        """How many runs are `done`, `diverged`, `failed`, `training` and `pending`."""
        return self._sweep.counts

    @property
    def results(self) -> pd.DataFrame:
        """The final scores: `arm, seed, condition, metric, value`. A failed or diverged run's are NaN."""
        return self._sweep.results

    @property
    def curves(self) -> pd.DataFrame:
        """Every seed's curves so far: `arm, seed, metric, step, value`."""
        rows = (
            (arm.name, run.seed, name, *point)
            for arm in self._sweep.arms
            for run in arm.runs
            for name, points in self._sweep.runs.curves(run.id).items()
            for point in points
        )
        table = pd.DataFrame(rows, columns=["arm", "seed", "metric", "step", "value"])
        return table.astype({"seed": "int64", "step": "int64", "value": "float64"})

    @property
    def arms(self) -> pd.DataFrame:
        """A row for each arm: `arm`, each setting that varies, and the metric's `n, mean, low, high`."""
        settings = pd.DataFrame([dict(_settings(arm)) for arm in self._sweep.arms], dtype=object)
        varying = settings[[key for key in settings if settings[key].map(repr).nunique() > 1]]
        scores = pd.DataFrame([summary.estimate(self._sweep, arm) for arm in self._sweep.arms])
        names = pd.DataFrame({"arm": [arm.name for arm in self._sweep.arms]})
        scores = scores.rename(columns={"value": "mean"})[["n", "mean", "low", "high"]]
        return pd.concat([names, varying.infer_objects(), scores], axis=1)

    def compare(
        self,
        metric: str | None = None,
        condition: str | None = None,
        baseline: str | None = None,
        task: str | None = None,
    ) -> Verdicts:
        """Says which arm is better, by how much and how surely, as `trustlab compare` does.

        Args:
            metric: What to compare. By default the sweep's own metric.
            condition: One condition. By default, the mean over those that count towards the score.
            baseline: An arm to compare every other with. By default all pairs are compared.
            task: One task of several. By default all.

        Returns:
            The verdicts.
        """
        return Verdicts(ranking.compare(sweep_scores(self._sweep, metric, condition), baseline, task=task))

    def plot(self, metric: str | None = None, arms: Sequence[str] | None = None) -> "Figure":
        """Draws the learning curves as the report does, or without curves each seed's score.

        Args:
            metric: The one curve to draw. By default those of the report.
            arms: The names of the arms to draw. By default all.

        Returns:
            A matplotlib figure, to restyle and save.
        """
        view = SweepView(self._sweep)
        chosen = [view.arm(name) for name in ([arms] if isinstance(arms, str) else arms or ())] or view.arms
        if others := [arm.name for arm in chosen if arm not in view.arms]:
            raise InputError(f'"{others[0]}" is of a study\'s tuning, which is not drawn: see .curves')
        if metric is None:
            charts = [curves.chart(view, chosen, []), *results.every_seed(self._sweep, chosen)]
            if not (chart := next((each for each in charts if isinstance(each, Chart)), None)):
                raise InputError(f"{self.name} has no curves and no results yet")
            return build.figure(self._sweep, chart)
        if metric not in (names := {name for arm in chosen for name in view.curves(arm)}):
            raise InputError(f'{self.name} has no curve "{metric}"{suggestion(metric, names)}')
        panels = [view.panel(group, metric, task) for task, group in summary.by_task(chosen).items()]
        return build.figure(self._sweep, Chart("curves", metric, BANDS, panels[:MOST_PANELS]))

    def policy(self, arm: str | None = None, seed: int | None = None) -> StoredPolicy:
        """Loads one run's policy.

        Args:
            arm: The arm's name. By default the first.
            seed: The run's seed. By default the arm's first.

        Returns:
            A function from an observation to the greedy action.
        """
        chosen = self._sweep.arm(arm)
        if not trainer_of(chosen.settings).has_policy:
            raise InputError(f'the runs of "{chosen.name}" store no policy')
        return StoredPolicy(*self._sweep.trained(chosen, seed))

    def __repr__(self) -> str:
        return repr(self._sweep)

    def _repr_html_(self) -> str:
        table = summary.headline(self._sweep, studies.comparable_arms(self._sweep))
        rows = pd.DataFrame(table.rows, columns=table.header).to_html(index=False, max_rows=MOST_ROWS)
        above, below = f"{self.name}: {table.title}", f"{account.status(self._sweep)} {table.caption}"
        said = "".join(f"<p>{html.escape(each)}</p>" for each in comparisons.effect_sentences(self._sweep))
        return f"<p><b>{html.escape(above)}</b></p>{said}{rows}<p>{html.escape(below)}</p>"


def _settings(arm: Arm) -> Iterator[tuple[str, Any]]:
    sections = arm.settings.model_dump(mode="json", include={"env", "agent", "train"})
    sections["eval"] = arm.evaluation.model_dump(mode="json")
    yield from pd.json_normalize(sections).iloc[0].items()
    yield from ((key, label) for key, label in arm.labels.items() if key == "agent.preset")
