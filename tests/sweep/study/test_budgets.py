"""Studies under `runs` and `time`, what they start from, and which point wins. Scores follow formulas."""

import math
import time

import pytest
from pytest import approx

from tests.sweep.study.test_study import (
    BASE,
    BONUS,
    RANGES,
    Killed,
    drive,
    hill,
    points,
    settings,
    shown,
    trials,
)
from trustlab.errors import InputError
from trustlab.spec.load import load
from trustlab.streams import stream
from trustlab.sweep.planning.preflight import confirm
from trustlab.sweep.planning.prepare import prepare

LINE = {BONUS: RANGES[BONUS]}


def study(ranges=LINE, base=None, **search):
    return BASE | {"seeds": 4} | (base or {}) | {"search": ranges | {"sampler": "random"} | search}


def confirmation(sweep):
    return sweep.read("study.json")["confirmation"]


def bonus(run):
    return run.settings.agent.advisor_save_bonus


def recommended(sweep):
    return load(sweep.path / "winner.yaml").arms[0].settings.agent.advisor_save_bonus


def tuning(jobs):
    return [job for job in jobs if job.run.seed < 1000]


@pytest.mark.parametrize(("runs", "seeds"), [(2, 4), (23, 10), (7, 1)])
def test_a_study_keeps_to_its_runs_and_ends_with_a_winner(tmp_path, runs, seeds):
    written = study(base={"seeds": seeds}, runs=runs, test_seeds=2)
    sweep, jobs = drive(tmp_path, written)
    assert runs - 2 <= len(tuning(jobs)) == sweep.read("study.json")["runs"] <= runs
    assert {point["seeds"] for point in points(sweep)} <= {1, 2, 4, 8, seeds}
    assert confirmation(sweep)["winner"] and f"points in {len(tuning(jobs))} runs" in shown(sweep)
    assert drive(tmp_path, written)[1] == []


@pytest.mark.slow
def test_more_runs_go_on_from_the_same_points_past_the_usual_number(tmp_path):
    before, first = drive(tmp_path, study(runs=20, test_seeds=2))
    earlier = settings(before)
    sweep, more = drive(tmp_path, study(runs=70, test_seeds=2))
    assert settings(sweep)[: len(earlier)] == earlier and len(points(sweep)) > 24
    assert len(tuning(first + more)) <= 70


@pytest.mark.slow
def test_runs_are_counted_for_each_arm_over_all_its_tasks(tmp_path):
    tasks = [{"id": "trustlab/Advisor-v0", "drift": drift} for drift in (0, 0.1)]
    arms = {"a": {}, "b": {"agent.epochs": 1}}
    _, jobs = drive(tmp_path, study(base={"env": tasks, "arms": arms}, runs=16, test_seeds=2))
    assert sum(job.run.settings.agent.epochs == 1 for job in tuning(jobs)) == 16 == len(tuning(jobs)) / 2


@pytest.fixture
def timed(monkeypatch):
    """Gives a formula whose runs move a clock, and the clock."""
    now = [time.time()]
    start = now[0]
    monkeypatch.setattr(time, "time", lambda: now[0])

    def taking(seconds):
        def formula(run):
            now[0] += seconds(run)
            return hill(run)

        return formula

    return taking, lambda: now[0] - start


@pytest.mark.parametrize(
    ("seconds", "tested"),
    [(lambda run: 2, (3, 10)), (lambda run: 0.2 + 2 * bonus(run), None), (lambda run: 15, (1, 4))],
    ids=["quick", "the best are slowest", "slow"],
)
@pytest.mark.slow
def test_a_study_uses_its_time_and_confirms_its_winner_within_it(tmp_path, timed, seconds, tested):
    taking, elapsed = timed
    sweep, _ = drive(tmp_path, study(time="5m"), taking(seconds))
    assert 220 < elapsed() <= 300 and confirmation(sweep)["winner"]
    found = len(confirmation(sweep)["rows"]) - 1, len(sweep.read("study.json")["test_seeds"])
    assert found == (tested or found) and ("There was time for" in shown(sweep)) == (found != (3, 10))
    before = sweep.read("study.json")
    assert drive(tmp_path, study(time="5m"), taking(seconds))[1] == [] and sweep.read("study.json") == before
    assert confirmation(drive(tmp_path, study(time="4m"), taking(seconds))[0]) == before["confirmation"]


@pytest.mark.slow
def test_time_counts_over_resumptions_and_more_of_it_goes_on(tmp_path, timed):
    taking, elapsed = timed
    with pytest.raises(Killed):
        drive(tmp_path, study(time=200), taking(lambda run: 3), kill_after=17)
    earlier = settings(drive(tmp_path, study(time=200), taking(lambda run: 3))[0])
    assert elapsed() <= 200
    later = settings(drive(tmp_path, study(time=400), taking(lambda run: 3))[0])
    assert later[: len(earlier)] == earlier and len(later) > len(earlier) and 300 < elapsed() <= 400


def test_test_seeds_that_the_spec_states_are_kept_though_time_runs_out(tmp_path, timed):
    sweep, _ = drive(tmp_path, study(time="1m", test_seeds=5), timed[0](lambda run: 20))
    assert confirmation(sweep)["rows"][0]["test"][0]["n"] == 5 and "over its time" in shown(sweep)


@pytest.mark.slow
def test_arms_share_the_time_by_equal_runs_whatever_those_cost(tmp_path, timed):
    taking, elapsed = timed
    written = study(base={"arms": {"a": {}, "b": {"agent.epochs": 1}}}, time="5m")
    sweep, _ = drive(tmp_path, written, taking(lambda run: 1 if run.settings.agent.epochs == 1 else 5))
    a, b = (part["runs"] for part in sweep.read("study.json")["arms"].values())
    assert a == approx(b, abs=3) and 220 < elapsed() <= 300


def test_an_interrupted_study_leaves_its_best_point_so_far(tmp_path):
    with pytest.raises(Killed):
        drive(tmp_path, study({BONUS: [0, 1, 1.5]}, runs=40), kill_after=5)
    winner = load(tmp_path / "s" / "winner.yaml")
    assert (
        winner.arms[0].settings.agent.advisor_save_bonus == 1.5 and "untested" in winner.outline.description
    )


@pytest.mark.parametrize(
    ("values", "count", "params"),
    [([0, 0.7, 1], 3, {BONUS: 0.7}), ([0, 1], 3, {}), ({"low": 1, "high": 2}, 5, {})],
)
@pytest.mark.slow
def test_the_defaults_are_the_first_point_once_even_outside_the_ranges(tmp_path, values, count, params):
    sweep, _ = drive(
        tmp_path, study({BONUS: values}, budget=5, batch=2, sampler="tpe", test_seeds=2), mirror=True
    )
    assert [each[BONUS] == 0.7 for each in settings(sweep)] == [True] + [False] * (count - 1)
    assert trials(tmp_path)[0].params == params


@pytest.mark.slow
def test_a_study_starts_from_the_best_of_a_grid_and_of_another_study(tmp_path):
    drive(tmp_path, BASE | {"name": "grid", "grid": {BONUS: [0, 1.4, 3]}})
    drive(tmp_path, study({BONUS: [0.1, 1.2], "agent.lr": [0.002]}, {"name": "tuned"}, test_seeds=2))
    written = study(RANGES, start_from=["grid", "tuned"], budget=4, test_seeds=2)
    sweep, _ = drive(tmp_path, written)
    defaults, grid, tuned, _ = settings(sweep)
    assert (grid, tuned[BONUS]) == (defaults | {BONUS: 1.4}, 1.2)
    (tmp_path / "grid").rename(tmp_path / ".gone")
    assert drive(tmp_path, written)[1] == []
    spec = load(written | {"name": "next"})
    with pytest.raises(InputError, match='has no sweep "grid"'):
        confirm(spec, prepare(spec, sweep.workspace))


@pytest.mark.slow
def test_a_preset_is_taken_from_an_earlier_sweeps_best_arm(tmp_path):
    pole = {"env": "CartPole-v1", "agent": {}, "metric": "composite", "seeds": 2}
    arms = {"plain": {}, "trusting": {"agent.preset": "sd-ppo"}}

    def formula(run):
        return float(run.settings.agent.trust is not None)

    drive(tmp_path, BASE | pole | {"name": "pair", "arms": arms}, formula)
    ranges = {"agent.preset": ["ppo", "sd-ppo"], "agent.lr": RANGES["agent.lr"]}
    sweep, _ = drive(tmp_path, study(ranges, pole, start_from="pair", budget=2, test_seeds=2), formula)
    assert [each["agent.preset"] for each in settings(sweep)] == ["ppo", "sd-ppo"]


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (study(runs=7, pruning="none"), "it takes 8 runs"),
        (study(time="soon"), "such as 90s"),
        (study(time="1h", sampler="pbt"), 'takes no "runs" or "time"'),
        (study(start_from="s"), "can't start from itself"),
        (study(start_from=["a", "b"], budget=2), 'raise "budget"'),
    ],
)
def test_a_budget_that_cannot_work_is_refused(written, message):
    with pytest.raises(InputError, match=message):
        load(written)


@pytest.mark.parametrize("goal", ["max", "min"])
@pytest.mark.slow
def test_points_at_the_ceiling_go_by_their_curves(tmp_path, goal):
    sign = 1 if goal == "max" else -1

    def curves(run):
        return {"composite": [(800, sign * hill(run)), (1600, 0)]}

    written = study({BONUS: [0, 0.5, 1, 1.5, 2]}, {"goal": goal}, pruning="seeds", test_seeds=2)
    sweep, _ = drive(tmp_path, written, lambda run: 0, curves=curves)
    assert recommended(sweep) == 1.5 and {point["seeds"] for point in points(sweep)} == {1, 2, 4}


@pytest.mark.slow
def test_points_at_the_ceiling_without_curves_get_more_seeds(tmp_path):
    def formula(run):
        """All are lucky on the first seeds, and one also on the other tuning seeds."""
        return float(run.seed < 2 or bonus(run) == 2 or (run.seed < 1000 and bonus(run) == 1))

    for seed in range(3):
        written = study({BONUS: [0, 0.5, 1, 1.5, 2]}, pruning="seeds", sampler_seed=seed, test_seeds=2)
        assert recommended(drive(tmp_path, written, formula)[0]) == 2


@pytest.mark.parametrize(
    ("on_test", "winner"), [({2: 0, 1: 2}, 1), ({2: 0.99, 1: 0}, 0.7), ({2: math.nan, 1: 0}, 0.7)]
)
def test_a_finalist_that_lost_to_the_defaults_by_any_margin_is_not_recommended(tmp_path, on_test, winner):
    def formula(run):
        noise = (-1) ** run.seed * bonus(run)
        return bonus(run) if run.seed < 1000 else on_test.get(bonus(run), 1) + noise

    sweep, _ = drive(tmp_path, study({BONUS: [1, 2]}, finalists=2, test_seeds=4), formula)
    assert (
        recommended(sweep) == winner
        and "At least as good in tuning, point-" in confirmation(sweep)["sentence"]
    )
    assert (confirmation(sweep)["winner"] == "defaults-test") == (winner == 0.7)


def test_defaults_that_lead_in_tuning_are_tested_once_against_the_next_point(tmp_path):
    sweep, _ = drive(tmp_path, study({BONUS: [0, 2]}, finalists=1), lambda run: -abs(bonus(run) - 0.7))
    assert [row["settings"] for row in confirmation(sweep)["rows"]] == [{BONUS: 0}, {BONUS: 0.7}]
    assert recommended(sweep) == 0.7 and "No point did better in tuning" in shown(sweep)


@pytest.mark.parametrize("seeds", [1, 4])
@pytest.mark.slow
def test_no_mean_or_bound_is_given_from_one_seed(tmp_path, seeds):
    def formula(run):
        return stream(0, run.id).normal() + (run.seed >= 1000) * (bonus(run) != 0.7) * 9

    text = shown(drive(tmp_path, study(base={"seeds": seeds}, runs=24, test_seeds=2), formula)[0])
    assert "Their means" not in text and "mean of 1" not in text
    assert ("in tuning was" in text) == ("beyond seed noise" in text) == (seeds > 1)


def test_optuna_has_a_pruned_trials_score_and_each_trials_true_times(tmp_path, timed):
    sweep, _ = drive(
        tmp_path, study(budget=4, pruning="seeds", test_seeds=2), timed[0](lambda run: 60), mirror=True
    )
    for trial, point in zip(trials(tmp_path), points(sweep), strict=True):
        assert trial.value == approx(point["scores"][0]["value"])
        minutes = trial.duration.total_seconds() / 60
        assert minutes == approx(1) if point["seeds"] == 1 else minutes >= point["seeds"]
