"""A sweep as other processes meet it: detached, added to, looked at and stopped."""

import copy
import gc
import json
import os
import shutil
from contextlib import suppress

import psutil
import pytest

from tests.servers import wait_for
from tests.sweep.project import status
from tests.sweeps import command, stored, trained
from tests.trainers.command.scripts import write
from tests.trainers.test_imported import events
from trustlab import InputError
from trustlab.spec.load import load
from trustlab.store.control import requests
from trustlab.store.control.lock import lock_holder, lock_sweep
from trustlab.store.control.overview import Overview
from trustlab.store.files import Folder
from trustlab.sweep import outputs
from trustlab.sweep.driver import additions
from trustlab.sweep.planning.prepare import prepare

SCRIPT = """
import argparse, time
parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int)
parser.add_argument("--x", type=int)
given = parser.parse_args()
for step in (1, 2):
    print(f"step={step} return={given.x + given.seed}")
time.sleep(900 * (given.x == 9))
"""


def spec(folder, xs=(1,), **keys):
    return write(folder, SCRIPT, grid={"agent.x": xs}, **keys)


def offered(running, path, keep_runs=False):
    wanted = prepare(load(path), running.workspace)
    request = {"manifest": wanted.manifest.dump(), "live": True, "keep_runs": keep_runs}
    return additions.accept(running, json.loads(json.dumps(request)), "process 1")


def test_a_running_sweep_takes_new_runs_and_refuses_any_other_change(tmp_path):
    running = stored(spec(tmp_path, seeds=2), tmp_path / "runs")
    for keys, refusal in (
        ({"seeds": 2}, "adds no run"),
        ({"seeds": [1, 2, 3]}, "drops or changes 1 of its runs"),
        ({"seeds": 3, "metric": "loss"}, '"metric" can\'t change'),
    ):
        with pytest.raises(InputError, match=refusal):
            offered(running, spec(tmp_path, **keys))
    assert offered(running, spec(tmp_path, [1, 2], seeds=3)) == 4
    assert [(arm.name, arm.seeds) for arm in running.arms] == [("x=1", (0, 1, 2)), ("x=2", (0, 1, 2))]
    path = spec(tmp_path, [1, 2], seeds=4)
    (tmp_path / "train.py").write_text(f"{SCRIPT}# Edited.")
    with pytest.raises(InputError, match=r"train\.py changed since it began"):
        offered(running, path)
    assert offered(running, path, keep_runs=True) == 2


def test_packs_that_were_handed_out_keep_their_snapshot_when_runs_are_added(tmp_path):
    running = stored(spec(tmp_path, seeds=1), tmp_path / "runs")
    handed_out = copy.copy(running.project)
    offered(running, spec(tmp_path, seeds=2))
    gc.collect()
    assert running.project.place != handed_out.place and handed_out.copy_of("train.py").read_text() == SCRIPT


def test_a_request_is_answered_or_outlives_its_driver_and_leaves_no_file(tmp_path):
    with lock_sweep(folder := Folder(tmp_path), "sweep"):
        driver = lock_holder(folder)
        with requests.listening(folder, lambda request, reply: reply(lambda: {"twice": 2 * request["n"]})):
            assert requests.ask(folder, driver, {"n": 2}) == {"twice": 4}
    assert requests.ask(folder, driver, {"n": 2}) is None and folder.names() == [".driver.lock"]


def test_status_list_and_logs_load_no_plugin_until_the_folder_changes(tmp_path):
    sweep = trained(spec(tmp_path, seeds=2), tmp_path / "runs")
    outputs.save_overview(sweep)
    for words, shown in (
        (["status", "script"], "1.5"),
        (["list"], "finished"),
        (["logs", "script"], "return=1"),
    ):
        done = command(*words, cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})
        imported = {line.split()[-1] for line in done.stderr.splitlines()}
        assert shown in done.stdout and "rich" in imported and not imported & {"numpy", "pydantic"}
    shutil.rmtree(sweep.path / "runs" / sweep.arms[0].runs[0].id)
    assert Overview.read(sweep.folder) is None


@pytest.mark.slow
def test_old_logs_are_compared_with_a_detached_sweep_that_grows_until_it_is_stopped(tmp_path):
    def trustlab(*words, code=0):
        done = command(*words, cwd=tmp_path, env={"TRUSTLAB_CPUS": "2", "TRUSTLAB_CHECKPOINT_SECONDS": "0"})
        assert done.returncode == code, done.stderr
        return done.stdout + done.stderr

    def status_shows(*texts):
        wait_for(lambda: all(text in status(tmp_path / "runs", "script") for text in texts), texts)

    endless = {"waits": {"agent.x": 9}}
    path = write(tmp_path, SCRIPT, arms=endless, resources={"cpus": 3})
    assert "no node has that" in trustlab("run", path, "--detach", code=2)
    assert "in the background" in trustlab("run", write(tmp_path, SCRIPT, arms=endless), "--detach")
    driver = psutil.Process(lock_holder(Folder(tmp_path / "runs/script")).pid)
    try:
        assert os.getsid(driver.pid) == driver.pid
        write(tmp_path, SCRIPT, arms=endless | {"a": {"agent.x": 1}, "b": {"agent.x": 2}})
        assert "2 runs added" in trustlab("run", path)
        status_shows("script 3 2 1 0 0", "b 1 2", "9, at step 2")
        for seed in (0, 1):
            events(tmp_path / f"tb/ppo/seed{seed}", [(1, 0), (2, 5 + seed)])
        trustlab("import", "tb", "--name", "old", "--metric", "return")
        arms = json.loads(trustlab("compare", "old", "script", "--json"))["arms"]
        assert {name: arm["mean"] for name, arm in arms.items()} == {
            "old/ppo": 5.5,
            "script/a": 1,
            "script/b": 2,
        }
        [script] = (
            each
            for each in driver.children(recursive=True)
            if "train.py" in each.as_dict(["cmdline"], ())["cmdline"]
        )
        assert "Stopped script" in trustlab("stop", "script")
        assert not script.is_running()
        status_shows("script 3 2 0 0 0 stopped")
        assert "not running" in trustlab("stop", "script")
    finally:
        with suppress(psutil.NoSuchProcess):
            driver.kill()
