"""`trustlab ui`: MLflow on a workspace, and optuna-dashboard if it is installed. Both on loopback only."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from trustlab.errors import InputError, SweepError
from trustlab.extras import lacking
from trustlab.store import databases, mirror
from trustlab.store.claim import claim, holder
from trustlab.store.files import Folder
from trustlab.store.mirror import view
from trustlab.store.mirror.address import (
    DATABASE,
    NO_TELEMETRY,
    cause,
    sqlite_url,
    tracking_uri,
    without_credentials,
)
from trustlab.store.mirror.link import Link
from trustlab.store.sweep import Sweep, sweep_names
from trustlab.sweep.processes import HOST, end, families, free_port, listens

USUAL_PORT = 5000

# Addresses go through the environment: they may hold a password, and any user can read a command line.
_OPTUNA = (
    "import os, optuna_dashboard as d; d.run_server(os.environ['TRUSTLAB_OPTUNA_URL'], '{host}', {port})"
)


def serve(workspace: Folder, name: str | None = None, port: int | None = None) -> None:
    """Prints a link for each sweep, or for `name`, and serves until Ctrl-C or SIGTERM."""
    names = [Sweep.open(workspace.location, name).name] if name else sweep_names(workspace)
    if not names:
        raise InputError(f"{workspace} holds no sweep yet: run one first, or name another with --workspace")
    mirror.check(workspace)
    if workspace.local and (problem := databases.damage(workspace.local / "optuna.db")):
        raise SweepError(f"{workspace}/optuna.db is {problem}: run any sweep again, which sets it aside")
    uri, studies = tracking_uri(workspace), _optuna_url(workspace)
    served = without_credentials(uri).rstrip("/") if uri and uri.startswith("http") else None
    port = None if served else _port(port)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        experiments = {each: _refresh(workspace, each) for each in names}
        servers = [stack.enter_context(_mlflow(workspace, uri, port))] if port else []
        lines = [_line(each, served or f"http://{HOST}:{port}", found) for each, found in experiments.items()]
        if studies and (message := lacking("dashboard", "Showing the studies")):
            print(message, file=sys.stderr)
        elif studies:
            other = free_port()
            command = ["-c", _OPTUNA.format(host=HOST, port=other)]
            servers.append(stack.enter_context(_server(command, {"TRUSTLAB_OPTUNA_URL": studies}, other)))
            lines.append(f"Optuna's studies\n  http://{HOST}:{other}")
        print("\n".join(lines), flush=True)
        if servers:
            print("Ctrl-C stops it.", file=sys.stderr)
            while all(server.poll() is None for server in servers):
                time.sleep(0.5)
            raise SweepError("the server has stopped by itself")


def _refresh(workspace: Folder, name: str) -> str:
    """Mirrors what MLflow lacks of a sweep, unless its driver is doing so. Gives its experiment's id."""
    link = Link(workspace, name, trust_receipt=False)
    try:
        if holder(workspace / name) is None:
            with claim(workspace / name, name):
                for _ in link.steps(None, live=False):
                    pass
        return link.experiment_id()
    except InputError:
        raise
    except Exception as error:
        raise SweepError(f"can't bring MLflow up to date with {name}: {cause(error)}") from None
    finally:
        link.close()


def _line(name: str, server: str, experiment: str) -> str:
    return "\n".join(
        [name, *(f"  {key:<6}{view.link(server, experiment, key)}" for key in ("arms", "seeds"))]
    )


def _optuna_url(workspace: Folder) -> str | None:
    own = workspace.local and workspace.local / "optuna.db"
    return os.environ.get("TRUSTLAB_OPTUNA_URL") or (sqlite_url(own) if own and own.exists() else None)


def _port(wanted: int | None) -> int:
    """By default the usual one, or else any."""
    try:
        return free_port(USUAL_PORT if wanted is None else wanted)
    except (OSError, OverflowError) as error:
        if wanted is None:
            return free_port()
        raise InputError(f"port {wanted} can't be used ({error}): choose another with --port") from None


@contextmanager
def _mlflow(workspace: Folder, uri: str | None, port: int) -> Iterator[subprocess.Popen[bytes]]:
    """One worker and no job runners: a fifth of the usual memory, and it ends when told to."""
    settings = NO_TELEMETRY | {
        "MLFLOW_BACKEND_STORE_URI": uri or sqlite_url(f"{workspace}/{DATABASE}"),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "MLFLOW_MODEL_CATALOG_URI": "",  # It would be fetched from the internet.
    }
    command = ["-m", "mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1"]
    with _server([*command, "--no-serve-artifacts"], settings, port) as process:
        yield process


@contextmanager
def _server(arguments: list[str], settings: dict[str, str], port: int) -> Iterator[subprocess.Popen[bytes]]:
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [sys.executable, "-P", *arguments], env=os.environ | settings, stdout=log, stderr=log
        )
        try:
            while not listens(port):
                if process.poll() is not None:
                    log.seek(0)
                    output = without_credentials(log.read().decode(errors="replace"))
                    raise SweepError(f"the server did not start:\n{output[-1500:]}")
                time.sleep(0.1)
            yield process
        finally:
            end(families([process.pid]), grace=3)
