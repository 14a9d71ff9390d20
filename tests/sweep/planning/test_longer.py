"""Raising `train.steps`, and runs whose numbers change on the way."""

import shutil
import sys

import numpy as np
import pytest
from rich.console import Console

from tests.project_files import make
from tests.sweeps import ADVISOR, stored, trained
from trustlab.errors import InputError, Notice
from trustlab.spec.load import load
from trustlab.store.files import Folder
from trustlab.sweep.commands.dry_run import show_dry_run
from trustlab.sweep.planning.jobs import missing, needed
from trustlab.sweep.worker.pack import train_here

SMALL = {"rollout": 64, "epochs": 1, "hidden": [8], "eval_every": 200}
POLE = {"name": "s", "env": "CartPole-v1", "agent": SMALL, "seeds": 2}
SWING = POLE | {"env": "Pendulum-v1"}
REPLAY = {"hidden": [8], "warmup": 50, "minibatch": 8, "eval_every": 200}
COUNTER = """
import os, pathlib

def count(settings, seed):
    path = pathlib.Path(os.environ["TRUSTLAB_RUN_DIR"], "total")
    done, total = map(float, path.read_text().split()) if path.exists() else (0, seed)
    with open(settings["calls"], "a") as calls:
        calls.write(f"{done:.0f}-{settings['steps']} ")
    total += (settings["steps"] - done) * settings["rate"]
    path.write_text(f"{settings['steps']} {total}")
    return {"return": total, "steps": settings["steps"]}
"""
SCRIPT = """
import sys, counter

steps, seed, calls = sys.argv[1:4]
print("return=", counter.count({"steps": int(steps), "rate": 1, "calls": calls}, int(seed))["return"], sep="")
"""


def at(spec, steps, **train):
    return spec | {"train": {"steps": steps, **train}}


def snapshots(sweep):
    return [sweep.runs.snapshot(run.id) for run in sweep.arms[0].runs]


def dry_run(spec, workspace):
    console = Console(width=400)
    with console.capture() as capture:
        show_dry_run(load(spec), Folder(workspace), console)
    return capture.get()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "train"),
    [
        (POLE | {"agent": SMALL | {"lr_decay": False}}, {}),
        (POLE, {"horizon": 2000}),
        (POLE | {"agent": SMALL | {"schedule": {"clip": [1, 0.1]}}}, {"horizon": 600}),
        (
            POLE
            | {"env": {"id": "Pendulum-v1", "corruption": "phased"}, "agent": SMALL | {"preset": "sd-ppo"}},
            {"horizon": 900},
        ),
        (ADVISOR, {"horizon": 3000}),
        (POLE | {"agent": REPLAY | {"preset": "dqn"}}, {"horizon": 900}),
        (SWING | {"agent": REPLAY | {"preset": "td3", "update_every": 7}}, {"horizon": 900}),
        (SWING | {"agent": REPLAY | {"preset": "sac", "update_every": 7, "keep_buffer": True}}, {}),
    ],
)
def test_a_longer_run_goes_on_from_the_shorter_and_equals_a_fresh_one(tmp_path, spec, train):
    short = trained(at(spec, 300, **train), tmp_path / "raised")
    before = short.results
    longer = stored(at(spec, 900, **train), tmp_path / "raised")
    assert all(job.reached >= 300 and job.start for job in missing(longer))
    assert train_here(longer) == {}
    fresh = trained(at(spec, 900, **train), tmp_path / "fresh")
    assert longer.results.equals(fresh.results)
    for ours, theirs in zip(snapshots(longer), snapshots(fresh), strict=True):
        assert ours.curves.get("return") == theirs.curves.get("return")
        for key in ("policy", "learner"):
            np.testing.assert_equal(ours.state.get(key), theirs.state.get(key))
        assert ours.curves == theirs.curves or not train
    again = stored(at(spec, 300, **train), tmp_path / "raised")
    assert not missing(again) and again.results.equals(before)


@pytest.mark.slow
def test_a_dry_run_says_what_goes_on_and_why_the_rest_cannot(tmp_path):
    arms = {"flat": {"agent.lr_decay": False}, "decaying": {}}
    trained(at(POLE | {"arms": arms}, 300), tmp_path)
    text = dry_run(at(POLE | {"arms": arms}, 900), tmp_path)
    assert "2 runs will go on from the stored runs of 300 steps" in text
    assert '2 runs can\'t go on from the stored runs of 300 steps: "agent.lr_decay" followed' in text


@pytest.mark.slow
def test_a_dry_run_of_a_longer_study_speaks_of_its_stored_points(tmp_path):
    trained(at(POLE, 300), tmp_path)
    study = POLE | {"search": {"agent.lr": [3e-4, 1e-3]}}
    assert "2 runs can't go on from the stored runs of 300 steps" in dry_run(at(study, 900), tmp_path)


def test_training_past_the_horizon_of_a_decaying_rate_is_pointed_out(tmp_path):
    with pytest.warns(Notice, match=r"agent\.lr_decay"):
        stored(at(POLE, 900, horizon=300), tmp_path)


@pytest.mark.slow
def test_a_finished_run_goes_on_under_a_horizon_of_its_own_length(tmp_path):
    trained(at(ADVISOR, 320), tmp_path)
    assert "curriculum" in dry_run(at(ADVISOR, 640), tmp_path)
    assert not missing(stored(at(ADVISOR, 320, horizon=320), tmp_path))
    assert {job.reached for job in missing(stored(at(ADVISOR, 640, horizon=320), tmp_path))} == {320}


@pytest.mark.slow
def test_steps_that_round_to_the_same_rollout_need_no_training(tmp_path):
    trained(at(POLE, 300, horizon=900), tmp_path)
    longer = trained(at(POLE, 310, horizon=900), tmp_path)
    assert longer.counts["done"] == 2 and [each.steps for each in snapshots(longer)] == [320, 320]


@pytest.mark.slow
def test_a_damaged_shorter_run_is_passed_over(tmp_path):
    short = trained(at(POLE, 300, horizon=900), tmp_path / "raised")
    (short.path / "runs" / short.arms[0].runs[0].id / "checkpoint.npz").write_bytes(b"cut")
    longer, fresh = (trained(at(POLE, 600, horizon=900), tmp_path / name) for name in ("raised", "fresh"))
    assert longer.results.equals(fresh.results)


@pytest.mark.slow
def test_a_change_takes_effect_at_its_step_and_no_sooner(tmp_path):
    def parameters(sweep):
        return snapshots(sweep)[0].state["policy"]["parameters"]

    frozen = trained(at(POLE, 640, changes=[{"at": 320, "agent.lr": 1e-30}]), tmp_path)
    half = stored(at(POLE, 320, horizon=640), tmp_path)
    assert not missing(half) and needed(half) < needed(frozen)
    np.testing.assert_allclose(parameters(frozen), parameters(half), atol=1e-20)
    same = trained(at(POLE, 640, changes=[{"at": 320, "agent.lr": 3e-4}]), tmp_path)
    plain = trained(at(POLE, 640), tmp_path / "plain")
    assert (parameters(same) == parameters(plain)).all() and (parameters(same) != parameters(half)).any()


@pytest.fixture
def counter(tmp_path, monkeypatch):
    monkeypatch.chdir(make(tmp_path / "a/b/project", {"counter.py": COUNTER, "script.py": SCRIPT}))
    agent = {"function": "counter:count", "rate": 1, "calls": str(tmp_path / "calls")}
    return {"name": "s", "agent": agent, "seeds": [7]}


def test_a_function_goes_on_in_a_copy_of_its_folder_only_under_a_horizon(tmp_path, counter):
    for train in ({}, {"horizon": 100}):
        scores = [trained(at(counter, n, **train), tmp_path).results["value"][0] for n in (10, 30)]
        assert scores == [17, 37]
    assert (tmp_path / "calls").read_text() == "0-10 0-30 0-10 10-30 "


def test_a_script_goes_on_in_a_copy_of_its_folder_under_a_horizon(tmp_path, counter):
    script = counter | {
        "agent": {"command": f"{sys.executable} script.py {{steps}} {{seed}} {tmp_path}/calls"}
    }
    scores = [trained(at(script, n, horizon=100), tmp_path).results["value"][0] for n in (10, 30, 10)]
    assert scores == [17, 37, 17] and (tmp_path / "calls").read_text() == "0-10 10-30 "


def test_a_lost_parent_is_trained_again_and_a_failed_one_fails_its_child(tmp_path, counter):
    sweep = trained(at(counter, 30, changes=[{"at": 10, "agent.rate": 2}]), tmp_path)
    shutil.rmtree(sweep.path / "runs" / sweep.arms[0].runs[0].id)
    (sweep.path / "runs" / sweep.arms[0].runs[0].parent.id / "checkpoint.npz").unlink()
    sweep.forget()
    assert "lost its checkpoint" in next(iter(train_here(sweep).values()))
    assert train_here(sweep) == {} and sweep.results["value"][0] == 57
    counter["agent"]["rate"] = None
    broken = stored(at(counter, 30, changes=[{"at": 10, "agent.rate": 2}]), tmp_path)
    assert "TypeError" in train_here(broken)[broken.arms[0].runs[0].id] and broken.counts["failed"] == 1


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (at(POLE, 600, changes=[{"at": 600, "agent.lr": 1}]), "before 600"),
        (at(POLE, 600, changes=[{"at": 300}, {"at": 200}]), "after 300"),
        (at(POLE, 600, changes=[{"agent.lr": 1}]), 'needs "at"'),
        (at(POLE, 600, changes=[{"at": 300, "agent.rollout": 128}]), "can't change on the way"),
        (at(POLE, 600, changes=[{"at": 300, "agent.lr": -1}]), "agent.lr"),
        (at(POLE | {"agent": {"rllib": "PPO"}}, 600, horizon=900), '"train.horizon" is of no use'),
    ],
)
def test_what_cannot_go_on_is_refused(spec, message):
    with pytest.raises(InputError, match=message):
        load(spec)
