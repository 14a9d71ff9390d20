"""`trustlab compare` on a sweep's results.csv, and on several sweeps."""

import json
import shutil

import pytest
from pytest import approx

from tests.report.made_up import FAILED, PENDING, advisor, arms, driven, fill, noisy, stored
from trustlab.cli.compare import compare as command
from trustlab.errors import InputError

TWO = {"arms": arms("slow", "=fast")}
TASKS = TWO | {"env": [{"id": "CartPole-v1"}, {"id": "Pendulum-v1"}]}
STUDY = {"search": {"agent.lr": {"low": 1e-5, "high": 1e-2}, "budget": 4, "sampler": "random"}, "seeds": 2}


@pytest.fixture
def compare(tmp_path, capsys):
    def compare(*sources, **options):
        capsys.readouterr()
        command(list(map(str, sources)), json=True, workspace=str(tmp_path), **options)
        return json.loads(capsys.readouterr().out)

    return compare


def results(sweep):
    sweep.write_results()
    return sweep.path / "results.csv"


def uneven(arm, run):
    return {0: FAILED, 1: PENDING}.get(run.seed * len(arm.name) % 5) or noisy(arm, run)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda at: stored(at, TASKS, curves=None), {}),
        (lambda at: stored(at, TASKS, uneven, None), {"task": "Pendulum-v1", "metric": "worst_return"}),
        (lambda at: stored(at, TWO | {"metric": "worst_return", "direction": "minimize"}, uneven, None), {}),
        (lambda at: stored(at, "table2", advisor, None, ["seeds=3"]), {"condition": "r=0.8"}),
        (lambda at: driven(at, STUDY), {}),
        (lambda at: driven(at, STUDY | TASKS | {"arms": {"a": {}, "b": {"agent.epochs": 1}}}), {}),
    ],
)
def test_a_results_file_gives_what_its_sweep_gives(tmp_path, compare, make, options):
    sweep = make(tmp_path)
    path, expected = results(sweep), compare(sweep.name, **options)
    assert compare(path, **options) == expected
    shutil.rmtree(sweep.path / "runs")
    assert compare(path, **options) == expected


def test_conditions_that_were_added_later_stay_out_of_a_results_files_mean(tmp_path, compare):
    sweep = stored(tmp_path, "table2", advisor, None, ["seeds=2"])
    before, own = compare(sweep.name), sweep.arms
    sweep.update(extra_evaluations=[{"reliabilities": [0.33]}])
    sweep.adopt([variant for arm in own for variant in sweep.variants(arm)])
    fill(sweep, lambda arm, run: {"r=0.33": {"composite": 9.0}}, None)
    sweep.adopt(own)
    assert compare(results(sweep)) == before
    assert compare(results(sweep), condition="r=0.33")["arms"]["adaptive"]["mean"] == 9


def test_an_edited_results_file_is_read_as_edited(tmp_path, compare):
    path = results(stored(tmp_path, TWO | {"seeds": 2}, lambda *_: {"clean": {"return": 1.0}}, None))
    path.write_text(path.read_text().replace("slow,1,clean,return,1.0", "slow,1,clean,return,3.0"))
    assert compare(path)["arms"]["slow"]["mean"] == 2
    path.write_text(path.read_text() + "theirs,0,clean,return,7\n")
    found = compare(path)
    assert found["order"] == ["theirs", "slow", "=fast"] and "sweep.json" in found["warnings"][0]


def test_a_results_file_keeps_its_tasks_through_a_spreadsheet_or_says_that_it_has_lost_them(
    tmp_path, compare
):
    path = results(stored(tmp_path, TASKS, curves=None))
    text = path.read_text()
    path.write_text(text.replace(" ", "\xa0", 1).replace("\n", ",notes\n").replace(",", ";"))
    assert compare(path) == compare("made-up")
    path.write_text(text + "theirs,0,clean,return,7\n")
    assert 'since "theirs" names no task' in compare(path)["warnings"][0]


def test_a_results_file_on_its_own_has_its_tasks_and_test_arms_from_their_names(tmp_path, compare):
    for sweep in (stored(tmp_path, TASKS, curves=None), driven(tmp_path, STUDY | {"name": "study"})):
        found, expected = compare(shutil.copy(results(sweep), tmp_path / "mailed.csv")), compare(sweep.name)
        assert all(found[key] == expected[key] for key in ("tasks", "arms", "pairs", "overall", "by_task"))
        assert "sweep.json" in found["warnings"][1]
    sweep = stored(tmp_path, {"name": "versions", "arms": arms("ppo-v1", "ppo-v2")}, curves=None)
    assert compare(shutil.copy(results(sweep), tmp_path / "mailed.csv"))["order"] == ["ppo-v2", "ppo-v1"]


def test_two_sweeps_meet_on_the_tasks_that_they_share_and_keep_their_arms_apart(tmp_path, compare):
    old = stored(tmp_path, TASKS | {"name": "old"}, curves=None)
    new = stored(tmp_path, {"name": "new", "arms": {"slow": {"agent.lr": 0.1}}, "train": {"steps": 9}})
    found = compare("old", "new", baseline="old/slow")
    assert found["order"] == ["new/slow", "old/=fast", "old/slow"] and found["pairs"][0]["paired"]
    assert found["arms"]["old/slow"] == compare("old", task="CartPole-v1")["arms"]["slow"]
    assert "left out: Pendulum-v1" in found["warnings"][0] and "train.steps" in found["warnings"][1]
    assert compare(results(old), results(new), baseline="old/slow") == found


def test_results_files_with_other_seeds_add_up_and_a_sweep_meets_anyones_file(tmp_path, compare):
    paths = [results(stored(tmp_path, TWO | {"name": f"s{n}", "seeds": [n, n + 1]})) for n in (0, 2)]
    assert compare(*paths)["arms"]["slow"]["n"] == 4
    (tmp_path / "paper.csv").write_text("sac\n1\n2\n")
    assert compare("s0", tmp_path / "paper.csv")["arms"]["paper/sac"]["mean"] == approx(1.5)


def test_arms_that_each_set_their_own_environment_are_pointed_out(tmp_path, compare):
    stored(tmp_path, {"arms": {"pole": {}, "swing": {"env.id": "Pendulum-v1"}}}, curves=None)
    assert "different environments" in compare("made-up")["warnings"][0]


@pytest.mark.parametrize(
    ("other", "message"),
    [({"env": {"id": "Pendulum-v1"}}, "no task in common"), ({"metric": "worst_return"}, "--metric")],
)
def test_sweeps_that_measure_different_things_are_refused(tmp_path, compare, other, message):
    stored(tmp_path, {"name": "a"}, curves=None)
    stored(tmp_path, {"name": "b"} | other, curves=None)
    with pytest.raises(InputError, match=message):
        compare("a", "b")
