"""What a study leaves in its folder: study.json, and the winner as a spec."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from trustlab.digests import digest
from trustlab.spec.checks import preset_warnings
from trustlab.spec.document import as_document, as_yaml, overlay
from trustlab.spec.search import fixed_keys
from trustlab.spec.sweep import Spec
from trustlab.store.formats import strict
from trustlab.store.results.studies import STUDY, searches
from trustlab.store.sweep import Sweep
from trustlab.sweep.study.analysis import expected_best, fit_warnings, fitted_points, sensitivity, spreads
from trustlab.sweep.study.finalists import Confirmation, Finalist, FinalTest
from trustlab.sweep.study.points import Point
from trustlab.sweep.study.population import Population
from trustlab.sweep.study.tuning import Tuning

WINNER = "winner.yaml"


def write_outcome(
    spec: Spec,
    sweep: Sweep,
    tunings: Sequence[Tuning],
    finals: FinalTest | None,
    time_warnings: Iterable[str] = (),
) -> None:
    """`finals` is None while the study goes on. Its best point so far then stands in for the winner."""
    first = tunings[0]
    if all(point.state == "running" for tuning in tunings for point in tuning.board.points):
        for name in (STUDY, WINNER):  # Whatever is there is of an earlier spec.
            sweep.folder.remove(name)
        return
    confirmation = Confirmation(sweep, tunings, finals) if finals and finals.finalists else None
    before = searches(sweep.read(STUDY) or {}) if finals else {}
    parts = {each.name: _search(each, before.get(each.name, {}) if finals else None) for each in tunings}
    warnings = [each.message for each in preset_warnings(spec)] + list(time_warnings)
    for arm, part in parts.items():
        warnings += [f"{arm}: {warning}" if arm else warning for warning in part.pop("warnings")]
    seeds = finals.seeds if finals else first.search.held_out(spec.outline.seeds)
    leaders = [
        Finalist.of(each, point, seeds)
        for each in tunings
        if not finals
        for point in each.board.ranked(unfinished=True)[:1]
    ]
    document: dict[str, Any] = {
        "finished": finals is not None,
        "sampler": first.sampler,
        "score": first.search.score,
        "tuning_seeds": spec.outline.seeds,
        "test_seeds": seeds,
        "tuning_tasks": [task for task in first.tasks if task],
        "test_tasks": first.search.test_tasks,
        "objectives": [{"name": g.name, "higher_is_better": g.higher_is_better} for g in first.board.goals],
        **({"arms": parts} if first.name else parts[None]),
        "confirmation": confirmation and confirmation.to_json(),
        "best_so_far": [leader.name.removesuffix("-test") for leader in leaders],
        "warnings": warnings,
    }
    sweep.write(STUDY, strict(document))
    if winners := confirmation.winners if confirmation else leaders:
        sweep.folder.write(WINNER, _winner_spec(spec, winners, "winner" if finals else "untested leader"))
    else:
        sweep.folder.remove(WINNER)


def _search(tuning: Tuning, before: dict[str, Any] | None) -> dict[str, Any]:
    """One arm's part of the document. `before` is that part as it was, or None while the study goes on."""
    board, warnings = tuning.board, list(tuning.warnings.values())
    part: dict[str, Any] = {
        "budget": None if tuning.search.bounded else tuning.most_points,
        "runs": math.ceil(round(board.spent * len(tuning.tasks), 6)),
        "ranges": {key: values.model_dump(mode="json") for key, values in tuning.search.ranges.items()},
        "points": [_point(tuning, point) for point in board.points if point.state != "running"],
        "pareto": [point.number for point in board.front()],
        "sensitivity": [],
        "spreads": [],
    }
    if isinstance(tuning, Population):
        part["rounds"] = [tuning.end_of(index + 1) for index in range(tuning.search.rounds)]
    elif before is not None:
        part["expected_best"] = expected_best(board)
        # Fitting takes seconds, which running a finished study again shouldn't.
        inputs = strict([[point.settings, point.values] for point in fitted_points(board)])
        part["fitted_to"] = digest([inputs, part["ranges"], board.goals, len(board.rungs[0].seeds) == 1])
        if before.get("fitted_to") == part["fitted_to"]:
            part |= {key: before[key] for key in ("spreads", "sensitivity")}
        else:
            part["spreads"] = strict(spreads(board))
            part["sensitivity"] = strict(sensitivity(board, part["spreads"]))
        warnings += fit_warnings(board, part["sensitivity"]) if tuning.search.ranges else []
    if failed := sum(point.state == "failed" for point in board.points):
        warnings.append(f"Points that rank last for a failed or diverged seed: {failed}.")
    return part | {"warnings": warnings}


def _point(tuning: Tuning, point: Point) -> dict[str, Any]:
    rung = tuning.board.rungs[len(point.values) - 1]
    found = {
        "number": point.number,
        "arm": f"{tuning.name} {point.name}" if tuning.name else point.name,
        "settings": point.settings,
        "state": point.state,
        "seeds": len(rung.seeds),
        "fraction": rung.fraction,
        "scores": [estimate._asdict() for estimate in tuning.board.estimates(point)],
    }
    if len(tuning.tasks) > 1:
        found["tasks"] = dict(zip(tuning.tasks, point.by_task[-1].mean(-1).T, strict=True))
    if isinstance(tuning, Population):
        found |= {"round": len(point.lineage), "parent": point.parent and point.parent.number}
    return found


def _winner_spec(spec: Spec, winners: Sequence[Finalist], what: str) -> str:
    """On the test seeds, so that running it gives the test score again."""
    first = winners[0]
    kept = {k: v for k, v in spec.written.items() if k not in ("search", "figures", "arms") and v is not None}
    names = ", ".join(winner.name.removesuffix("-test") for winner in winners)
    changes: dict[str, Any] = {
        "name": f"{spec.name.encode()[:190].decode(errors='ignore')}-winner",
        "description": f"The {what} of the study {spec.name}, {names}, on its test seeds",
        "seeds": list(first.arms[0].seeds),
    }
    for key, value in first.arms[0].evaluation.study_keys(tuning=False).items():
        if key in (kept.get("eval") or {}):
            changes[f"eval.{key}"] = value
    several = isinstance(kept.get("env"), list)
    if several:
        kept["env"] = [
            ({"id": env} if isinstance(env, str) else env) | files
            if (files := arm.settings.env.files())
            else env
            for env, arm in zip(kept["env"], first.arms, strict=True)
        ]
    arms = {winner.tuning.name or "winner": _keys(spec, winner, several) for winner in winners}
    in_arms = several or first.tuning.name
    merged = overlay(
        overlay(as_document({}, ""), as_document(kept, "")),
        as_document(changes | ({} if in_arms else arms["winner"]), ""),
    )
    own_code = any(arm.settings.brings_code for w in winners for arm in w.arms)
    remark = f"# It names your own code: run it from {str(spec.folder)!r}, or copy it there.\n"
    return remark * own_code + as_yaml(merged.value | ({"arms": arms} if in_arms else {}))


def _keys(spec: Spec, winner: Finalist, several_tasks: bool) -> dict[str, Any]:
    name, settings = winner.tuning.name, winner.arms[0].settings
    keys = fixed_keys(as_document(spec.written["arms"][name] or {}, "")).value if name else {}
    keys = keys | (winner.tuning.overrides(winner.point) if winner.point else {})
    keys |= {f"env.{key}": path for key, path in settings.env.files().items() if not several_tasks}
    return dict(keys | {f"agent.{key}": path for key, path in settings.agent.files().items()})
