import json
import os
import subprocess
import sys

import psutil

from tests.mirrored import assert_mirrored, client_for
from trustlab.places import PACKAGE
from trustlab.sweep.processes import free_port

JOB = """
source "$1/env"
ray job submit --working-dir . -- python -m trustlab run one.yaml --workspace "$2"
"""


def test_local_cluster_runs_a_plain_ray_job_on_loopback_and_stops_entirely(tmp_path):
    state, project, port = tmp_path / "state", tmp_path / "project", free_port()
    project.mkdir()
    (project / "trial.py").write_text("def train(settings, seed):\n    return {'return': seed}\n")
    (project / "one.yaml").write_text(
        "env: {id: CartPole-v1}\nagent: {function: 'trial:train'}\ntrain: {steps: 1}"
    )
    local = [sys.executable, PACKAGE.parent / "cluster/local.py"]
    ports = ["--port", str(free_port()), "--mlflow-port", str(port)]
    subprocess.run([*local, "start", "--cpus", "1", "--state", state, *ports], check=True)
    try:
        path = {"PATH": f"{sys.prefix}/bin:{os.environ['PATH']}"}
        subprocess.run(
            ["bash", "-ec", JOB, "job", state, tmp_path], cwd=project, env=os.environ | path, check=True
        )
        assert_mirrored(client_for(f"http://127.0.0.1:{port}"), tmp_path, "one")
        roots = [psutil.Process(pid) for pid, _ in json.loads((state / "processes.json").read_text())]
        family = [process for root in roots for process in (root, *root.children(recursive=True))]
        sockets = [
            (p.name(), c.laddr.ip) for p in alive(family) for c in p.net_connections() if c.status == "LISTEN"
        ]
        assert [socket for socket in sockets if not socket[1].endswith("127.0.0.1")] == []
    finally:
        subprocess.run([*local, "stop", "--state", state], check=True)
    assert alive(family) == []


def alive(processes):
    return [
        process for process in processes if process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    ]
