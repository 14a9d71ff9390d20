"""Whole sweeps by the real command, through Ray Tune, with real signals."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

import trustlab
from tests.network import packets_sent
from tests.servers import require, wait_for
from tests.sweeps import ADVISOR, command, finish, start, trained
from trustlab.api import open_stored

SMALL_TABLE = ["table2", "--set", "seeds=2", "--set", "train.steps=3200"]


def family(process):
    with suppress(psutil.NoSuchProcess):
        return set(psutil.Process(process.pid).children(recursive=True))
    return set()


def alive(processes):
    def runs(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return [process for process in processes if runs(process)]


def mlflow(workspace, query):
    with closing(sqlite3.connect(workspace / "mlflow.db")) as database:
        return database.execute(query).fetchall()


def files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def write_spec(folder, spec):
    (folder / "spec.yaml").write_text(json.dumps(spec))
    return folder / "spec.yaml"


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """A small Table 2 from an empty folder and an empty home, with its processes and sockets noted."""
    folder, home = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("home")
    process = start("run", *SMALL_TABLE, cwd=folder, env={"HOME": str(home)})
    processes, addresses = set(), set()

    def look():
        processes.update(family(process))
        for each in alive(processes):
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                ends = [end for socket in each.net_connections() for end in (socket.laddr, socket.raddr)]
                addresses.update(end.ip for end in ends if end)
        return process.poll() is not None

    wait_for(look, "the sweep to end", 600)
    return finish(process), folder, home, alive(processes), addresses


def test_one_command_prints_table_2_and_says_where_the_results_are(watched):
    result, folder, *_ = watched
    assert result.returncode == 0, result.stderr
    assert all(
        word in result.stdout for word in ("heuristic", "0.637", str(folder / "runs/table2/results.csv"))
    )
    assert "runs done" in result.stderr and "runs done" not in result.stdout and "\x1b" not in result.stderr
    assert [path.name for path in folder.iterdir()] == ["runs"]
    assert (folder / "runs/table2/report.html").stat().st_size > 10_000
    assert mlflow(folder / "runs", "select name from experiments where name = 'table2'")


def test_tune_gives_the_results_that_one_process_does(watched, tmp_path):
    alone = trained("table2", tmp_path, SMALL_TABLE[2::2])
    assert (watched[1] / "runs/table2/results.csv").read_text() == (alone.path / "results.csv").read_text()


def test_the_embedded_ray_stays_on_loopback_and_leaves_nothing_behind(watched):
    _, _, home, left, addresses = watched
    assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert not left and {path.name for path in home.iterdir()} <= {".cache"}


def test_running_a_finished_sweep_again_trains_nothing_and_logs_nothing(watched):
    first, folder, *_ = watched
    counts = "select (select count(*) from runs), (select count(*) from metrics)"
    before = files(folder / "runs/table2/runs"), mlflow(folder / "runs", counts)
    again = command("run", *SMALL_TABLE, cwd=folder, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert (again.returncode, again.stdout) == (0, first.stdout)
    assert before == (files(folder / "runs/table2/runs"), mlflow(folder / "runs", counts))
    assert not {"ray", "torch", "mlflow"} & {line.split()[-1] for line in again.stderr.splitlines()}


@pytest.mark.slow
def test_no_packet_leaves_a_machine_that_has_a_route_out(tmp_path):
    spec = write_spec(tmp_path, ADVISOR | {"seeds": 1})
    assert packets_sent([sys.executable, "-m", "trustlab", "run", spec], tmp_path) == 0


@pytest.mark.slow
def test_a_sweep_survives_a_kill_and_ctrl_c_and_ends_as_if_undisturbed(tmp_path):
    spec = ADVISOR | {"train": {"steps": 800_000}, "seeds": 2}
    arguments, workspace = ("run", write_spec(tmp_path, spec), "--workspace", tmp_path / "w"), tmp_path / "w"

    def reached():
        with suppress(trustlab.InputError):
            sweep = open_stored("small", workspace)
            return sum(record.steps for run in sweep.arms[0].runs if (record := sweep.record(run)))
        return 0

    process = start(*arguments, env={"TRUSTLAB_CHECKPOINT_SECONDS": "0", "TRUSTLAB_CPUS": "1"})
    assert "to do" in process.stderr.readline()
    second = command(*arguments)
    assert second.returncode == 2 and f"already being run by process {process.pid}" in second.stderr
    wait_for(reached, "a checkpoint")
    started = family(process)
    process.kill()
    assert finish(process).returncode == -signal.SIGKILL
    wait_for(lambda: not alive(started), "Ray to end with its driver", 30)

    # The first checkpoint is not due for an hour, so whatever is stored was stored on the signal.
    before, process = reached(), start(*arguments, env={"TRUSTLAB_CHECKPOINT_SECONDS": "3600"})
    assert any("runs done" in line for line in process.stderr)
    started = family(process)
    os.killpg(process.pid, signal.SIGINT)  # A terminal signals the whole group.
    stopped = finish(process)
    assert stopped.returncode == 130 and "run the same command again" in stopped.stderr
    assert "Traceback" not in stopped.stderr and reached() > before
    assert "stopped" in command("status", "--workspace", workspace).stdout
    assert not mlflow(workspace, "select 1 from runs where status = 'RUNNING'")
    wait_for(lambda: not alive(started), "Ray to end with its driver", 30)

    assert command(*arguments, env={"TRUSTLAB_CPUS": "1"}).returncode == 0
    undisturbed = trained(spec, tmp_path / "calm")
    assert (workspace / "small/results.csv").read_text() == (undisturbed.path / "results.csv").read_text()
    assert not mlflow(workspace, "select 1 from metrics group by run_uuid, key, step having count(*) > 1")
    assert mlflow(workspace, "select count(*) from tags where key = 'mlflow.parentRunId'") == [(2,)]


FRAGILE = """
import ctypes, os, signal
def train(settings, seed):
    if not os.path.exists(FIXED):
        if seed == 0:
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
            ctypes.PyDLL(None).sleep(900)  # With the GIL, so that no exception can stop it.
        if seed == 1:
            raise ValueError("seed 1 is cursed")
        if seed == 2:
            os._exit(1)
    return {"return": seed}
"""


@pytest.mark.slow
def test_a_run_that_hangs_raises_or_kills_its_worker_fails_alone_and_is_retried(tmp_path, shared_ray):
    (tmp_path / "fragile.py").write_text(f"FIXED = {str(tmp_path / 'fixed')!r}{FRAGILE}")
    spec = {"name": "f", "env": "CartPole-v1", "agent": {"function": "fragile:train"}, "train": {"steps": 1}}
    arguments = "run", write_spec(tmp_path, spec | {"seeds": 5, "limits": {"silence": "3s"}})
    first = command(*arguments, cwd=tmp_path)
    assert first.returncode == 1 and first.stderr.count("ValueError: seed 1 is cursed") == 1
    assert "would not end" in first.stderr and "line 7 in train" in first.stderr
    assert "worker process died" in first.stderr
    assert list(trustlab.load("f", tmp_path / "runs").results.value.fillna(-1)) == [-1, -1, -1, 3, 4]
    assert "seed 1 failed: ValueError: seed 1 is cursed" in command("status", "f", cwd=tmp_path).stdout
    (tmp_path / "fixed").touch()
    second = command(*arguments, cwd=tmp_path)
    assert second.returncode == 0 and "3 runs to do (2 more are already stored)" in second.stderr


NOTEBOOK = """
import os, signal, sys, threading, ray, trustlab
from trustlab.sweep.cluster.connection import connected

def sweep(seeds):
    spec = {"name": "n", "env": "trustlab/Advisor-v0", "agent": "random", "train": {"steps": 1}}
    return trustlab.run(spec | {"seeds": seeds}, workspace="w").results.seed.nunique()

handler = signal.getsignal(signal.SIGINT)
assert sweep(1) == 1 and not ray.is_initialized() and signal.getsignal(signal.SIGINT) is handler
with connected(verbose=False):
    assert sweep(2) == 2 and ray.is_initialized()
assert "RAY_AUTH_TOKEN" not in os.environ and "wandb" not in sys.modules
"""


@pytest.mark.slow
def test_python_runs_sweeps_one_after_another_and_on_a_ray_that_is_already_started(tmp_path):
    done = subprocess.run([sys.executable, "-c", NOTEBOOK], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


IMPATIENT = """
from trustlab import cli
from trustlab.store.mirror import background
background.PATIENCE /= 5  # For MLflow's database, which is on the full disk too.
cli.main()
"""


@pytest.mark.slow
def test_a_full_disk_is_named_and_the_sweep_goes_on_once_there_is_room(tmp_path):
    require(os.geteuid() == 0 and Path("/proc/mounts").exists(), "root on Linux, to mount a small disk")
    script = """mkdir w; mount -t tmpfs -o size=4m tmpfs w; head -c 3950k /dev/zero > w/filler
        "$@"; echo "first: $?" >&2; mount -o remount,size=64m w; "$@" && cp w/small/results.csv ."""
    inside = [sys.executable, "-c", IMPATIENT, "run", write_spec(tmp_path, ADVISOR), "--workspace", "w"]
    shown = subprocess.run(
        ["unshare", "--mount", "bash", "-c", script, "-", *inside],
        cwd=tmp_path,
        env=os.environ | {"TRUSTLAB_CPUS": "1"},
        capture_output=True,
        text=True,
    )
    first = shown.stderr.partition("first: 1")[0]
    assert shown.returncode == 0 and "first: 1" in shown.stderr, shown.stderr
    assert "No space left on device" in first.splitlines()[-1] and "Traceback" not in first
    assert (tmp_path / "results.csv").read_text() == (
        trained(ADVISOR, tmp_path).path / "results.csv"
    ).read_text()
