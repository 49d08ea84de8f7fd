"""Refuses a request before it costs anything: by who sent it, by the length of the queue, or by its size."""

import asyncio
import json
import time
from collections import Counter
from urllib.parse import unquote_to_bytes

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nocrek.serving.access import Access
from nocrek.serving.settings import IMPORT_PATH, LARGE_BODY, MAX_BODY, MAX_IMPORT

_BODY_SECONDS = 120
_STORE_NOTHING = ("/v1/captions", "/v1/preview")


def refusal(status: int, cause: str, headers: dict[str, str] | None = None) -> Response:
    headers = {"Retry-After": "1"} if status == 503 else headers
    return Response(json.dumps({"error": cause}), status, headers, "application/json")


class Gate:
    """ASGI middleware that checks each request, and counts those under way as "reads", "captions" and "writes"."""

    def __init__(self, app: ASGIApp, access: Access, max_queue: int, under_way: Counter[str]) -> None:
        self._app, self._access, self._max_queue, self._under_way = app, access, max_queue, under_way

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        is_read = scope["method"] in ("GET", "HEAD", "OPTIONS")
        kind = "reads" if is_read else "captions" if scope["path"] in _STORE_NOTHING else "writes"
        headers = Headers(scope=scope)
        self._under_way[kind] += 1
        try:
            self._check_sender(scope["path"], is_read, headers)
            _check_encoding(scope)
            if not is_read:
                if self._under_way[kind] > self._max_queue:
                    cause = f"the queue is full: {self._max_queue} {kind} are under way; try again soon"
                    raise HTTPException(503, cause)
                receive = _limited(receive, int(headers.get("content-length", 0)), scope["path"] == IMPORT_PATH)
        except HTTPException as error:
            await refusal(error.status_code, error.detail, dict(error.headers or {}))(scope, receive, send)
        else:
            await self._app(scope, receive, send)
        finally:
            self._under_way[kind] -= 1

    def _check_sender(self, path: str, is_read: bool, headers: Headers) -> None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if not self._access.answers_to(host):
            cause = f"this server does not answer to the Host {host[:100]!r}; start it with --allow-host for that name"
            raise HTTPException(403, cause)
        # Behind a proxy the Host may differ from what the browser saw, but then the browser vouches.
        vouched = headers.get("sec-fetch-site") == "same-origin"
        if not is_read and origin is not None and origin.lower().partition("://")[2] != host and not vouched:
            raise HTTPException(403, "the Origin is another site's page, which may not use this server")
        is_public = is_read and (path in ("/", "/healthz") or path.startswith("/page/"))
        if not is_public and not self._access.admits(given := headers.get("authorization", "")):
            cause = f"{'the token is wrong; ' if given else ''}this server needs its NOCREK_TOKEN as a bearer token"
            # A browser that opens /docs can't send a bearer token, but it can ask for a password.
            scheme = 'Basic realm="nocrek"' if "text/html" in headers.get("accept", "") else "Bearer"
            raise HTTPException(401, cause, {"WWW-Authenticate": scheme})


def _check_encoding(scope: Scope) -> None:
    """Starlette puts U+FFFD for bytes such as those of caf%E9, which would garble a name."""
    try:
        unquote_to_bytes(scope["raw_path"] + b"?" + scope["query_string"]).decode()
    except UnicodeDecodeError as error:
        raise HTTPException(422, "the address is not percent-encoded UTF-8, in which é is %C3%A9") from error


def _limited(receive: Receive, declared: int, is_import: bool) -> Receive:
    """Wrap `receive` with limits on the body's size and time. An import may take any time, but not pause."""
    limit = MAX_IMPORT if is_import else MAX_BODY
    advice = "" if is_import else "; send several photos in parts, or a smaller copy of a single one"
    too_large = HTTPException(413, f"the body is larger than the limit of {limit >> 20:,} MB{advice}")
    if declared > limit:
        raise too_large
    size, deadline = 0, time.monotonic() + _BODY_SECONDS

    async def limited() -> Message:
        nonlocal size
        try:
            async with asyncio.timeout(_BODY_SECONDS if is_import else deadline - time.monotonic()):
                message = await receive()
        except TimeoutError as error:
            if not size and declared >= LARGE_BODY:  # The proxy has left it unread.
                raise HTTPException(503, "the server is busy with other large bodies; try again soon") from error
            raise HTTPException(408, f"the body did not arrive within {_BODY_SECONDS} seconds") from error
        if message["type"] != "http.request":
            raise HTTPException(400, "the client left before the body was whole")
        if (size := size + len(message.get("body", b""))) > limit:
            raise too_large
        return message

    return limited
