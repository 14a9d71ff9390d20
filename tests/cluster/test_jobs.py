"""Jobs on a head and two workers in network namespaces, with MLflow on PostgreSQL and a real S3 server."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.lab import Lab
from tests.mirrored import assert_mirrored, client_for
from tests.servers import PASSWORD, S3_KEYS, require, wait_for
from trustlab.places import PACKAGE
from trustlab.store.files import Folder
from trustlab.store.run.records import Runs

SPEC = """
name: poles
env: {id: "pole:make"}
agent: {preset: ppo, rollout: 32, minibatch: 32, epochs: 1, eval_episodes: 1}
train: {steps: 6400}
seeds: 4
"""

POLE = '''
import os
import time

import gymnasium


class Held(gymnasium.Wrapper):
    """Slow for as long as the test wants the sweep to stay unfinished."""

    def step(self, action):
        if os.path.exists(os.environ.get("HOLD", "")):
            time.sleep(0.03)
        return super().step(action)


def make():
    return Held(gymnasium.make("CartPole-v1"))
'''


@pytest.fixture(scope="module")
def lab(tmp_path_factory, new_database):
    tools = shutil.which("ip") and shutil.which("unshare") and os.geteuid() == 0
    require(
        tools and not subprocess.run(["unshare", "--net", "--mount", "true"]).returncode, "root and iproute2"
    )
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        lab.open(new_database())
        yield lab


@pytest.fixture
def project(tmp_path):
    (tmp_path / "poles.yaml").write_text(SPEC)
    (tmp_path / "pole.py").write_text(POLE)
    return tmp_path


def start(lab, folder, *command, **changes):
    environment = {name: value for name, value in (lab.environment() | changes).items() if value}
    return subprocess.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def submit(lab, folder, *arguments, **changes):
    return start(lab, folder, "trustlab", "submit", *arguments, "--address", lab.address, **changes)


def finish(process):
    output = process.communicate(timeout=600)[0]
    return process.returncode, output


@pytest.mark.parametrize("token", ["", "a-wrong-token"])
def test_submitting_without_the_token_says_where_to_get_it(lab, project, token):
    status, output = finish(submit(lab, project, "poles.yaml", "--workspace", "/runs", RAY_AUTH_TOKEN=token))
    assert status == 2
    assert "RAY_AUTH_TOKEN" in output
    assert "Traceback" not in output


def test_node_that_cannot_see_the_workspace_is_named_before_any_training(lab, project):
    status, output = finish(
        submit(lab, project, "poles.yaml", "--workspace", lab.private, "--set", "name=blind")
    )
    assert status == 1
    assert f"can't see {lab.private}/blind" in output
    assert "node worker" in output
    assert not Path(f"/proc/{lab.nodes['head'].pid}/root{lab.private}/blind/runs").exists()


def test_plain_ray_job_refuses_a_relative_workspace_and_reads_failed(lab):
    job = ["ray", "job", "submit", "--address", lab.address, "--working-dir", ".", "--"]
    status, output = finish(start(lab, PACKAGE.parent, *job, "python", "-m", "trustlab", "run", "table2"))
    assert status != 0
    assert "a relative workspace" in output
    assert "failed" in output


def test_job_gets_its_secret_unseen_and_reads_failed_if_one_run_raises(lab, project):
    key = f"s3same-{os.getpid()}-4711"  # Not in this file, which another test uploads.
    (project / "trial.py").write_text(
        "def train(config, seed):\n    print(config)\n"
        "    return {'return': config['api_key'].endswith('4711') / seed}\n"
    )
    (project / "raises.yaml").write_text(f"agent: {{function: 'trial:train', api_key: {key}}}\nseeds: 2")
    status, output = finish(submit(lab, project, "raises.yaml", "--workspace", project / "runs"))
    assert (status, "ZeroDivisionError" in output) == (1, True), output
    job = output.partition(" is job ")[2].split()[0]
    assert "failed" in finish(start(lab, project, "ray", "job", "status", job, "--address", lab.address))[1]
    assert ",1,clean,return,1.0" in (project / "runs/raises/results.csv").read_text()
    listed = finish(start(lab, project, "ray", "job", "list", "--address", lab.address))[1]
    kept = [path for top in (project / "runs", lab.folder) for path in top.rglob("*") if path.is_file()]
    assert job in listed and key not in output + listed and "raises.yaml" in {path.name for path in kept}
    assert [path for path in kept if key.encode() in path.read_bytes()] == []


@pytest.mark.long
def test_job_equals_a_local_run_though_one_node_is_killed_and_another_joins(lab, project, monkeypatch):
    for name, value in lab.s3.items():
        monkeypatch.setenv(name, value)
    workspace, hold = "s3://tests/runs", project / "hold"
    runs = Runs(Folder(workspace) / "poles")

    def training_on(*hosts):
        assert job.poll() is None, finish(job)[1]
        records = filter(None, map(runs.record, runs.folder.names()))
        return {record.host for record in records if record.steps} >= set(hosts)

    hold.touch()
    job = submit(lab, project, "poles.yaml", "--workspace", workspace, "--env", f"HOLD={hold}")
    local = start(lab, project, sys.executable, "-m", "trustlab", "run", "poles.yaml", TRUSTLAB_CPUS="1")
    wait_for(lambda: training_on("worker1", "worker2"), "both workers to checkpoint", 400)
    lab.kill("worker1")
    lab.start("worker3")
    wait_for(lambda: training_on("worker3"), "the new node to be used", 400)
    hold.unlink()
    (status, output), (local_status, local_output) = finish(job), finish(local)
    assert (status, local_status) == (0, 0), output + local_output
    assert Folder(workspace).read("poles/results.csv") == (project / "runs/poles/results.csv").read_bytes()

    client = client_for(lab.mlflow.url)
    mirrored = assert_mirrored(client, workspace, "poles")
    seed = mirrored["ppo · seed 0"].info
    assert seed.run_id in Folder(f"s3://tests/mlflow/{seed.experiment_id}").names()
    assert "report.html" in [file.path for file in client.list_artifacts(mirrored["report"].info.run_id)]
    shown = output + repr(mirrored) + Folder(workspace).read("poles/report.html").decode()
    assert [
        secret for secret in (PASSWORD, S3_KEYS["AWS_SECRET_ACCESS_KEY"], lab.token) if secret in shown
    ] == []

    ui = start(
        lab, project, "trustlab", "ui", "--workspace", workspace, MLFLOW_TRACKING_URI=lab.mlflow.url, **lab.s3
    )
    assert f"{lab.mlflow.url}/#/experiments/{seed.experiment_id}/runs" in finish(ui)[1]


SCRIPT = """
import os, pathlib, socket, time
meeting = pathlib.Path(os.environ["MEETING"])
(meeting / socket.gethostname()).touch()
while len(list(meeting.iterdir())) < 2:  # So that the runs are on two nodes.
    time.sleep(0.1)
pathlib.Path("model.txt").write_text(socket.gethostname())
print(f"return={open('data.txt').read()}{os.environ['TRUSTLAB_SEED']}")
"""


def test_a_script_is_swept_by_a_plain_ray_job_on_two_nodes(lab, project, tmp_path_factory, monkeypatch):
    for name, value in lab.s3.items():
        monkeypatch.setenv(name, value)
    for name in ("trustlab", "dashboards"):  # The nodes lack it.
        shutil.copytree(PACKAGE.parent / name, project / name, ignore=shutil.ignore_patterns("__pycache__"))
    (project / "train.py").write_text(SCRIPT)
    (project / "data.txt").write_text("7")
    (project / "script.yaml").write_text("agent: {command: python train.py}\nseeds: 2\nlimits: {time: 5m}")
    variables = json.dumps({"env_vars": {"MEETING": str(tmp_path_factory.mktemp("meeting"))}})
    job = [
        "ray",
        "job",
        "submit",
        "--address",
        lab.address,
        "--working-dir",
        ".",
        "--runtime-env-json",
        variables,
    ]
    sweep = ["python", "-m", "trustlab", "run", "script.yaml", "--workspace", "s3://tests/scripts"]
    status, output = finish(start(lab, project, *job, "--", *sweep))
    assert status == 0, output
    folder = Folder("s3://tests/scripts/script")
    assert [line.split(",")[-1] for line in folder.read("results.csv").decode().splitlines()[1:]] == [
        "70.0",
        "71.0",
    ]
    hosts = {folder.read(f"runs/{run}/files/model.txt") for run in (folder / "runs").names()}
    assert len(hosts) == 2 and all(host.startswith(b"worker") for host in hosts)
