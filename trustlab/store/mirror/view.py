"""How a sweep's experiment presents itself in the MLflow UI: saved views of its arms and of its seeds."""

import json
from typing import Any

from trustlab.places import bundled
from trustlab.plugin import trainer_of
from trustlab.plugin.arm import Arm
from trustlab.store import findings
from trustlab.store.meaning import meaning
from trustlab.store.mirror import names
from trustlab.store.sweep import Sweep

MOST_CHARTS = 3
"""Curves that are charted with their bounds. The UI adds a chart of each other metric by itself."""
PAGE = 100
"""The runs that the UI loads at first. It would average a group over those alone, so no view groups."""
MOST_SHOWN = 12
"""Beyond so many arms, charts open on the first ten."""
BY_NAME = {"orderByKey": "params.`arm`", "orderByAsc": True}


def link(home: str, experiment: str, view: str) -> str:
    query = f"viewStateShareKey={view}&compareRunsMode=CHART&workflowType=machine_learning"
    return f"{home}#/experiments/{experiment}/runs?{query}"


def tags(sweep: Sweep, curves: list[str]) -> dict[str, str]:
    views = json.loads((bundled("dashboards") / "mlflow-views.json").read_bytes())
    found = {"mlflow.experimentKind": "custom_model_development"}
    tested = findings.tested(sweep)
    shown = {"arms": tested or sweep.arms, "seeds": tested or sweep.arms}
    shown |= {"tuning": [arm for arm in sweep.arms if "seeds" not in arm.labels]} if tested else {}
    for key, arms in shown.items():
        name, state = views[key]["name"], views[key]["state"] | _state(sweep, arms, curves, key != "seeds")
        if key == "seeds":
            state |= BY_NAME | {"runsHiddenMode": "SHOW_ALL"}
            name += f", {PAGE} at a time" * (sum(len(arm.seeds) for arm in arms) > PAGE)
        if tested and key != "tuning":
            state["searchFilter"] += " and tags.`axis.seeds` = 'test'"
            name += " (the study's test)"
        saved = {"name": name, "createdAt": 0, "state": json.dumps(state, separators=(",", ":"))}
        found[f"mlflow.sharedViewState.{key}"] = json.dumps(saved)
    return found


def curve_names(sweep: Sweep) -> list[str]:
    """Those of the first run that has any, among the first few of each arm. Its trainer's main ones lead."""
    for run in (run for arm in sweep.arms[:20] for run in arm.runs[:2]):
        if found := sweep.runs.curves(run.id):
            main = [sweep.manifest.metric, *trainer_of(run.settings).curves(run.settings), *found]
            return [name for name in dict.fromkeys(main) if name in found][:MOST_CHARTS]
    return []


def _state(sweep: Sweep, arms: list[Arm], curves: list[str], bounds: bool) -> dict[str, Any]:
    headline = names.metric_key(sweep.manifest.metric)
    suffixes = ("", " low", " high") if bounds else ("",)
    params = names.parameters(arms[0]) if arms else {}
    axes = dict.fromkeys(
        names.key(axis) for arm in arms for axis in arm.labels if axis not in ("arm", "seeds")
    )
    columns = [f"metrics.`{headline}{suffix}`" for suffix in suffixes]
    columns += ["metrics.`seeds done`" if bounds else "tags.`outcome`"]
    columns += ["tags.`score`"] * bounds
    columns += [f"params.`{axis}`" if axis in params else f"tags.`axis.{axis}`" for axis in list(axes)[:12]]
    charts = [("BAR", headline), *(("LINE", names.curve_key(curve)) for curve in curves)]
    by_score = {"orderByKey": f"metrics.`{headline}`", "orderByAsc": not sweep.manifest.higher_is_better}
    title = f"Summary. {meaning(sweep, arms[:MOST_SHOWN])}".strip(". ")
    return {
        # An arm's name starts with its task, and scores on different tasks make no ranking.
        **(BY_NAME if any(arm.task for arm in arms) else by_score),
        "runsHiddenMode": "SHOW_ALL" if len(arms) <= MOST_SHOWN else "FIRST_10_RUNS",
        "selectedColumns": columns,
        "isAccordionReordered": True,
        "compareRunSections": [
            {"uuid": "s", "name": title[:400], "display": True, "isReordered": True, "columns": 2}
        ],
        "compareRunCharts": [
            {
                "uuid": f"chart{index}",
                "metricSectionId": "s",
                "type": kind,
                "metricKey": key,
                "selectedMetricKeys": [key + suffix for suffix in suffixes] if kind == "LINE" else [key],
                "xAxisKey": "step",
                "displayPoints": False,
                "lineSmoothness": 0,
            }
            for index, (kind, key) in enumerate(charts)
        ],
    }
