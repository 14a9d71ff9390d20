"""Studies with arms, several tasks, conditions and populations. Scores follow formulas, but for the last."""

import math

import numpy as np
import optuna
import pytest
from pytest import approx

from tests.sweep.study.test_study import BONUS, RANGES, Killed, drive, hill, points, shown, study, trials
from tests.sweeps import stored
from trustlab.errors import InputError, Notice
from trustlab.plugin.defaults import Defaults
from trustlab.plugin.figures import Chart, Table
from trustlab.report.compare.scores import sweep_scores
from trustlab.report.sections import studies
from trustlab.spec.checks import preset_warnings
from trustlab.spec.load import load
from trustlab.store.files import Folder
from trustlab.streams import stream
from trustlab.sweep.study.analysis import spread
from trustlab.sweep.study.database import delete
from trustlab.sweep.worker.pack import train_here

LINE = {BONUS: RANGES[BONUS]}
ARMS = {"plain": {}, "wide": {"agent.hidden": [128], "search": {"agent.clip": {"low": 0.1, "high": 0.3}}}}
TASKS = [{"id": "trustlab/Advisor-v0", "drift": drift} for drift in (0, 0.1, 0.2)]
NAMES = [f"trustlab/Advisor-v0#{number}" for number in (1, 2, 3)]
PRESETS = {"agent.preset": ["ppo", "sd-ppo"]}
POLE = {"env": "CartPole-v1", "agent": {}, "metric": "composite"}


def document(sweep):
    return sweep.read("study.json")


def blocks(sweep):
    found = (*studies.answer(document(sweep)), *studies.study(document(sweep)))
    return {block.name: block for block in found if isinstance(block, Chart | Table)}


def noise(run, size=0.01):
    return stream(run.seed, run.settings.fingerprint).normal(0, size)


def by_arm(run):
    return hill(run) + (run.settings.agent.hidden == (128,))


@pytest.mark.slow
def test_arms_get_the_same_budget_and_their_winners_meet_on_unseen_seeds(tmp_path):
    written = study(LINE, {"arms": ARMS}, finalists=1)
    with pytest.raises(Killed):
        drive(tmp_path, written, by_arm, kill_after=30, mirror=True)
    sweep, _ = drive(tmp_path, written, by_arm, mirror=True)
    plain, wide = (trials(tmp_path, f"s/{arm}") for arm in ARMS)
    assert len(plain) == len(wide) == 12
    assert set(plain[0].params) == {BONUS} and set(wide[0].params) == {BONUS, "agent.clip"}
    confirmation = document(sweep)["confirmation"]
    assert confirmation["sentence"].endswith("wide leads. It beats plain (higher is better).")
    assert {row.arm for row in sweep_scores(sweep).rows} == set(confirmation["winners"])
    tested = {run.id for name in confirmation["winners"] for run in sweep.arm(name).runs}
    assert {run.id for arm in load(sweep.path / "winner.yaml").arms for run in arm.runs} == tested
    assert document(sweep) == document(drive(tmp_path / "unbroken", written, by_arm)[0])
    assert drive(tmp_path, written, by_arm, mirror=True)[1] == [] and "wide: 12 points of 12" in shown(sweep)


def test_an_arm_that_wins_only_after_much_tuning_shows_in_the_expected_best(tmp_path):
    def formula(run):
        return (
            (run.settings.agent.advisor_save_bonus == 2) + 0.0 if run.settings.agent.hidden == (128,) else 0.5
        )

    arms = {"steady": {}, "fussy": {"agent.hidden": [128]}}
    sweep, _ = drive(tmp_path, study({BONUS: [0, 0.7, 1, 2]}, {"arms": arms}), formula)
    steady, fussy = blocks(sweep)["study-budgets"].panels[0].series
    assert steady.y.value == approx([0.5] * 4)
    assert fussy.y.value == approx([1 - 0.75**n for n in (1, 2, 3, 4)])


def test_an_arm_that_sets_a_searched_key_keeps_it_and_one_without_ranges_is_one_point(tmp_path):
    sweep, _ = drive(tmp_path, study(LINE, {"arms": {"tuned": {}, "fixed": {BONUS: 0}}}, budget=4))
    assert [p["settings"] for p in document(sweep)["arms"]["fixed"]["points"]] == [{}]
    assert "tuned on 4, fixed on 1 points" in shown(sweep) and blocks(sweep)["study-budgets"]


def test_deleting_takes_all_of_a_sweeps_optuna_studies_and_no_other(tmp_path):
    drive(tmp_path, study(LINE, {"arms": ARMS}, budget=2), mirror=True)
    drive(tmp_path, study(LINE, {"arms": ARMS, "seeds": 2}, budget=2), mirror=True)
    drive(tmp_path, study(LINE, {"name": "other"}, budget=2), mirror=True)
    delete(Folder(tmp_path), "s")
    assert optuna.get_all_study_names(f"sqlite:///{tmp_path}/optuna.db") == ["other"]


def by_task(run):
    """The first task wants a bonus of 0 and pays in thousands. The second wants 2, the third 1."""
    best, pay = {0: (0, 1000), 0.1: (2, 1), 0.2: (1, 1)}[run.settings.env.drift]
    return pay * (noise(run) - (run.settings.agent.advisor_save_bonus - best) ** 2)


def test_one_setting_is_tuned_for_all_tasks_whatever_their_scales_and_each_tells_its_loss(tmp_path):
    written = study({BONUS: [0, 1, 2]}, {"env": TASKS}, test_tasks=NAMES[2], finalists=1)
    sweep, jobs = drive(tmp_path, written, by_task, mirror=True)
    assert all(job.run.seed >= 1000 for job in jobs if job.run.settings.env.drift == 0.2)
    confirmation = document(sweep)["confirmation"]
    assert confirmation["rows"][0]["settings"] == {BONUS: 1}
    losses = {loss["task"]: loss["loss"]["value"] for loss in confirmation["losses"]}
    assert losses == approx({NAMES[0]: 1000, NAMES[1]: 1}, rel=0.05)
    assert f"On {NAMES[2]} alone, which tuning never saw, it beats the defaults" in shown(sweep)
    assert {row.arm for row in sweep_scores(sweep).rows} == {confirmation["winner"], "defaults-test"}
    assert max(trials(tmp_path), key=lambda trial: trial.value).params == {BONUS: 1}
    winners = load(sweep.path / "winner.yaml").arms
    assert all(sweep.record(run) for arm in winners for run in arm.runs) and len(winners) == 3
    assert len(blocks(sweep)["study-tasks"].rows) == 6


@pytest.mark.parametrize("sampler", ["tpe", "random", "qmc", "grid"])
def test_a_range_with_a_condition_is_set_only_where_that_holds(tmp_path, sampler):
    interval = {"choices": [100, 200, 300], "when": {"agent.preset": "sd-ppo"}}
    ranges = PRESETS | {"agent.trust.interval": interval, "agent.lr": [3e-4, 1e-3]}
    sweep, _ = drive(tmp_path, study(ranges, POLE, sampler=sampler, batch=3), noise, mirror=True)
    assert len(points(sweep)) == len(trials(tmp_path)) == document(sweep)["budget"] == 8
    for arm in sweep.arms[:8]:
        assert (arm.settings.agent.trust is None) == (arm.labels["agent.preset"] == "ppo")


def test_a_condition_may_name_an_arm_or_a_fixed_setting():
    arms = {"a": {}, "b": {"agent.preset": "sd-ppo"}, "c": {"agent.clip": {"low": 0.1, "high": 0.2}}}
    ranges = {
        "agent.trust.window": {"choices": [4, 8], "when": {"agent.preset": "sd-ppo"}},
        "agent.lr": {"choices": [1e-4, 1e-3], "when": {"arm": ["a", "b"], "agent.lr_decay": True}},
    }
    found = [list(each.search.ranges) for each in load(study(ranges, POLE | {"arms": arms})).arm_searches]
    assert found == [["agent.lr"], ["agent.lr", "agent.trust.window"], ["agent.clip"]]


INTERVALS = {"agent.trust.interval": [100, 200]}
PLAIN = {"name": "s", "env": "CartPole-v1", "train": {"steps": 100}}
NAMED = {"ppo": {"agent.preset": "ppo"}, "sd": {"agent.preset": "sd-ppo"}}


@pytest.mark.parametrize(
    "written",
    [
        study(PRESETS | INTERVALS, POLE),
        study(INTERVALS, POLE | {"arms": NAMED}),
        PLAIN | {"grid": PRESETS | INTERVALS},
        PLAIN | {"arms": NAMED, "grid": INTERVALS},
    ],
)
def test_a_key_that_would_turn_one_of_several_presets_into_another_is_refused(tmp_path, written):
    with pytest.raises(InputError, match=r'switches "agent\.trust" on in the preset ppo'):
        stored(written, tmp_path)


@pytest.mark.parametrize(
    "written", [PLAIN | {"grid": INTERVALS}, PLAIN | {"agent": {"trust": {"window": 8}}, "arms": NAMED}]
)
def test_any_other_key_that_switches_a_part_on_is_pointed_out(tmp_path, written):
    with pytest.warns(Notice, match="such a run is not ppo"):
        stored(written, tmp_path)


def test_a_part_that_is_written_out_is_meant():
    assert not preset_warnings(load(PLAIN | {"agent": {"trust": {}}, "grid": INTERVALS}))
    assert not preset_warnings(load(PLAIN | {"arms": {"ppo": {}, "sd": {"agent.trust.window": 8}}}))


def test_the_answer_names_every_objective_and_shows_the_winner_beside_the_defaults(tmp_path):
    sweep, _ = drive(tmp_path, study({BONUS: [0, 0.7, 1.5]}, objectives=["composite", "step_accuracy"]))
    confirmation, found = document(sweep)["confirmation"], blocks(sweep)
    assert "better in composite" in confirmation["sentence"] and not confirmation["beats_defaults"]
    assert "worse in step_accuracy (-1.500 against -0.700; higher is better)" in confirmation["sentence"]
    assert "In composite: point-" in shown(sweep)
    assert found["study-winner"].rows == [[BONUS, "1.5", "0.7"]]
    assert sorted(found["study-pareto"].panels[0].series[-1].labels) == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("formula", "search", "said"),
    [
        (lambda run: run.seed, {}, "all have the same composite"),
        (lambda run: run.seed + noise(run), {}, "beyond seed noise"),
        (noise, {"pruning": "seeds"}, "beyond seed noise"),
    ],
)
def test_points_that_do_not_differ_get_no_importances(tmp_path, formula, search, said):
    sweep, _ = drive(tmp_path, study(**search), formula)
    assert said in shown(sweep) and "importance" not in shown(sweep)
    assert not {"study-importances", "study-responses"} & blocks(sweep).keys()


@pytest.mark.slow
def test_equal_points_are_told_apart_one_time_in_twenty_and_the_bound_holds(monkeypatch):
    from scipy import stats

    quantile = stats.studentized_range.ppf(0.95, 6, 15)
    monkeypatch.setattr(
        stats.studentized_range, "ppf", lambda *_: quantile
    )  # The same in each draw, and slow.
    draws = stream(0, "spread").normal(size=(1000, 6, 4)) + np.arange(4)
    assert np.mean([spread(each).p < 0.05 for each in draws]) == approx(0.05, abs=0.02)
    assert np.mean([spread(each + 3 * (np.arange(6) == 0)[:, None]).bound >= 3 for each in draws]) > 0.95


def population(ranges=LINE, base=None, **search):
    written = study(ranges, base, **{"sampler": "pbt", "budget": 8, "rounds": 8, "finalists": 1} | search)
    del written["search"]["batch"]
    return written


def moving_target(run):
    """A step is best taken at a bonus that rises from 0 to 2 over training, so no constant is."""
    settings, total = run.settings, 0.0
    while settings:
        start = settings.parent.train.steps if settings.parent else 0
        targets = 2 * np.arange(start, settings.train.steps) / 1600
        total -= ((targets - settings.agent.advisor_save_bonus) ** 2).sum() / 1600
        settings = settings.parent
    return total


@pytest.mark.slow
def test_a_population_finds_a_schedule_that_beats_every_constant(tmp_path):
    written = population(budget=16, base={"seeds": 1})
    with pytest.raises(Killed):
        drive(tmp_path, written, moving_target, kill_after=40, mirror=True)
    sweep, _ = drive(tmp_path, written, moving_target, mirror=True)
    assert document(sweep) == document(drive(tmp_path / "unbroken", written, moving_target)[0])
    winner = document(sweep)["confirmation"]["rows"][0]
    assert winner["changes"] and winner["test"][0]["value"] > -1 / 3
    [arm] = load(sweep.path / "winner.yaml").arms
    assert arm.runs == sweep.arm(winner["arm"]).runs
    best = optuna.load_study(study_name="s", storage=f"sqlite:///{tmp_path}/optuna.db").best_trial
    assert (best.number, best.user_attrs["round"]) == (winner["point"], 8)
    tree = blocks(sweep)["study-family"].panels[0]
    assert sum(series.look == "faint" for series in tree.series) == 16 * 7 and len(tree.series[-1].x) == 8


def test_a_failed_member_is_replaced_and_never_copied(tmp_path):
    def formula(run):
        return math.nan if run.settings.agent.advisor_save_bonus > 1 else hill(run)

    found = points(drive(tmp_path, population(rounds=3), formula)[0])
    failed = {point["number"] for point in found if point["state"] == "failed"}
    assert len(found) == 24 and failed and not failed & {point["parent"] for point in found}


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (population({"agent.epochs": {"low": 1, "high": 4, "int": True}}), "pbt can't change"),
        (population({"agent.lr_decay": [True, False]}), "pbt can't change"),
        (population({"agent.lr": [1e-3, 1e-4]}, POLE | {"agent": {"rllib": "PPO"}}), "go on from each other"),
        (population(objectives=["a", "b"]), "one objective"),
        (study(rounds=3), "is for the sampler pbt"),
        (study(base={"env": TASKS}, test_tasks=NAMES), "none to tune on"),
        (study(test_tasks=["Acrobot-v1"]), "not among the study's tasks"),
        (study(base={"arms": {"a": {"search": {"budget": 3}}}}), "tuned alike"),
        (study({BONUS: {"choices": [1, 2], "when": {"arm": "nobody"}}}), "applies to no arm"),
        (study({BONUS: {"choices": [1, 2], "when": {"preset": "ppo"}}}), 'did you mean "agent.preset"'),
        (
            study(PRESETS | {"agent.lr": {"choices": [1], "when": {"agent.preset": "sac"}}}, POLE),
            "no choice of",
        ),
        (study(RANGES | {"agent.clip": {"choices": [1], "when": {BONUS: 1}}}), "another range with choices"),
        (study({}), "at least one range"),
    ],
)
def test_a_study_that_cannot_work_is_refused(written, message):
    with pytest.raises(InputError, match=message):
        load(written)


@pytest.mark.slow
def test_a_populations_member_equals_its_schedule_trained_from_scratch(tmp_path):
    agent = {"rollout": 64, "epochs": 1, "hidden": [8], "eval_every": 128}
    base = {"env": "CartPole-v1", "agent": agent, "train": {"steps": 768}, "seeds": 1}
    written = population(
        {"agent.lr": RANGES["agent.lr"]}, base, budget=4, rounds=3, test_seeds=2, replace=0.5
    )
    sweep, _ = drive(tmp_path, written, None)
    assert sweep.counts["done"] == 4 * 3 + 2 * 2
    child = next(arm for arm in sweep.arms[8:12] if arm.settings.parent)
    assert (
        sweep.runs.curves(child.runs[0].id)["return"][:2]
        == sweep.runs.curves(child.runs[0].parent.id)["return"][:2]
    )
    alone = stored(base | {"name": "alone"}, tmp_path)
    alone.update(arms=[child])
    train_here(alone)
    ours, theirs = (each.runs.snapshot(child.runs[0].id) for each in (sweep, alone))
    np.testing.assert_equal(ours.state["policy"], theirs.state["policy"])


def test_a_study_stored_in_format_1_keeps_its_points_and_its_place_in_optuna(tmp_path):
    """The two digests were written by the first release."""
    ranges = {"agent.lr": RANGES["agent.lr"], "env.mask": [[], ["tone"]]}
    search = ranges | {"budget": 1, "batch": 4, "test_seeds": 2, "finalists": 1}
    written = study() | {"train": {"steps": 320}, "seeds": 4, "search": search}
    point = {"agent.lr": 0.00123, "env.mask": []}
    sweep = stored(written, tmp_path)
    sweep.update(defaults=Defaults())  # As format 1 has them.
    sweep.runs.folder.write("0123456789abcdef/log.txt", "")
    sweep.write("proposals.json", {"searches": {"a057cb94bbd432e6": [[point]]}})
    assert points(drive(tmp_path, written, mirror=True)[0])[0]["settings"] == point
    found = optuna.load_study(study_name="s", storage=f"sqlite:///{tmp_path}/optuna.db")
    assert found.user_attrs["trustlab_search"] == "f4a4248dda8b901a"
    assert set(found.trials[0].user_attrs) == {"arm", "settings", "state", "seeds", "fraction", "seed_scores"}


@pytest.mark.slow
def test_a_format_1_study_of_the_users_code_keeps_its_points_and_its_ties(tmp_path, monkeypatch):
    """The digests are a release's. Its own covered the code, even for defaults that never trained."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fn.py").write_text("def train(settings, seed):\n    return {'return': 10}\n")
    written = {"name": "s", "agent": {"function": "fn:train", "x": 2}, "train": {"steps": 4}, "seeds": 4}
    search = {"agent.x": {"low": 0, "high": 3}, "budget": 4, "test_seeds": 2}
    written |= {"arms": {"a": {}}, "search": search}
    sweep = stored(written, tmp_path / "runs")
    sweep.update(defaults=Defaults(sources={"f756d6fc": {"code/fn.py": "9df531f41e42a43da539ef4a1973b91e"}}))
    sweep.runs.folder.write("0123456789abcdef/log.txt", "")
    batch = [{"agent.x": x} for x in (0.8058, 1.506, 1.871, 2.539)]
    sweep.write("proposals.json", {"searches": {"c2b3696a2e6137da": [batch]}})
    found = document(drive(tmp_path / "runs", written, None)[0])
    kept = [(point["settings"], point["seeds"]) for point in found["arms"]["a"]["points"]]
    assert kept == list(zip(batch, (4, 2, 1, 1), strict=True)) and found["sampler"] == "tpe"


def test_a_sweep_that_was_stored_with_a_key_that_switches_a_part_on_goes_on_with_a_warning(tmp_path):
    written = PLAIN | {"grid": PRESETS | INTERVALS}
    stored(PLAIN, tmp_path).update(spec=written)
    with pytest.warns(Notice, match="such a run is not ppo"):
        stored(written, tmp_path)
