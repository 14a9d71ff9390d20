"""`trustlab compare`."""

from dataclasses import replace
from json import dumps
from typing import Annotated

from cyclopts import Parameter

from trustlab.api import workspace_or_default
from trustlab.plugin.commands import Workspace, console


def compare(
    sources: Annotated[list[str], Parameter(help="Sweeps' names, or CSV files of scores.", json_list=False)],
    /,
    *,
    json: Annotated[bool, Parameter(help="Print one JSON object.")] = False,
    metric: Annotated[str | None, Parameter(help="What to compare. By default the sweep's own.")] = None,
    condition: Annotated[str | None, Parameter(help="One condition, not the mean over them.")] = None,
    baseline: Annotated[str | None, Parameter(help="Compare every arm with this one only.")] = None,
    task: Annotated[str | None, Parameter(help="One task of several.")] = None,
    normalize: Annotated[bool, Parameter(help="Scale each task's scores before pooling them.")] = False,
    lower_is_better: Annotated[
        bool | None,
        Parameter(help="By default, as the spec or the name says.", negative="--higher-is-better"),
    ] = None,
    workspace: Workspace = None,
) -> None:
    """Say which arm is better, by how much and how surely."""
    from trustlab.report.compare.ranking import compare as compare_scores
    from trustlab.report.compare.sources import read_scores
    from trustlab.report.terminal import render

    scores = read_scores(sources, metric, condition, workspace_or_default(workspace))
    if lower_is_better is not None:
        scores = replace(scores, higher_is_better=not lower_is_better)
    comparison = compare_scores(scores, baseline, normalize, task)
    if json:
        print(dumps(comparison.to_json(), indent=2))
    else:
        console().print(render(comparison))
