"""Studies and the sequential rule, driven as the driver drives them.

Most tests store runs whose scores follow a formula, so that the right answer is known. The last two train.
"""

import json
import math
import os
import random
import signal
import subprocess
import sys
import time
import traceback
from collections import Counter
from contextlib import nullcontext, suppress
from unittest.mock import patch
from wsgiref.util import setup_testing_defaults

import optuna
import optuna_dashboard
import psutil
import pytest
from pytest import approx
from rich.console import Console

from trustlab.errors import InputError
from trustlab.report.compare.scores import sweep_scores
from trustlab.report.terminal import outcome
from trustlab.spec.load import load
from trustlab.store.files import Folder
from trustlab.store.formats import encode
from trustlab.store.sweep import Sweep
from trustlab.streams import stream
from trustlab.sweep.driver.loop import plan
from trustlab.sweep.planning.jobs import missing
from trustlab.sweep.planning.prepare import prepare
from trustlab.sweep.study.database import Database
from trustlab.sweep.worker.pack import new_record, train_here

BONUS = "agent.advisor_save_bonus"
BASE = {"name": "s", "env": "trustlab/Advisor-v0", "agent": "adaptive", "train": {"steps": 1600}, "seeds": 3}
RANGES = {BONUS: {"low": 0, "high": 2}, "agent.lr": {"low": 1e-5, "high": 1e-2, "log": True}}


def study(ranges=RANGES, base=None, **search):
    search = {"budget": 12, "batch": 4, "test_seeds": 4, "finalists": 2, "pruning": "none"} | search
    return BASE | (base or {}) | {"search": ranges | search}


def hill(run):
    """Best at a bonus of 1.5, with the defaults at 0.7."""
    noise = stream(run.seed, run.settings.fingerprint).normal(0, 0.01)
    return 1 - (run.settings.agent.advisor_save_bonus - 1.5) ** 2 + noise


class Killed(Exception):
    pass


def shuffled(sweep, failed, seed):
    while jobs := missing(sweep, failed):
        random.Random(seed or 0).shuffle(jobs)
        yield from jobs


def drive(workspace, written, formula=hill, mirror=False, **options):
    """The sweep, and the jobs that it took. A formula gives a score, NaN to diverge or None to fail.

    Optuna's database takes most of the time, so it is written only for the tests that ask to `mirror`.
    """
    with nullcontext() if mirror else patch.object(Database, "catch_up"):
        return follow_plan(workspace, load(written), formula, **options)


def follow_plan(workspace, spec, formula, kill_after=math.inf, shuffle=None, curves=None):
    sweep, done, failed = prepare(spec, Folder(workspace)), [], set()
    for arms in plan(spec, sweep):
        sweep.update(arms=arms)
        if formula is None:
            train_here(sweep)
        for job in shuffled(sweep, failed, shuffle):
            if len(done) == kill_after:
                raise Killed
            record, value = sweep.record(job.run) or new_record(job.run, {}), formula(job.run)
            record.error = "raised" if value is None else None
            if value is None:
                failed.add(job.run.id)
            elif math.isnan(value):
                record.diverged = True
            else:
                metrics = {"composite": value, "step_accuracy": -job.run.settings.agent.advisor_save_bonus}
                record.steps = job.steps
                record.tests |= {test: {"r=0.5": metrics} for test in job.tests}
            record.updated = time.time()
            sweep.runs.save(job.run.id, record)
            if curves:
                sweep.runs.folder.write(f"{job.run.id}/curves.json", encode({"curves": curves(job.run)}))
            sweep.forget([job.run.id])
            done.append(job)
    return sweep, done


def points(sweep):
    return sweep.read("study.json")["points"]


def settings(sweep):
    return [point["settings"] for point in points(sweep)]


def trials(workspace, name="s"):
    return optuna.load_study(study_name=name, storage=f"sqlite:///{workspace}/optuna.db").trials


def shown(sweep):
    console = Console(width=200)
    with console.capture() as capture:
        console.print(outcome(sweep))
    return capture.get()


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return drive(tmp_path_factory.mktemp("study"), study(), mirror=True)[0]


def test_the_winner_is_confirmed_on_seeds_and_questions_that_tuning_never_saw(finished):
    tuning, test = finished.arms[:12], finished.arms[12:]
    assert {(arm.seeds, arm.evaluation.split) for arm in tuning} == {((0, 1, 2), "validation")}
    assert {(arm.seeds, arm.evaluation.split) for arm in test} == {((1000, 1001, 1002, 1003), "test")}
    confirmation = finished.read("study.json")["confirmation"]
    winner, _, defaults = confirmation["rows"]
    assert winner["settings"][BONUS] == approx(1.5, abs=0.2) and confirmation["beats_defaults"]
    assert defaults["test"][0]["value"] == approx(0.36, abs=0.02)
    assert {row.arm for row in sweep_scores(finished).rows} == {arm.name for arm in test}
    assert "It beats the defaults" in shown(finished)


def test_the_winners_spec_asks_for_the_very_runs_that_confirmed_it(finished):
    [arm] = load(finished.path / "winner.yaml").arms
    confirmed = finished.arm(finished.read("study.json")["confirmation"]["winner"])
    assert [run.id for run in arm.runs] == [
        run.id for run in confirmed.runs
    ] and arm.result_key == confirmed.result_key


def test_sensitivity_finds_the_setting_that_matters(finished):
    bonus = finished.read("study.json")["sensitivity"][0]["settings"][BONUS]
    assert bonus["importance"] > 0.9
    assert bonus["low"][10] < 0.75 < bonus["high"][10] and bonus["x"][10] == 1


def test_stock_optuna_sees_each_point_once_with_all_its_seeds(finished):
    found = trials(finished.workspace)
    assert [trial.params for trial in found] == settings(finished)
    for trial, arm in zip(found, finished.arms, strict=False):
        assert trial.value == approx(sum(map(hill, arm.runs)) / 3)


def test_a_finished_study_replays_without_training_optuna_or_scikit_learn(finished):
    script = (
        "import json, sys; from trustlab.spec.load import load; from trustlab.store.files import Folder;"
        "from trustlab.sweep.study import planning;"
        "from trustlab.sweep.planning.prepare import prepare;"
        "spec = load(json.loads(sys.argv[1]));"
        "waves = list(planning.plan(spec, prepare(spec, Folder(sys.argv[2]))));"
        "print(len(waves), {'optuna', 'sklearn', 'scipy.stats', 'torch', 'ray'} & sys.modules.keys())"
    )
    before = finished.read("study.json")
    assert drive(finished.workspace.location, study(), mirror=True)[1] == []
    command = [sys.executable, "-c", script, json.dumps(study()), finished.workspace.location]
    assert subprocess.check_output(command, text=True) == "1 set()\n"
    assert finished.read("study.json") == before


@pytest.mark.parametrize("runs", [2, 15, 38])
def test_a_killed_study_ends_as_an_unbroken_one_whatever_order_runs_end_in(finished, tmp_path, runs):
    with pytest.raises(Killed):
        drive(tmp_path, study(), kill_after=runs, shuffle=runs, mirror=True)
    sweep, jobs = drive(tmp_path, study(), shuffle=runs + 1, mirror=True)
    assert len(jobs) == 12 * 3 + 3 * 4 - runs
    assert sweep.read("study.json") == finished.read("study.json")
    assert [(t.params, t.value) for t in trials(tmp_path)] == [
        (t.params, t.value) for t in trials(finished.workspace)
    ]


def test_a_changed_study_shows_nothing_of_the_old_one_while_it_runs(tmp_path):
    sweep, _ = drive(tmp_path, study(budget=4))
    with pytest.raises(Killed):
        drive(tmp_path, study(budget=4, sampler_seed=1), kill_after=1)
    assert outcome(sweep) is None and not (sweep.path / "winner.yaml").exists()


def test_optuna_dashboard_serves_the_study(finished):
    app, request = (
        optuna_dashboard.wsgi(f"sqlite:///{finished.workspace}/optuna.db"),
        {"PATH_INFO": "/api/studies/1"},
    )
    setup_testing_defaults(request)
    served = json.loads(b"".join(app(request, lambda *response: None)))
    assert (served["name"], len(served["trials"]), served["objective_names"]) == ("s", 12, ["composite"])


def test_a_raised_budget_extends_the_study_to_the_same_points(finished, tmp_path):
    drive(tmp_path, study(budget=10), mirror=True)
    sweep, jobs = drive(tmp_path, study(), mirror=True)
    assert settings(sweep) == settings(finished) and len(trials(tmp_path)) == 12
    assert sum(job.run.seed < 1000 for job in jobs) == 2 * 3


def test_more_seeds_keep_the_points_and_set_the_old_optuna_study_aside(tmp_path):
    before = settings(drive(tmp_path, study(budget=4, batch=2), mirror=True)[0])
    sweep, jobs = drive(tmp_path, study(budget=4, batch=2, base={"seeds": 5}), mirror=True)
    assert settings(sweep) == before and {job.run.seed for job in jobs if job.run.seed < 1000} == {3, 4}
    assert trials(tmp_path)[0].user_attrs["seeds"] == [0, 1, 2, 3, 4]
    assert trials(tmp_path, "s (superseded 1)")[0].user_attrs["seeds"] == [0, 1, 2]


@pytest.mark.parametrize("sampler", ["tpe", "random", "qmc", "grid"])
@pytest.mark.slow
def test_each_sampler_covers_a_discrete_space_without_repeats_across_reopenings(tmp_path, sampler):
    ranges = {
        "env.mask": [[], ["tone", "probe"]],
        "env.curriculum": ["none", [[0, 0.8], [0.5, [0.2, 0.8]]]],
        BONUS: {"low": 0.5, "high": 0.7, "step": 0.1},
    }
    drive(tmp_path, study(ranges, sampler=sampler, budget=5), mirror=True)
    sweep, _ = drive(tmp_path, study(ranges, sampler=sampler, budget=50), mirror=True)
    assert len({arm.settings.fingerprint for arm in sweep.arms[:13]}) == len(points(sweep)) == 1 + 12
    assert {point[BONUS] for point in settings(sweep)} == {0.5, 0.6, 0.7}
    assert {arm.seeds for arm in sweep.arms[:13]} == {(0, 1, 2)} and len(trials(tmp_path)) == 13


def test_tpe_learns_and_follows_the_goal(tmp_path):
    goal = {"metric": "composite", "goal": "min"}
    sweep, _ = drive(tmp_path, study({BONUS: RANGES[BONUS]}, {"seeds": 1}, budget=24, objectives=goal))
    assert sum(point[BONUS] < 0.5 for point in settings(sweep)[12:]) >= 8


@pytest.mark.parametrize("failure", [math.nan, None])
def test_a_point_with_a_bad_seed_ranks_last_even_under_the_iqm(tmp_path, failure):
    def formula(run):
        return failure if run.seed == 2 and run.settings.agent.advisor_save_bonus == 1.5 else hill(run)

    written = study({BONUS: [0, 1, 1.5]}, {"seeds": 5}, score="iqm", finalists=3)
    sweep, _ = drive(tmp_path, written, formula, mirror=True)
    rows = sweep.read("study.json")["confirmation"]["rows"]
    assert [row["settings"].get(BONUS) for row in rows] == [1, 0, 0.7]
    assert Counter(trial.state.name for trial in trials(tmp_path)) == {"COMPLETE": 3, "FAIL": 1}
    retried = drive(tmp_path, written, mirror=True)[0].read("study.json")["confirmation"]["rows"][0][
        "settings"
    ]
    assert retried[BONUS] == (1.5 if failure is None else 1)


def test_a_finalist_that_diverges_on_a_test_seed_does_not_win(tmp_path):
    def formula(run):
        return math.nan if run.seed == 1001 and run.settings.agent.advisor_save_bonus == 1.5 else hill(run)

    sweep, _ = drive(tmp_path, study({BONUS: [1, 1.5]}), formula)
    assert load(sweep.path / "winner.yaml").arms[0].settings.agent.advisor_save_bonus == 1
    assert "failed or diverged on the test seeds" in shown(sweep)


def test_a_study_in_which_everything_diverges_has_no_winner(tmp_path):
    assert "There is no winner" in shown(drive(tmp_path, study(), lambda run: math.nan)[0])


def test_a_winner_that_only_fitted_noise_is_not_said_to_beat_the_defaults(tmp_path):
    sweep, _ = drive(tmp_path, study(), lambda run: stream(0, run.id).normal())
    assert "It beats" not in shown(sweep) and not sweep.read("study.json")["confirmation"]["beats_defaults"]


@pytest.mark.parametrize("by", ["seeds", "steps"])
def test_pruning_halves_a_batch_at_each_rung_and_trains_only_what_is_left(tmp_path, by):
    written = study({BONUS: [0, 0.2, 0.4, 0.7, 0.8, 1, 1.2, 1.4]}, {"seeds": 4}, batch=8, pruning=by)
    sweep, _ = drive(tmp_path, written, mirror=True)
    shares = {p["settings"][BONUS]: p["seeds"] / 4 * p["fraction"] for p in points(sweep)}
    assert [shares[bonus] for bonus in sorted(shares)] == [0.25] * 4 + [0.5] * 2 + [1] * 2
    assert sum(len(arm.seeds) * arm.steps for arm in sweep.arms[:8]) == 8 * 4 * 1600 / 2
    assert Counter(trial.state.name for trial in trials(tmp_path)) == {"PRUNED": 6, "COMPLETE": 2}
    assert drive(tmp_path, written, mirror=True)[1] == []


@pytest.mark.parametrize(
    ("seeds", "search", "prunes"),
    [(4, {}, True), (3, {}, False), (4, {"sampler": "qmc"}, False), (4, {"pruning": "none"}, False)],
)
def test_a_study_on_enough_seeds_is_by_default_a_random_search_with_halving(tmp_path, seeds, search, prunes):
    sweep, _ = drive(tmp_path, BASE | {"seeds": seeds, "search": RANGES | {"budget": 4} | search})
    assert sorted(point["seeds"] for point in points(sweep)) == ([1, 1, 2, 4] if prunes else [seeds] * 4)
    assert sweep.read("study.json")["sampler"] == search.get("sampler", "random" if prunes else "tpe")


def test_two_objectives_give_the_pareto_front(tmp_path):
    sweep, _ = drive(
        tmp_path,
        study({BONUS: [0, 0.7, 1.5, 1.8, 2]}, objectives=["composite", "step_accuracy"]),
        mirror=True,
    )
    assert {settings(sweep)[number][BONUS] for number in sweep.read("study.json")["pareto"]} == {0, 0.7, 1.5}
    front = optuna.load_study(study_name="s", storage=f"sqlite:///{tmp_path}/optuna.db").best_trials
    assert {trial.params[BONUS] for trial in front} == {0, 0.7, 1.5} and "Pareto front" in shown(sweep)


def test_values_that_clash_are_passed_over(tmp_path):
    sweep, _ = drive(
        tmp_path, study({"agent.minibatch": [32, 64, 128], "agent.rollout": [4, 10]}, sampler="grid")
    )
    assert len(points(sweep)) == 5 and "can't be trained were passed over" in shown(sweep)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (study({"agent.lr": {"low": 0, "high": 1}}), "agent.lr"),
        (study({"agent.epochs": {"low": 1, "high": 8}}), "agent.epochs"),
        (study({"agent.lr": 0.1}), "list of choices"),
        (study({BONUS: {"low": 2, "high": 1}}), "less than high"),
        (study(budgt=3), 'did you mean "budget"'),
        (study(sampler="grid"), "needs a list of choices or a step"),
        (study(test_seeds=[2, 7]), "seed 2 is in both"),
        (study(pruning="steps", objectives=["a", "b"]), "one objective"),
        (study(pruning="seeds", base={"seeds": 1}), "more than one seed"),
        (study(objectives="compsite"), 'no metric "compsite"'),
    ],
)
def test_a_search_that_cannot_work_is_refused(tmp_path, written, message):
    with pytest.raises(InputError, match=message):
        drive(tmp_path, written)


def test_a_deleted_database_is_rebuilt_and_a_strangers_study_is_left_alone(tmp_path):
    drive(tmp_path, study(budget=4), mirror=True)
    (tmp_path / "optuna.db").unlink()
    url = f"sqlite:///{tmp_path}/optuna.db"
    optuna.create_study(study_name="s", storage=url).optimize(lambda trial: 7.0, n_trials=1)
    drive(tmp_path, study(budget=4), mirror=True)
    theirs, ours = optuna.get_all_study_names(url)
    assert [trial.value for trial in trials(tmp_path, theirs)] == [7] and len(trials(tmp_path, ours)) == 4


def test_a_damaged_database_does_not_stop_the_study(tmp_path):
    (tmp_path / "optuna.db").write_text("not SQLite" * 100)
    text = shown(drive(tmp_path, study(budget=4), mirror=True)[0])
    assert "The winner is" in text and "is not a database" in text


def test_a_study_resumes_on_postgresql_and_its_password_is_kept_nowhere(tmp_path, postgres_url, capfd):
    written = study(storage=postgres_url.replace("+psycopg", ""))
    with pytest.raises(Killed):
        drive(tmp_path, written, kill_after=15, mirror=True)
    sweep, _ = drive(tmp_path, written, mirror=True)
    storage = optuna.storages.RDBStorage(postgres_url)
    assert [trial.params for trial in optuna.load_study(study_name="s", storage=storage).trials] == settings(
        sweep
    )
    password = storage.engine.url.password
    storage.engine.dispose()
    assert not any(password.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert password not in shown(sweep) + "".join(capfd.readouterr())
    wrong = study(storage=postgres_url.replace(password, "sesame-open"))
    with pytest.raises(InputError, match="authentication failed") as refusal:
        drive(tmp_path / "other", wrong, mirror=True)
    assert "sesame" not in "".join(traceback.format_exception(refusal.value))


def until(gap, **rule):
    arms = {"new": {BONUS: 1 + gap}, "old": {BONUS: 1}, "other": {BONUS: 0}}
    return BASE | {"seeds": 4, "arms": arms, "until": {"compare": ["new", "old"], "max_seeds": 18} | rule}


def noisy(run):
    return run.settings.agent.advisor_save_bonus + stream(run.seed, run.settings.fingerprint).normal()


@pytest.mark.parametrize(
    ("gap", "verdict", "seeds"), [(50, "better", 4), (-50, "worse", 4), (1e-9, "not distinguishable", 18)]
)
def test_seeds_are_added_until_the_comparison_is_settled_or_the_cap_is_reached(tmp_path, gap, verdict, seeds):
    sweep, _ = drive(tmp_path, until(gap), noisy)
    assert [arm.seeds for arm in sweep.arms] == [tuple(range(n)) for n in (seeds, seeds, 4)]
    assert sweep.read("until.json")["verdict"] == verdict and verdict in shown(sweep)
    assert "Go by the sequential test" in sweep_scores(sweep).warnings[0]
    assert drive(tmp_path, until(gap), noisy)[1] == []


def test_a_sequential_sweep_waits_for_a_failed_run_and_tells_of_a_moved_cap(tmp_path):
    sweep, _ = drive(tmp_path, until(1e-9), lambda run: None if run.seed == 5 else noisy(run))
    assert len(sweep.arms[0].seeds) == 8 and "runs that failed" in shown(sweep)
    assert "rule was changed" not in shown(drive(tmp_path, until(1e-9), noisy)[0])
    assert "rule was changed" in shown(drive(tmp_path, until(1e-9, max_seeds=24), noisy)[0])


def test_an_arm_that_diverges_more_is_not_called_better_by_the_sequential_rule(tmp_path):
    def formula(run):
        return math.nan if run.seed == 0 and run.settings.agent.advisor_save_bonus > 1 else noisy(run)

    assert drive(tmp_path, until(50), formula)[0].read("until.json")["verdict"] == "undecided"


def test_a_point_trained_in_rungs_scores_as_one_trained_straight_through(tmp_path):
    base = {"seeds": 2, "eval": {"episodes": 20}}
    written = study({"agent.lr": [1e-4, 1e-3, 1e-2, 3e-2]}, base, test_seeds=2, finalists=1)
    whole, _ = drive(tmp_path / "whole", written, None)
    pruned, _ = drive(
        tmp_path / "pruned", written | {"search": written["search"] | {"pruning": "steps"}}, None
    )
    survivors = [point for point in points(pruned) if point["state"] == "complete"]
    assert survivors and survivors == [points(whole)[point["number"]] for point in survivors]
    steps = [pruned.record(arm.runs[0]).steps for arm in pruned.arms[:4]]
    assert steps == [{0.25: 480, 0.5: 800, 1: 1600}[point["fraction"]] for point in points(pruned)]
    assert min(steps) < 1600


@pytest.mark.slow
def test_a_study_killed_outright_ends_with_each_point_once_and_none_running(tmp_path):
    written = study(RANGES, {"seeds": 2, "eval": {"episodes": 20}}, batch=5, test_seeds=2, finalists=1)
    (tmp_path / "s.yaml").write_text(json.dumps(written))
    command = [sys.executable, "-m", "trustlab", "run", tmp_path / "s.yaml", "--workspace", tmp_path]
    with subprocess.Popen(command) as driver:
        while not (tmp_path / "s" / "study.json").exists():
            assert driver.poll() is None
            time.sleep(0.02)
        children = psutil.Process(driver.pid).children(recursive=True)
        os.kill(driver.pid, signal.SIGKILL)
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
    before = points(Sweep.open(tmp_path, "s"))
    assert 5 <= len(before) < 12
    subprocess.run(command, check=True)
    after = points(Sweep.open(tmp_path, "s"))
    assert after[: len(before)] == before and len({json.dumps(point["settings"]) for point in after}) == 12
    assert [trial.state.name for trial in trials(tmp_path)] == ["COMPLETE"] * 12
