"""How a sweep's experiment presents itself in the MLflow UI: its description and its saved views."""

import json
import re
from typing import Any

from trustlab.places import bundled
from trustlab.plugin import trainer_of
from trustlab.plugin.run import Arm
from trustlab.spec.sections import Report
from trustlab.store.mirror import names
from trustlab.store.mirror.schema import ORDER, VIEWS
from trustlab.store.results import studies
from trustlab.store.results.descriptions import describe_score
from trustlab.store.sweep import Sweep
from trustlab.wording import counted

MAX_CHARTS = 3
"""Curves that are charted with their bounds. The UI adds a chart of each other metric by itself."""
PAGE = 100
"""The runs that the UI loads at first. It would average a group over those alone, so no view groups."""
MAX_SHOWN = 12
"""Beyond so many arms, charts open on the first ten."""
MAX_TASKS = 100
BY_TASK = {"orderByKey": f"tags.`{ORDER}`", "orderByAsc": True}
BY_NAME = {"orderByKey": "params.`arm`", "orderByAsc": True}


def link(home: str, experiment: str, view: str) -> str:
    mode = "TABLE" if view == "failed" else "CHART"
    query = f"viewStateShareKey={view}&compareRunsMode={mode}&workflowType=machine_learning"
    return f"{home}#/experiments/{experiment}/runs?{query}"


def description(experiment: str, report: str | None, lost: int) -> str:
    """What stands above the experiment's runs, as Markdown. It holds no text of the user's."""
    text = (
        f"[Report]({report}): verdicts, figures and logs."
        if report
        else "The report comes when the sweep ends."
    )
    failed = f" **[{counted(lost, 'run')} failed or diverged]({link('', experiment, 'failed')}).**"
    return text + failed * bool(lost)


def tags(sweep: Sweep, curves: list[str]) -> dict[str, str]:
    views = json.loads((bundled("dashboards") / "mlflow-views.json").read_bytes())
    found = {"mlflow.experimentKind": "custom_model_development"}
    tested = studies.tested_arms(sweep)
    compared = tested or sweep.arms
    shown = {"arms": compared, "seeds": compared, "failed": sweep.arms}
    shown |= {"tuning": [arm for arm in sweep.arms if "seeds" not in arm.labels]} if tested else {}
    tasks = list(dict.fromkeys(arm.task for arm in compared if arm.task))[:MAX_TASKS]
    shown |= {f"task-{n}": [arm for arm in compared if arm.task == task] for n, task in enumerate(tasks, 1)}
    for key, arms in shown.items():
        kind = key.partition("-")[0]
        of_seeds = kind in ("seeds", "failed")
        name, state = views[kind]["name"], views[kind]["state"] | _state(sweep, arms, curves, not of_seeds)
        state |= BY_NAME | {"runsHiddenMode": "SHOW_ALL"} if of_seeds else {}
        if kind == "seeds":
            name += f", {PAGE} at a time" * (sum(len(arm.seeds) for arm in arms) > PAGE)
        elif kind == "failed":
            state["selectedColumns"] = ["tags.`outcome`", "tags.`cause`"]
        elif kind == "task":
            task = names.value(arms[0].task)[:200]
            plain = re.sub(r"""['"`\\]""", "_", task)  # MLflow's filters have no escapes.
            name += f" {task}"
            state["searchFilter"] += f" and params.task {'=' if plain == task else 'LIKE'} '{plain}'"
        if tested and kind not in ("tuning", "failed"):
            state["searchFilter"] += " and tags.`axis.seeds` = 'test'"
            name += " (the study's test)"
        saved = {"name": name, "createdAt": 0, "state": json.dumps(state, separators=(",", ":"))}
        found[VIEWS + key] = json.dumps(saved)
    return found


def curve_names(sweep: Sweep) -> list[str]:
    """Those of the first run that has any, among the first few of each arm. The report's come first."""
    for run in (run for arm in sweep.arms[:20] for run in arm.runs[:2]):
        if found := sweep.runs.curves(run.id):
            asked = Report.of(sweep.manifest.spec).chosen(found)
            main = [*asked, sweep.manifest.metric, *trainer_of(run.settings).curves(run.settings), *found]
            return [name for name in dict.fromkeys(main) if name in found][:MAX_CHARTS]
    return []


def _state(sweep: Sweep, arms: list[Arm], curves: list[str], bounds: bool) -> dict[str, Any]:
    headline = names.metric_key(sweep.manifest.metric)
    suffixes = ("", " low", " high") if bounds else ("",)
    params = names.parameters(arms[0]) if arms else {}
    axes = dict.fromkeys(
        names.key(axis) for arm in arms for axis in arm.labels if axis not in ("arm", "seeds")
    )
    columns = [f"metrics.`{headline}{suffix}`" for suffix in suffixes]
    columns += (
        [f"metrics.`seeds {state}`" for state in ("done", "failed", "diverged")]
        if bounds
        else ["tags.`outcome`"]
    )
    columns += ["tags.`score`"] * bounds
    columns += [f"params.`{axis}`" if axis in params else f"tags.`axis.{axis}`" for axis in list(axes)[:12]]
    charts = [("BAR", headline), *(("LINE", names.curve_key(curve)) for curve in curves)]
    by_score = {"orderByKey": f"metrics.`{headline}`", "orderByAsc": not sweep.manifest.higher_is_better}
    title = f"Summary. {describe_score(sweep, arms[:MAX_SHOWN])}".strip(". ")
    return {
        **(BY_TASK if len({arm.task for arm in arms}) > 1 else by_score),
        "runsHiddenMode": "SHOW_ALL" if len(arms) <= MAX_SHOWN else "FIRST_10_RUNS",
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
