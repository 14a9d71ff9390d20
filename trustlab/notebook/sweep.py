"""What `trustlab.run` and `trustlab.load` give."""

import html
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from rich.console import Console

from trustlab.errors import InputError
from trustlab.notebook.policy import StoredPolicy
from trustlab.plugin import trainer_of
from trustlab.plugin.figures import BANDS, MOST_PANELS, Chart
from trustlab.plugin.run import Arm
from trustlab.report import build, curves, summary, terminal
from trustlab.report import summary as naming
from trustlab.report.compare.result import Comparison
from trustlab.report.compare.sources import compare_sweep
from trustlab.report.sections import account, comparisons, results
from trustlab.store import sweep as stored
from trustlab.store.results import studies
from trustlab.store.run.records import Outcome
from trustlab.wording import suggestion

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_ROWS = 60


class Verdicts:
    """A comparison. It displays as `trustlab compare` prints it."""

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
    """A stored sweep, as it was when it was loaded. In a notebook it displays as a table of its arms."""

    def __init__(self, sweep: stored.Sweep) -> None:
        self._sweep = sweep

    @property
    def name(self) -> str:
        return self._sweep.name

    @property
    def path(self) -> Path | str:
        """The sweep's folder: a path, or an `s3://` address."""
        return self._sweep.path

    @property
    def counts(self) -> dict[Outcome, int]:
        """How many runs are done, diverged, failed, part-trained and not begun."""
        return self._sweep.counts

    @property
    def results(self) -> pd.DataFrame:
        """The table of `results.csv`. A failed or diverged run has its rows, with NaN for values."""
        return self._sweep.results

    @property
    def curves(self) -> pd.DataFrame:
        """Every seed's curves so far: `arm, seed, metric, step, value`."""
        rows = (row for arm in self._sweep.arms for row in self._points(arm))
        table = pd.DataFrame(rows, columns=["arm", "seed", "metric", "step", "value"])
        return table.astype({"seed": "int64", "step": "int64", "value": "float64"})

    @property
    def arms(self) -> pd.DataFrame:
        """A row an arm: its name, each setting that varies, and its metric's `n, mean, low, high`."""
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
        """As `trustlab compare` does, with its flags: by the sweep's `metric`, over the plain conditions
        and all tasks, unless one `condition` or `task` is named; all pairs, or those with the `baseline`.
        """
        return Verdicts(compare_sweep(self._sweep, metric, condition, baseline, task))

    def plot(self, metric: str | None = None, arms: Sequence[str] | None = None) -> "Figure":
        """The report's learning curves, or those of one `metric`, for all arms or the named `arms`.

        Without curves, it shows each seed's score.
        """
        chosen = [self._sweep.arm(name) for name in ([arms] if isinstance(arms, str) else arms or ())]
        chosen = chosen or studies.comparable_arms(self._sweep)
        if others := [arm.name for arm in chosen if arm not in studies.comparable_arms(self._sweep)]:
            raise InputError(f'"{others[0]}" is of a study\'s tuning, which is not drawn: see .curves')
        found = curves.StoredCurves(self._sweep)
        if metric is None:
            charts = [curves.chart(found, chosen, []), *results.every_seed(self._sweep, chosen)]
            if not (chart := next((each for each in charts if isinstance(each, Chart)), None)):
                raise InputError(f"{self.name} has no curves and no results yet")
            return build.figure(self._sweep, chart)
        if metric not in (names := {name for arm in chosen for name in found.of(arm)}):
            raise InputError(f'{self.name} has no curve "{metric}"{suggestion(metric, names)}')
        panels = [found.panel(group, metric, task) for task, group in naming.by_task(chosen).items()]
        return build.figure(self._sweep, Chart("curves", metric, BANDS, panels[:MOST_PANELS]))

    def policy(self, arm: str | None = None, seed: int | None = None) -> StoredPolicy:
        """The policy of that `arm` on that `seed`, each by default the first, as a function."""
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
        said = "".join(f"<p>{html.escape(each)}</p>" for each in comparisons.sentences(self._sweep))
        return f"<p><b>{html.escape(above)}</b></p>{said}{rows}<p>{html.escape(below)}</p>"

    def _points(self, arm: Arm) -> Iterator[tuple[str, int, str, int, float]]:
        for run in arm.runs:
            for name, points in self._sweep.runs.curves(run.id).items():
                yield from ((arm.name, run.seed, name, *point) for point in points)


def _settings(arm: Arm) -> Iterator[tuple[str, Any]]:
    sections = arm.settings.model_dump(mode="json", include={"env", "agent", "train"})
    sections["eval"] = arm.evaluation.model_dump(mode="json")
    yield from pd.json_normalize(sections).iloc[0].items()
    yield from ((key, label) for key, label in arm.labels.items() if key == "agent.preset")
