"""What a study leaves in its folder: study.json, and the winner as a spec."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from trustlab.digests import digest
from trustlab.plugin.arm import Arm
from trustlab.report.compare import compare
from trustlab.report.compare_result import Comparison
from trustlab.report.compare_scores import Score, Scores
from trustlab.report.compare_words import with_interval
from trustlab.spec.document import as_yaml, given
from trustlab.spec.overrides import overlay
from trustlab.spec.sources import CODE
from trustlab.spec.sweep import Spec
from trustlab.stats.intervals import mean_interval
from trustlab.store.findings import STUDY
from trustlab.store.formats import strict
from trustlab.store.sweep import Sweep
from trustlab.sweep.study.points import Goal, Leaderboard, Point
from trustlab.sweep.study.sensitivity import cautions, measured, sensitivity

WINNER = "winner.yaml"


class Final(NamedTuple):
    """An arm on the test seeds: a finalist, or with no point the spec's defaults."""

    point: Point | None
    arm: Arm


def seed_scores(sweep: Sweep, arm: Arm, goal: Goal) -> list[float]:
    """In the order of the arm's seeds, with NaN for a run that gave none."""
    scores = sweep.scores(arm, goal.metric, goal.condition)
    return [scores.get(seed, math.nan) for seed in arm.seeds]


def write_outcome(
    spec: Spec, sweep: Sweep, board: Leaderboard, finals: Sequence[Final] | None, warnings: list[str]
) -> None:
    """`finals` are the finalists, best first, and then the defaults; or None while the study goes on."""
    search, ended = board.search, [point for point in board.points if point.state != "running"]
    if not ended:  # Whatever is there is of an earlier spec.
        for name in (STUDY, WINNER):
            sweep.folder.remove(name)
        return
    document: dict[str, Any] = {
        "finished": finals is not None,
        "sampler": search.sampler,
        "score": search.score,
        "budget": search.points,
        "tuning_seeds": spec.outline.seeds,
        "test_seeds": search.held_out(spec.outline.seeds),
        "objectives": [
            {"name": goal.name, "higher_is_better": goal.higher_is_better} for goal in board.goals
        ],
        "ranges": {key: values.model_dump(mode="json") for key, values in search.ranges.items()},
        "points": [_point(board, point) for point in ended],
        "pareto": [point.number for point in board.front()],
        "sensitivity": [],
        "confirmation": _confirm(sweep, board, finals) if finals else None,
    }
    if finals is not None:
        # Fitting takes seconds, which running a finished study again shouldn't.
        before = sweep.read(STUDY) or {}
        inputs = strict([[point.settings, point.values[0]] for point in measured(board)])
        document["fitted_to"] = digest([inputs, document["ranges"], document["objectives"]])
        fitted = before.get("fitted_to") == document["fitted_to"]
        document["sensitivity"] = before["sensitivity"] if fitted else strict(sensitivity(board))
        warnings = [*warnings, *cautions(board, document["sensitivity"])]
    if failed := sum(point.state == "failed" for point in board.points):
        warnings = [*warnings, f"Points that rank last for a failed or diverged seed: {failed}."]
    sweep.write(STUDY, strict(document | {"warnings": warnings}))
    winner = (document["confirmation"] or {}).get("winner")
    if winner:
        sweep.folder.write(WINNER, _winner_spec(spec, next(f for f in finals or () if f.arm.name == winner)))
    else:
        sweep.folder.remove(WINNER)


def _point(board: Leaderboard, point: Point) -> dict[str, Any]:
    rung = board.rungs[len(point.values) - 1]
    return {
        "number": point.number,
        "arm": point.name,
        "settings": point.settings,
        "state": point.state,
        "seeds": len(rung.seeds),
        "fraction": rung.fraction,
        "scores": [estimate._asdict() for estimate in board.estimates(point)],
    }


def _confirm(sweep: Sweep, board: Leaderboard, finals: Sequence[Final]) -> dict[str, Any]:
    """The tuning seeds pick the winner. Picking it by its test score would flatter that score in turn."""
    first, defaults = board.goals[0], finals[-1].arm
    values = {arm.name: [seed_scores(sweep, arm, goal) for goal in board.goals] for _, arm in finals}
    rows = [Score(name, *run) for name in values for run in zip(defaults.seeds, values[name][0], strict=True)]
    comparison = compare(Scores(rows, first.name, first.higher_is_better), baseline=defaults.name)
    winner = next((final for final in finals[:-1] if np.isfinite(values[final.arm.name]).all()), None)
    verdicts = {pair.a: pair.verdict for pair in comparison.pairs}
    return {
        "winner": winner.arm.name if winner else None,
        "rows": [
            {
                "arm": arm.name,
                "point": point.number if point else None,
                "settings": point.settings if point else {},
                "tuning": [estimate._asdict() for estimate in board.estimates(point)] if point else None,
                "test": [mean_interval(scores)._asdict() for scores in values[arm.name]],
            }
            for point, arm in finals
        ],
        "beats_defaults": bool(winner and verdicts[winner.arm.name] == "better"),
        "sentence": _sentence(board, winner, comparison),
        "comparison": comparison.to_json(),
    }


def _sentence(board: Leaderboard, winner: Final | None, comparison: Comparison) -> str:
    if not winner or not winner.point:
        return "There is no winner: every finalist failed or diverged on a test seed."
    tuning, test = board.estimates(winner.point)[0], comparison.arms[winner.arm.name].mean
    pair = next(pair for pair in comparison.pairs if pair.a == winner.arm.name)
    verdict = {"better": "It beats the defaults.", "worse": "It is worse than the defaults."}
    return (
        f"The winner is {winner.point.name}. Its {board.search.score} {comparison.metric} in tuning was "
        f"{with_interval(tuning)}, and its mean on {test.n} test seeds is {with_interval(test)}. "
        f"{verdict.get(pair.verdict, 'It is not shown to beat the defaults.')}"
    )


def _winner_spec(spec: Spec, winner: Final) -> str:
    """On the test seeds, so that running it gives the test score again."""
    assert winner.point
    settings = winner.arm.settings
    kept = {key: value for key, value in spec.written.items() if key not in ("search", "figures")}
    changes = {
        "name": f"{spec.name.encode()[:190].decode(errors='ignore')}-winner",
        "description": f"The winner of the study {spec.name}, {winner.point.name}, on its test seeds",
        "seeds": list(winner.arm.seeds),
        **winner.point.settings,
        **{f"env.{key}": path for key, path in settings.env.files().items()},
        **{f"agent.{key}": path for key, path in settings.agent.files().items()},
    }
    for key, value in winner.arm.evaluation.study_keys(tuning=False).items():
        if key in (kept.get("eval") or {}):
            changes[f"eval.{key}"] = value
    start = {key: value for key, value in kept.items() if value is not None}
    merged = overlay(overlay(given({}, ""), given(start, "")), given(changes, "")).value
    remark = f"# It names your own code: run it from {str(spec.folder)!r}, or copy it there.\n"
    return remark * any(name.startswith(CODE) for name in settings.sources) + as_yaml(merged)
