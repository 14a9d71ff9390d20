"""Keeping a machine's other users out of a web application on loopback, with a token as in Jupyter."""

import json
import secrets
from collections.abc import Mapping

from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

REFUSAL = (
    "This server needs its token. Open the link that `trustlab ui` printed, "
    "or give MLflow's client that link's token as MLFLOW_TRACKING_TOKEN.\n"
)

LANDING = """<!doctype html><link rel="icon" href="data:,"><script>
for (const [key, value] of Object.entries(%s)) localStorage[key] ??= JSON.stringify(value);
location.replace("/" + location.hash);
</script>"""
"""Takes the token out of the address."""


class Guard:
    """Passes on the requests that have the token: in the address, as a bearer token, or in a cookie.

    `answers` are paths that it answers itself, with that content. `preferences` are put in the storage of a
    browser that has none of its own.
    """

    def __init__(
        self,
        application: ASGIApp,
        token: str,
        answers: Mapping[str, bytes],
        preferences: Mapping[str, object],
    ) -> None:
        self._application, self._token, self._answers = application, token, answers
        self._landing = LANDING % json.dumps(preferences)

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
            response = HTMLResponse(self._landing, headers={"Referrer-Policy": "no-referrer"})
            response.set_cookie(cookie, self._token, httponly=True)
            return response
        answer = self._answers.get(request.scope["path"])
        return self._application if answer is None else Response(answer)

    def _matches(self, given: str | None) -> bool:
        return secrets.compare_digest((given or "").encode(errors="replace"), self._token.encode())
