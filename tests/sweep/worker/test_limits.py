"""Hung runs, limits, resources, logs and stray processes."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest
from rich.console import Console

from tests.mirrored import client_for
from tests.servers import wait_for
from tests.sweep.driver.test_driver import alive
from tests.sweep.project import status
from tests.sweeps import command, finish, start, stored, trained
from tests.trainers.command.scripts import swept, write
from trustlab.errors import InputError
from trustlab.spec.load import load
from trustlab.store.files import Folder
from trustlab.store.run.records import Log
from trustlab.sweep.cluster.connection import connected
from trustlab.sweep.cluster.resources import Capacity
from trustlab.sweep.commands.dry_run import show_dry_run
from trustlab.sweep.driver import progress
from trustlab.sweep.driver.loop import run_sweep
from trustlab.sweep.messages import ignored_seeds
from trustlab.sweep.planning.jobs import cut, missing
from trustlab.trainers.function import Function

SPAWN = """
import os, subprocess, sys, time
def spawn():
    "A child, and a grandchild that has left its parent, its session and its process group."
    note = "import os, sys, time; open(sys.argv[1], 'a').write(f'{os.getpid()} '); time.sleep(900)"
    pids = os.environ["PIDS"]
    subprocess.Popen([sys.executable, "-c", note, pids], env={})
    detach = "import os; os.fork() and os._exit(0); os.setsid(); "
    subprocess.run([sys.executable, "-c", detach + note, pids])
    while not os.path.exists(pids) or len(open(pids).read().split()) < 2:
        time.sleep(0.02)
"""


@pytest.fixture
def spawned(tmp_path, monkeypatch):
    """A function that waits for `spawn`'s processes, and gives those that are still there."""
    monkeypatch.setenv("PIDS", str(pids := tmp_path.with_suffix(".pids")))

    def left():
        wait_for(lambda: pids.exists() and len(pids.read_text().split()) >= 2, "the children")
        return alive(
            [psutil.Process(pid) for pid in map(int, pids.read_text().split()) if psutil.pid_exists(pid)]
        )

    yield left
    for process in left():
        process.kill()


def function(folder, source, **keys):
    (folder / f"own_{folder.name}.py").write_text(source)
    (folder / "own.yaml").write_text(
        json.dumps({"agent": {"function": f"own_{folder.name}:train"}, "seeds": 1} | keys)
    )
    return folder / "own.yaml"


def errors(sweep):
    return [sweep.record(run).error for arm in sweep.arms for run in arm.runs]


@pytest.mark.slow
def test_a_script_that_only_prints_is_stopped_by_time_and_not_by_silence(tmp_path, spawned):
    source = SPAWN + "print('go')\nspawn()\nwhile True: print('busy'), time.sleep(0.1)"
    [error] = errors(swept(tmp_path, source, limits={"time": "5s", "silence": "4s"}))
    assert error.endswith("| busy\nStopped by limits.time: it ran for over 5.0 s.\n") and not spawned()


def test_a_script_that_finishes_leaves_nothing_running(tmp_path, spawned):
    assert errors(swept(tmp_path, SPAWN + "spawn(); print('return=1')")) == [None] and not spawned()


@pytest.mark.slow
def test_a_function_that_hangs_fails_alone_with_its_place_even_if_it_catches_exceptions(tmp_path, spawned):
    source = (
        SPAWN
        + """
def train(settings, seed):
    if seed == 1:
        spawn()
    while seed == 1:
        try:
            time.sleep(900)
        except Exception:
            pass
    return {"return": seed}
"""
    )
    sweep = trained(function(tmp_path, source, seeds=4, limits={"silence": 3}), tmp_path / "runs")
    assert [bool(error) for error in errors(sweep)] == [False, True, False, False] and not spawned()
    *_, place, reason = (line.strip() for line in errors(sweep)[1].splitlines() if line.strip(" ~^"))
    assert place == "time.sleep(900)" and reason == "Stopped by limits.silence: it was silent for over 3.0 s."


@pytest.mark.slow
def test_a_hung_environment_is_found_in_its_pack(tmp_path):
    (tmp_path / "hanging.py").write_text(
        "import time\ndef corrupt(rewards, *_, hang):\n    time.sleep(900 * hang)\n    return rewards"
    )
    env = {"id": "CartPole-v1", "corruption": {"name": "hanging:corrupt", "options": {"hang": 0}}}
    spec = {"env": env, "agent": {"rollout": 64}, "train": {"steps": 64}, "seeds": 1}
    (tmp_path / "pack.yaml").write_text(json.dumps(spec | {"grid": {"env.corruption.options.hang": [0, 1]}}))
    trained(tmp_path / "pack.yaml", tmp_path / "warm", ["env.corruption.options.hang=0"])
    assert len(cut(missing(stored(tmp_path / "pack.yaml", tmp_path / "runs")), 1)) == 1
    healthy, hung = errors(trained(tmp_path / "pack.yaml", tmp_path / "runs", ["limits.silence=3s"]))
    assert healthy is None and "in corrupt" in hung and "limits.silence" in hung


@pytest.mark.slow
def test_no_child_or_grandchild_of_a_script_outlives_a_killed_worker_or_sigterm(tmp_path, spawned):
    driver = start("run", write(tmp_path, SPAWN + "spawn(), time.sleep(900)"), cwd=tmp_path)
    try:
        children = spawned()
        next(each for child in children for each in child.parents() if "ray::" in each.name()).kill()
        wait_for(lambda: not alive(children), "the children to end", 60)
        children = wait_for(lambda: len(left := spawned()) == 2 and left, "another worker to take the run")
    finally:
        driver.terminate()
    assert finish(driver).returncode == 130
    wait_for(lambda: not alive(children), "the children to end", 60)


@pytest.mark.slow
def test_no_child_or_grandchild_of_a_function_outlives_a_killed_driver(tmp_path, spawned):
    spec = function(tmp_path, f"{SPAWN}def train(settings, seed):\n    spawn(), time.sleep(900)")
    driver = start("run", spec, cwd=tmp_path)
    children = spawned()
    driver.kill()
    assert finish(driver).returncode == -signal.SIGKILL and len(children) == 2
    wait_for(lambda: not alive(children), "the children to end", 60)


@pytest.mark.slow
def test_without_limits_a_silent_run_is_pointed_out_and_its_log_can_be_followed(tmp_path):
    go = tmp_path.with_suffix(".go")  # A run may not see what is added to its project.
    source = """
        import os, sys, time
        print("threads=" + os.environ["OMP_NUM_THREADS"])
        while "--seed=1" in sys.argv and not os.path.exists(os.environ["GO"]):
            time.sleep(0.1)
        print("reward=1")
    """
    spec = write(tmp_path, source, seeds=3, resources={"cpus": 2})
    hasty = "import trustlab.cli, trustlab.sweep.driver.progress as p; p.NOTICEABLE = 3; trustlab.cli.main()"
    driver = subprocess.Popen(
        [sys.executable, "-c", hasty, "run", spec],
        cwd=tmp_path,
        stdout=-1,
        stderr=-1,
        text=True,
        env=os.environ | {"GO": str(go), "TRUSTLAB_CPUS": "4"},
    )
    try:
        said = "".join(until(driver.stderr, "seed 1 has been silent"))
        wait_for(lambda: "seed 1 has been silent for" in status(tmp_path / "runs"), "its status")
        following = start("logs", "script", "--seed", 1, "--follow", cwd=tmp_path)
        assert following.stdout.readline() == "threads=2\n"
    finally:
        go.touch()
    assert following.stdout.read() == "reward=1\n" and finish(following).returncode == 0
    said += driver.stderr.read()
    assert said.count('has finished without the metric "return". It gave: threads, reward.') == 1
    assert "seems to ignore its seed" in said and finish(driver).returncode == 0


def until(lines, text):
    for line in lines:
        yield line
        if text in line:
            return
    raise AssertionError(f"it never said: {text}")


def test_a_run_that_keeps_printing_is_not_silent(tmp_path, monkeypatch):
    sweep, now = stored(write(tmp_path), tmp_path / "runs"), [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    watched = progress.Silence(sweep, ["run"])
    silent = []
    for now[0], printed in ((20, b"a"), (40, b"b"), (60, b""), (80, b"")):
        if printed:
            sweep.runs.add_to_log("run", Log(0, printed))
        silent.append(watched.noticeable())
    assert silent == [False, False, False, True] and str(watched) == "run has been silent for 40 s"


@pytest.mark.parametrize(
    ("value", "warned"), [("step", True), ("step + seed", False), ("500 + seed * hard", False)]
)
def test_seeds_that_give_identical_curves_are_pointed_out_but_not_a_ceiling(tmp_path, value, warned):
    source = f"""
def train(settings, seed):
    hard = settings["hard"]
    for step in (1, 2):
        yield {{"return": {value}}}"""
    sweep = trained(function(tmp_path, source, seeds=2, grid={"agent.hard": [0, 1]}), tmp_path / "runs")
    assert bool(list(ignored_seeds(sweep))) == warned


def test_limits_and_resources_are_no_part_of_an_id_and_read_as_people_write_them(tmp_path):
    plain = load(spec := write(tmp_path))
    limited = load(spec, ["limits={time: 1h30m, silence: 90 sec}", "resources={gpus: 0.25, memory: 2GiB}"])
    assert limited.arms[0].runs[0].id == plain.arms[0].runs[0].id
    assert (limited.outline.limits.time, limited.outline.limits.silence) == (5400, 90)
    assert limited.outline.resources.memory == 2**31
    for wrong in ("limits.time=soon", "limits.time=1:30", "resources.memory=2", "resources.gpus=1.5"):
        with pytest.raises(InputError, match=wrong.partition("=")[0]):
            load(spec, [wrong])


@pytest.mark.slow
def test_ray_counts_fractions_and_memory_and_what_no_node_has_is_refused(tmp_path, monkeypatch, shared_ray):
    spec = function(tmp_path, "def train(settings, seed): pass", seeds=8)

    def capacity(*assignments):
        sweep = stored(spec, tmp_path / "runs", assignments)
        return Capacity(sweep, missing(sweep))

    with connected(verbose=False):
        monkeypatch.delenv("RAY_ADDRESS")  # Or it would be taken for a cluster, which may grow.
        assert [capacity(f"resources.cpus={cpus}").workers() for cpus in (0.5, 2)] == [4, 1]
        for too_much in ("resources.cpus=3", "resources.gpus=64", "resources.memory=900TB"):
            with pytest.raises(InputError, match="no node has that: the largest has 2 CPUs"):
                capacity(too_much).check()
        monkeypatch.setattr(Function, "bytes_a_run", lambda self, run: 1e15)
        with pytest.raises(InputError, match=r"1e\+06 GB"):
            capacity().check()


@pytest.mark.slow
def test_a_cluster_that_gains_no_fitting_node_in_time_is_refused(tmp_path, capfd, shared_ray):
    spec = function(tmp_path, "def train(settings, seed): return {'return': seed}", seeds=2)
    with connected(verbose=False):
        with pytest.raises(InputError, match=r"the largest has 2 CPUs.* None came in 2\.0 s"):
            run_sweep(load(spec, ["resources.cpus=3", "resources.wait=2s"]), Folder(tmp_path / "runs"))
        assert "The sweep waits 2.0 s for one" in capfd.readouterr().err
        met = run_sweep(load(spec, ["resources.cpus=2", "resources.wait=0.01s"]), Folder(tmp_path / "runs"))
    assert met.counts["done"] == 2


@pytest.mark.parametrize("asked", ["resources.cpus=3", "resources.memory=900TB", "resources.cpus=2"])
def test_a_dry_run_foresees_what_this_machine_would_refuse(tmp_path, monkeypatch, capsys, asked):
    monkeypatch.setenv("TRUSTLAB_CPUS", "2")
    spec = load(function(tmp_path, "def train(settings, seed): pass"), [asked])
    show_dry_run(spec, Folder(tmp_path / "runs"), Console())
    assert ("would be refused" in capsys.readouterr().out) == (asked != "resources.cpus=2")


WANDB = """
program: train.py
method: random
metric: {name: score, goal: maximize}
run_cap: 4
early_terminate: {type: hyperband, min_iter: 2, max_iter: 2, eta: 2}
parameters:
  gain: {distribution: normal, mu: -1}
  seed: {values: [1, 2]}
"""
PRUNED = """
import argparse, time
parser = argparse.ArgumentParser()
parser.add_argument("--gain", type=float, required=True)
parser.add_argument("--seed", type=int)
given = parser.parse_args()
for epoch in range(1, 7):
    print(f"score={given.gain * epoch + given.seed / 100}")
open("model.txt", "w").write("trained")
"""


@pytest.mark.slow
def test_a_wandb_file_is_run_as_it_is_and_pruned_and_what_runs_write_is_in_mlflow(tmp_path, shared_ray):
    (tmp_path / "train.py").write_text(PRUNED)
    (tmp_path / "tuned.yaml").write_text(WANDB)
    assert (
        "python train.py --gain=-1.0 --seed=1\n"
        in command("run", "tuned.yaml", "--dry-run", cwd=tmp_path).stdout
    )
    done = command("run", "tuned.yaml", "--set", "search.test_seeds=3", cwd=tmp_path)
    assert done.returncode == 0 and "The winner is" in done.stdout, done.stderr
    assert done.stderr.count("is read as a W&B sweep file") == 1 and "Warning" not in done.stderr
    points = json.loads((tmp_path / "runs/tuned/study.json").read_text())["points"]
    points.sort(key=lambda point: point["settings"]["agent.gain"])
    assert [point["state"] for point in points] == ["pruned", "pruned", "complete", "complete"]
    for point, epochs in zip(points, (2, 2, 6, 6), strict=True):
        assert point["scores"][0]["value"] == pytest.approx(point["settings"]["agent.gain"] * epochs + 0.015)
    client = client_for(f"sqlite:///{tmp_path}/runs/mlflow.db")
    [experiment] = client.search_experiments(filter_string="name = 'tuned'")
    [run] = client.search_runs([experiment.experiment_id], "run_name = 'defaults-test · seed 1000'")
    assert "files/model.txt" in [each.path for each in client.list_artifacts(run.info.run_id, "files")]
    assert len(client.get_metric_history(run.info.run_id, "curve/score")) == 6
