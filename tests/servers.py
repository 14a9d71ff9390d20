"""Real PostgreSQL, S3, MLflow and Ray servers for tests, each started once and ended by its process id."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from cluster.local import free_port
from trustlab.sweep.cluster import internals

PASSWORD = "a-password-for-tests"
S3_KEYS = {"AWS_ACCESS_KEY_ID": "tests", "AWS_SECRET_ACCESS_KEY": "a-secret-key-for-tests"}


def require(found, what):
    """Skips the test without `found`, except in CI, which must skip nothing."""
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")
    return found


def _tried(condition):
    """A running sweep may remove a file or a folder while the condition looks through it."""
    with suppress(FileNotFoundError):
        return condition()


def wait_for(condition, what, seconds=240):
    """Gives the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := _tried(condition)):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.1)
    return value


def listens(host, port):
    with suppress(OSError), socket.create_connection((host, port), timeout=1):
        return True
    return False


def kill_tree(pid):
    """Kills a process and all that it started, as when its machine loses power."""
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        root.suspend()
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


class Server:
    """A process that is ready once it listens on `port`. It can be killed and started again."""

    def __init__(self, command, log, port, host="127.0.0.1", **options):
        self.command, self.log, self.port, self.host, self.options = command, log, port, host, options
        self.url = f"http://{host}:{port}"

    def start(self, wait=True):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, **self.options)
        if wait:
            self.wait()

    def wait(self):
        wait_for(lambda: listens(self.host, self.port) or self.process.poll() is not None, self.command)
        assert self.process.poll() is None, self.log.read_text()[-3000:]

    def kill(self):
        if self.process.poll() is None:
            kill_tree(self.process.pid)
        self.process.wait()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *error):
        self.kill()


@contextmanager
def postgres():
    """Gives a function that makes a new database and returns its URL, which holds a password."""
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    programs = Path(require(initdb, "PostgreSQL")).resolve().parent
    import psycopg

    user = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        folder, port = Path(scratch), free_port()
        (folder / "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, "nobody")
        init = [programs / "initdb", "data", "-U", "tests", "-A", "password", "--pwfile=password", "-N"]
        subprocess.run([*init, "-E", "UTF8"], cwd=folder, check=True, capture_output=True, **user)
        command = [programs / "postgres", "-D", "data", "-F", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        address = f"tests:{PASSWORD}@127.0.0.1:{port}"

        def new_database():
            name = f"tests_{uuid.uuid4().hex}"
            with psycopg.connect(f"postgresql://{address}/postgres", autocommit=True) as connection:
                connection.execute(f"CREATE DATABASE {name}")
            return f"postgresql+psycopg://{address}/{name}"

        with Server(command, folder / "log", port, cwd=folder, **user) as server:
            wait_for(lambda: "ready to accept" in server.log.read_text(), "PostgreSQL")
            try:
                yield new_database
            finally:
                server.process.send_signal(signal.SIGQUIT)  # Frees its shared memory, as a kill would not.
                server.process.wait()


@contextmanager
def s3(folder, host="127.0.0.1"):
    """Gives the environment that reaches a SeaweedFS server with the bucket `tests`."""
    weed = require(shutil.which("weed"), "SeaweedFS (`weed`)")
    from pyarrow.fs import S3FileSystem

    key, secret = S3_KEYS.values()
    identity = {
        "name": "tests",
        "credentials": [{"accessKey": key, "secretKey": secret}],
        "actions": ["Admin"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    command = [weed, "server", "-dir=.", f"-ip={host}", f"-ip.bind={host}", "-s3", "-s3.config=s3.json"]
    command += [
        "-master.volumeSizeLimitMB=64",
        "-volume.max=50",
        "-master.telemetry=false",
        "-master.peers=none",
    ]
    command += ["-s3.port.iceberg=0", *(f"-{name}={port}" for name, port in ports.items())]
    with Server(command, folder / "log", ports["s3.port"], host, cwd=folder) as server:
        files = S3FileSystem(
            access_key=key,
            secret_key=secret,
            region="us-east-1",
            endpoint_override=server.url,
            allow_bucket_creation=True,
        )

        def writable():
            with suppress(OSError):
                files.create_dir("tests")
                with files.open_output_stream("tests/ready") as file:
                    file.write(b"yes")
                return True
            return False

        wait_for(writable, "SeaweedFS")
        yield S3_KEYS | {"AWS_ENDPOINT_URL": server.url, "AWS_DEFAULT_REGION": "us-east-1"}


def mlflow_server(folder, database, artifacts, host="127.0.0.1", environment=None):
    port = free_port()
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        "--host",
        host,
        "--port",
        str(port),
        "--workers",
        "1",
    ]
    command += ["--backend-store-uri", database, "--artifacts-destination", str(artifacts)]
    lean = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    return Server(
        command, folder / "mlflow.log", port, host, cwd=folder, env=os.environ | lean | (environment or {})
    )


@pytest.fixture(scope="session")
def new_database():
    with postgres() as make:
        yield make


@pytest.fixture
def postgres_url(new_database):
    """An empty database of the test's own."""
    return new_database()


@pytest.fixture(scope="session")
def s3_environment(tmp_path_factory):
    with s3(tmp_path_factory.mktemp("s3")) as environment:
        yield environment


@pytest.fixture
def s3_workspace(s3_environment, monkeypatch):
    """An empty `s3://` address, which this process and its children can reach."""
    for name, value in s3_environment.items():
        monkeypatch.setenv(name, value)
    return f"s3://tests/{uuid.uuid4().hex}"


@pytest.fixture(scope="session")
def tracking_server(tmp_path_factory, new_database):
    """MLflow on PostgreSQL. A test that kills it starts it again."""
    folder = tmp_path_factory.mktemp("mlflow")
    with mlflow_server(folder, new_database(), folder / "artifacts") as server:
        yield server


HOLD_RAY = """
import json, os, sys, ray
from trustlab.sweep.cluster.connection import connected
with connected(verbose=False):
    reach = {name: os.environ[name] for name in ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN")}
    print(json.dumps(reach | {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}), flush=True)
    sys.stdin.read()
"""


@pytest.fixture(scope="session")
def ray_environment(tmp_path_factory):
    """The variables that reach a Ray with two cores, which is started as the embedded one is."""
    with subprocess.Popen(
        [sys.executable, "-c", HOLD_RAY],
        cwd=tmp_path_factory.mktemp("ray"),
        env=os.environ | {"TRUSTLAB_CPUS": "2"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as holder:
        yield json.loads(holder.stdout.readline()) | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@pytest.fixture
def shared_ray(ray_environment, monkeypatch):
    """This test's sweeps, here or by the command, join the session's Ray and start none of their own.

    Its workers have neither the test's working folder nor its environment variables.
    """
    for name, value in ray_environment.items():
        monkeypatch.setenv(name, value)
    internals.forget_token()
    yield
    internals.forget_token()
