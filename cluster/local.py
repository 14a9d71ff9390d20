"""A Ray head, its workers and an MLflow server on this machine, on loopback.

    python cluster/local.py start --workers 2 --cpus 4
    source ~/.cache/trustlab/cluster/env
    trustlab submit table2 --address $RAY_API_SERVER_ADDRESS
    python cluster/local.py stop

`stop` ends the processes that `start` began, and no other Ray's.
"""

import json
import os
import secrets
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from cyclopts import App

from trustlab.places import cache
from trustlab.subprocesses import end, families
from trustlab.sweep.cluster.resources import cores

HOST = "127.0.0.1"
RAY_ON_LOOPBACK = f"""
from ray._private import ray_constants, services
from ray.scripts.scripts import main
ray_constants.ENABLE_RAY_CLUSTER = True
services.get_node_ip_address = lambda address=None: "{HOST}"
main()
"""
"""The setting that keeps Ray on loopback also forbids workers. This is `ray` without that refusal."""

app = App(help=__doc__, help_format="plaintext")


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


@app.command
def start(
    *, workers: int = 1, cpus: int = 0, port: int = 8265, mlflow_port: int = 5000, state: Path | None = None
):
    """Start the cluster.

    Parameters
    ----------
    workers
        Worker nodes. The head only drives.
    cpus
        Cores for each worker. By default this machine's are shared out.
    port
        Ray's dashboard, which takes the jobs.
    mlflow_port
        The MLflow server.
    state
        The folder for the token, the logs and MLflow's data. By default in trustlab's cache.
    """
    state = _folder(state)
    if _processes(state):
        sys.exit(f"A cluster from {state} is running already: stop it first.")
    for taken in filter(listens, (port, mlflow_port)):
        sys.exit(f"Port {taken} is in use: choose others with --port and --mlflow-port.")
    (state / "token").write_text(secrets.token_hex(32))
    (state / "processes.json").write_text("[]")
    # Without this file in its home, Ray asks cloud metadata addresses which cloud it is on.
    (state / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    for_clients = {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": str(state / "token"),
        "RAY_API_SERVER_ADDRESS": f"http://{HOST}:{port}",
        "MLFLOW_TRACKING_URI": f"http://{HOST}:{mlflow_port}",
    }
    (state / "env").write_text("".join(f"export {k}={shlex.quote(v)}\n" for k, v in for_clients.items()))
    gcs, cpus = free_port(), cpus or max(cores() // max(workers, 1), 1)
    mlflow = f"mlflow server --host {HOST} --port {mlflow_port} --workers 1 --backend-store-uri sqlite:///mlflow.db"
    ray = f"ray start --block --node-ip-address {HOST} --dashboard-agent-listen-port 0"
    head = f"{ray} --head --port {gcs} --dashboard-host {HOST} --dashboard-port {port} --num-cpus 0"
    try:
        servers = [_launch(state, "mlflow", mlflow, for_clients), _node(state, "head", head, for_clients)]
        worker = f"{ray} --address {HOST}:{gcs} --num-cpus {cpus}"
        servers += [_node(state, f"worker{number + 1}", worker, for_clients) for number in range(workers)]
        _wait(state, servers, lambda: listens(mlflow_port) and listens(port))
    except BaseException:
        stop(state=state)
        raise
    print(f"Ray is at http://{HOST}:{port} and MLflow at http://{HOST}:{mlflow_port}. To use them:")
    print(f"  source {shlex.quote(str(state / 'env'))}")


@app.command
def stop(*, state: Path | None = None):
    """Stop the cluster. MLflow's data stays in the state folder."""
    processes = _processes(_folder(state))
    end(processes, grace=5)
    print(f"Stopped {len(processes)} processes.")


def _folder(state: Path | None) -> Path:
    state = (state or cache() / "cluster").absolute()
    state.mkdir(parents=True, exist_ok=True)
    state.chmod(0o700)
    return state


def _launch(state: Path, name: str, command: str, settings: dict[str, str]) -> subprocess.Popen:
    environment = {
        key: value for key, value in os.environ.items() if key not in ("RAY_ADDRESS", "RAY_AUTH_TOKEN")
    }
    environment |= settings | {
        "HOME": str(state),
        "TRUSTLAB_CACHE": str(cache()),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",  # A job's `python`.
        "PYTHONUNBUFFERED": "1",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_worker_niceness": "0",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    del environment["RAY_API_SERVER_ADDRESS"]
    program, *arguments = command.split()
    if program == "ray":  # Nodes that share this folder would delete each other's copy of a job's files.
        arguments += ["--temp-dir", tempfile.mkdtemp(prefix="ray-")]
    with (state / f"{name}.log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, *(["-c", RAY_ON_LOOPBACK] if program == "ray" else ["-m", program]), *arguments],
            cwd=state,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    begun = [process.pid, psutil.Process(process.pid).create_time()]
    (state / "processes.json").write_text(json.dumps([*_begun(state), begun]))
    return process


def _node(state: Path, name: str, command: str, settings: dict[str, str]) -> subprocess.Popen:
    """Tried three times, since Ray gives up when a busy machine takes 15 s to start a node's agent."""
    for _ in range(3):
        node = _launch(state, name, command, settings)
        while node.poll() is None:
            if "Ray runtime started" in (state / f"{name}.log").read_text():
                return node
            time.sleep(0.2)
    sys.exit(f"The {name} did not start: see the logs in {state}.")


def _begun(state: Path) -> list[list]:
    file = state / "processes.json"
    return json.loads(file.read_text()) if file.exists() else []


def _processes(state: Path) -> list[psutil.Process]:
    """With their descendants. A process that began at another time has only inherited the number."""
    found = []
    for pid, created in _begun(state):
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            if abs(process.create_time() - created) < 2 and process.status() != psutil.STATUS_ZOMBIE:
                found.append(pid)
    return families(found)


def _wait(state: Path, servers: list[subprocess.Popen], ready) -> None:
    while not ready():
        if any(server.poll() is not None for server in servers):
            sys.exit(f"A server did not start: see the logs in {state}.")
        time.sleep(0.2)


if __name__ == "__main__":
    app()
