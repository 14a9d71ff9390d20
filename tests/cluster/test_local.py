import json
import os
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from cluster.local import free_port
from tests.mirrored import assert_mirrored, client_for
from trustlab.places import PACKAGE

JOB = "ray job submit --working-dir . -- python -m trustlab run one.yaml --workspace"
QUIET_JOB = """
import os
from trustlab.sweep.cluster import submit
client, job = submit._send(os.environ["RAY_API_SERVER_ADDRESS"], "quiet", "echo begun; sleep 60", ".", {})
submit.PATIENCE = 8
submit._follow(client, job)
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    state, port = tmp_path_factory.mktemp("state"), free_port()
    local = [sys.executable, PACKAGE.parent / "cluster/local.py"]
    ports = ["--port", str(free_port()), "--mlflow-port", str(port)]
    subprocess.run([*local, "start", "--cpus", "1", "--state", state, *ports], check=True)
    roots = [psutil.Process(pid) for pid, _ in json.loads((state / "processes.json").read_text())]

    def family():
        return alive([process for root in roots for process in (root, *root.children(recursive=True))])

    yield SimpleNamespace(state=state, mlflow=f"http://127.0.0.1:{port}", family=family)
    processes = family()
    subprocess.run([*local, "stop", "--state", state], check=True)
    assert alive(processes) == []


def start(cluster, folder, *command, **options):
    """In a shell that has read the cluster's `env`."""
    shell = ["bash", "-ec", 'source "$0/env"; exec "$@"', cluster.state, *command]
    path = {"PATH": f"{sys.prefix}/bin:{os.environ['PATH']}"}
    return subprocess.Popen(shell, cwd=folder, env=os.environ | path, text=True, **options)


def alive(processes):
    return [
        process for process in processes if process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    ]


@pytest.mark.slow
@pytest.mark.long
def test_local_cluster_runs_a_plain_ray_job_on_loopback(cluster, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    (project / "trial.py").write_text("def train(settings, seed):\n    return {'return': seed}\n")
    (project / "one.yaml").write_text(
        "env: {id: CartPole-v1}\nagent: {function: 'trial:train'}\ntrain: {steps: 1}"
    )
    assert start(cluster, project, *JOB.split(), tmp_path).wait() == 0
    assert_mirrored(client_for(cluster.mlflow), tmp_path, "one")
    sockets = [
        (p.name(), c.laddr.ip) for p in cluster.family() for c in p.net_connections() if c.status == "LISTEN"
    ]
    assert [socket for socket in sockets if not socket[1].endswith("127.0.0.1")] == []


@pytest.mark.slow
@pytest.mark.long
def test_following_a_job_ends_when_the_head_goes_silent(cluster, tmp_path):
    (tmp_path / "follow.py").write_text(QUIET_JOB)
    follower = start(cluster, tmp_path, "python", "follow.py", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert "begun\n" in follower.stdout, follower.stderr.read()
    frozen = [process for process in cluster.family() if "JobHead" in " ".join(process.cmdline())]
    assert frozen
    try:
        for process in frozen:
            process.suspend()
        assert "Read timed out" in follower.communicate(timeout=50)[1]
    finally:
        follower.kill()
        for process in frozen:
            process.resume()
