"""`trustlab ui`: MLflow on a workspace, and optuna-dashboard if it is installed.

Both listen on loopback, behind a token. They run in this process, so that no port is without its guard and
the token is in no command line.
"""

import html
import json
import logging
import os
import secrets
import signal
import socket
import sys
import tempfile
import threading
import time
import warnings
import webbrowser
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from starlette.datastructures import MutableHeaders, QueryParams
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose
from uvicorn.middleware.wsgi import WSGIMiddleware

from trustlab.errors import InputError, SweepError
from trustlab.extras import missing_extra
from trustlab.store import mirror
from trustlab.store.control.lock import lock_holder, lock_sweep
from trustlab.store.files import Folder
from trustlab.store.integrity import databases
from trustlab.store.mirror import view, workspace_database
from trustlab.store.mirror.address import (
    NO_TELEMETRY,
    cause,
    sqlite_url,
    tracking_uri,
    without_credentials,
)
from trustlab.store.mirror.connection import Connection
from trustlab.store.sweep import Sweep, sweep_names
from trustlab.sweep.messages import say

HOST, USUAL_PORT = "127.0.0.1", 5000

_LEAN = {
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "MLFLOW_MODEL_CATALOG_URI": "",  # It would be fetched from the internet.
}
_PREFERENCES = {
    "mlflow.workflowType_v1": "machine_learning",  # Or MLflow opens experiments in its view for GenAI.
    "mlflow.assistant.fab.autoOpenedOnFirstLoad_v1": True,  # Or its assistant takes a quarter of the page.
}
REFUSAL = (
    "This server needs its token. Open the link that `trustlab ui` printed, "
    "or give MLflow's client that link's token as MLFLOW_TRACKING_TOKEN.\n"
)

LANDING = """<!doctype html><link rel="icon" href="data:,"><script>
for (const [key, value] of Object.entries(%s)) localStorage[key] ??= JSON.stringify(value);
location.replace("/" + location.hash);
</script>"""
"""Takes the token out of the address, and sets the preferences of a browser that has none of its own."""


def serve(workspace: Folder, name: str | None = None, port: int | None = None) -> None:
    """Prints a link for each sweep, or for `name`, opens the first, and serves until Ctrl-C or SIGTERM."""
    names = [Sweep.open(workspace.location, name).name] if name else sweep_names(workspace)
    if not names:
        raise InputError(f"{workspace} holds no sweep yet: run one first, or name another with --workspace")
    mirror.check(workspace)
    if workspace.local and (problem := databases.damage(workspace.local / "optuna.db")):
        raise SweepError(f"{workspace}/optuna.db is {problem}: run any sweep again, which sets it aside")
    uri, studies, token = tracking_uri(workspace), _optuna_url(workspace), secrets.token_hex(24)
    served = without_credentials(uri).rstrip("/") + "/" if uri and uri.startswith("http") else None
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        listener = None if served else stack.enter_context(_listen(port))
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        experiments, servers = {each: _refresh(workspace, each) for each in names}, []
        if listener:
            answers = {databases.WHERE: os.fsencode(workspace.location)}
            servers.append(stack.enter_context(_serving(_mlflow(workspace, uri), listener, token, answers)))
        home = _home(listener, token) if listener else str(served)
        lines = [
            _line(Sweep.open(workspace.location, each, checked=False), home, found)
            for each, found in experiments.items()
        ]
        if studies and (message := missing_extra("dashboard", "Showing the studies")):
            print(message, file=sys.stderr)
        elif studies:
            other = stack.enter_context(_listen(0))
            servers.append(stack.enter_context(_serving(_optuna(studies), other, token, {})))
            lines.append(f"Optuna's studies\n  {_home(other, token)}")
        print("\n".join(lines), flush=True)
        if servers:
            stack.enter_context(_opened(view.link(home, experiments[names[0]], "arms")))
            print("Ctrl-C stops it.", file=sys.stderr)
            while all(server.is_alive() for server in servers):
                time.sleep(0.5)
            raise SweepError("the server has stopped by itself")


def _refresh(workspace: Folder, name: str) -> str:
    """Mirrors what MLflow lacks of a sweep, unless its driver is doing so. Gives its experiment's id."""
    try:
        with closing(Connection(workspace, name)) as link:
            experiment = link.experiment().id()
    except InputError:
        raise
    except Exception as error:
        raise SweepError(f"can't bring MLflow up to date with {name}: {cause(error)}") from None
    if lock_holder(workspace / name) is None:
        with lock_sweep(workspace / name, name), mirror.mirroring(workspace, name, say):
            pass
    return experiment


def _line(sweep: Sweep, home: str, experiment: str) -> str:
    counts = sweep.counts
    views = ["arms", "seeds"] + ["failed"] * bool(counts["failed"] + counts["diverged"])
    return "\n".join([sweep.name, *(f"  {key:<7}{view.link(home, experiment, key)}" for key in views)])


def _home(listener: socket.socket, token: str) -> str:
    return f"http://{HOST}:{listener.getsockname()[1]}/?token={token}"


def _optuna_url(workspace: Folder) -> str | None:
    own = workspace.local and workspace.local / "optuna.db"
    return os.environ.get("TRUSTLAB_OPTUNA_URL") or (sqlite_url(own) if own and own.exists() else None)


def _listen(wanted: int | None) -> socket.socket:
    """By default on the usual port, or else on any."""
    try:
        return socket.create_server((HOST, USUAL_PORT if wanted is None else wanted))
    except (OSError, OverflowError) as error:
        if wanted is None:
            return socket.create_server((HOST, 0))
        raise InputError(f"port {wanted} can't be used ({error}): choose another with --port") from None


def _mlflow(workspace: Folder, uri: str | None) -> Any:
    """The application that `mlflow server` runs, without its job runners."""
    os.environ.update(NO_TELEMETRY | _LEAN)
    from mlflow.server import constants

    store = uri or sqlite_url(f"{workspace}/{databases.MLFLOW}")
    os.environ[constants.BACKEND_STORE_URI_ENV_VAR] = os.environ[constants.REGISTRY_STORE_URI_ENV_VAR] = store
    artifacts = f"{workspace}/.mlflow" if uri else workspace_database.OTHER_EXPERIMENTS
    os.environ[constants.ARTIFACT_ROOT_ENV_VAR] = artifacts
    with warnings.catch_warnings(action="ignore"):  # Of what MLflow uses in Starlette.
        from mlflow.server.fastapi_app import app

    return partial(_with_reports, app)


async def _with_reports(application: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """A report opens as a page, where MLflow would have it saved. Its sandbox has no right to this server."""

    async def as_page(message: Any) -> None:
        if message["type"] == "http.response.start" and message["status"] == 200:
            headers = MutableHeaders(scope=message)
            headers["content-disposition"], headers["content-type"] = "inline", "text/html; charset=utf-8"
            headers["content-security-policy"] = "sandbox allow-scripts allow-downloads"
        await send(message)

    asked = scope["path"], QueryParams(scope["query_string"]).get("path")
    await application(scope, receive, as_page if asked == ("/get-artifact", "report.html") else send)


def _optuna(url: str) -> Any:
    import optuna_dashboard

    from trustlab.sweep.study.database import DatabaseError, open_url

    try:
        dashboard: Any = optuna_dashboard.wsgi(open_url(url))
    except DatabaseError as error:
        raise SweepError(str(error)) from None
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return WSGIMiddleware(dashboard)


@contextmanager
def _serving(
    application: Any, listener: socket.socket, token: str, answers: dict[str, bytes]
) -> Iterator[threading.Thread]:
    logging.getLogger("uvicorn").setLevel(logging.CRITICAL)
    guarded = TokenGuard(application, token, answers)
    # Its log of requests would hold the token.
    options: dict[str, Any] = {"log_config": None, "access_log": False, "timeout_graceful_shutdown": 2}
    server = uvicorn.Server(uvicorn.Config(guarded, lifespan="off", **options))
    thread = threading.Thread(target=server.run, args=([listener],), name="server", daemon=True)
    thread.start()
    try:
        yield thread
    finally:
        server.should_exit = True
        thread.join(3)


@contextmanager
def _opened(link: str) -> Iterator[None]:
    """Where there is a desktop. The browser gets a private file: any user can read its command line."""
    desktop = sys.platform == "darwin" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    with tempfile.TemporaryDirectory(prefix="trustlab-ui-") as folder:
        if (desktop and sys.stdout.isatty()) or os.environ.get("BROWSER"):
            page = Path(folder, "open.html")
            page.write_text(f'<meta http-equiv="refresh" content="0;url={html.escape(link)}">')
            threading.Thread(target=webbrowser.open, args=(page.as_uri(),), daemon=True).start()
        yield


class TokenGuard:
    """Keeps the machine's other users out, as Jupyter does.

    It passes on the requests that have the token: in the address, as a bearer token, or in a cookie.
    `answers` are paths that it answers itself, with that content.
    """

    def __init__(self, application: ASGIApp, token: str, answers: Mapping[str, bytes]) -> None:
        self._application, self._token, self._answers = application, token, answers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._route(HTTPConnection(scope))(scope, receive, send)

    def _route(self, request: HTTPConnection) -> ASGIApp:
        cookie = f"trustlab-{request.scope['server'][1]}"  # A browser shares cookies between ports.
        linked = self._matches(request.query_params.get("token"))
        bearer = self._matches(request.headers.get("authorization", "").removeprefix("Bearer "))
        # It also sends them for a page from another port, which may be another user's.
        own_page = request.headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        opened = request.headers.get("sec-fetch-dest") == "document" and request.scope.get("method") == "GET"
        origin = request.headers.get("origin", "").partition("://")[2]
        trusted = (own_page or opened) and origin in ("", request.headers.get("host"))
        trusted &= request.headers.get("origin") != "null"
        if not (linked or bearer or (trusted and self._matches(request.cookies.get(cookie)))):
            return PlainTextResponse(REFUSAL, 403) if request.scope["type"] == "http" else WebSocketClose()
        if linked and request.scope["path"] == "/":
            page = LANDING % json.dumps(_PREFERENCES)
            response = HTMLResponse(page, headers={"Referrer-Policy": "no-referrer"})
            response.set_cookie(cookie, self._token, httponly=True)
            return response
        answer = self._answers.get(request.scope["path"])
        return self._application if answer is None else Response(answer)

    def _matches(self, given: str | None) -> bool:
        return secrets.compare_digest((given or "").encode(errors="replace"), self._token.encode())
