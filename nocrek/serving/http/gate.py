"""Refuses a request before it costs anything: by who sent it, by the length of the queue, or by its size."""

import asyncio
import hmac
import json
from collections import Counter
from urllib.parse import unquote_to_bytes, urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nocrek.serving.access import is_loopback
from nocrek.serving.settings import MAX_BODY

_BODY_SECONDS = 120
_STORE_NOTHING = ("/v1/captions", "/v1/preview")
_STREAMED = "/v1/import"  # It saves its body to disk, within limits of its own.
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def refusal(status: int, cause: str) -> Response:
    return Response(json.dumps({"error": cause}), status, _HEADERS.get(status), "application/json")


class Gate:
    """ASGI middleware that checks each request, and counts those under way as "reads", "captions" and "writes"."""

    def __init__(self, app: ASGIApp, token: str, max_queue: int, under_way: Counter[str]) -> None:
        self._app, self._token, self._max_queue, self._under_way = app, token, max_queue, under_way

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        is_read = scope["method"] in ("GET", "HEAD", "OPTIONS")
        kind = "reads" if is_read else "captions" if scope["path"] in _STORE_NOTHING else "writes"
        headers = Headers(scope=scope)
        self._under_way[kind] += 1
        try:
            self._check_sender(kind, headers)
            _check_encoding(scope)
            if not is_read and self._under_way[kind] > self._max_queue:
                raise HTTPException(503, f"the queue is full: {self._max_queue} {kind} are under way; try again soon")
            if not is_read and scope["path"] != _STREAMED:
                receive = await _whole_body(headers, receive)
        except HTTPException as error:
            await refusal(error.status_code, error.detail)(scope, receive, send)
        else:
            await self._app(scope, receive, send)
        finally:
            self._under_way[kind] -= 1

    def _check_sender(self, kind: str, headers: Headers) -> None:
        host = headers.get("host", "").lower()
        # Another site can make its own name point at 127.0.0.1, and then passes the check of Origin.
        if not self._token and not is_loopback(_host_name(host)):
            raise HTTPException(403, "without NOCREK_TOKEN, the Host must be localhost or a loopback address")
        if kind == "reads":
            return
        origin = headers.get("origin")
        # Behind a proxy the Host may differ from what the browser saw, but then the browser vouches.
        vouched = headers.get("sec-fetch-site") == "same-origin"
        if origin is not None and origin.lower().partition("://")[2] != host and not vouched:
            raise HTTPException(403, "the Origin is another site's page, which may not use this server")
        scheme, _, given = headers.get("authorization", "").partition(" ")
        allowed = scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), self._token.encode())
        if kind == "writes" and self._token and not allowed:
            needed = "changing the knowledge needs the server's NOCREK_TOKEN as a bearer token"
            raise HTTPException(401, f"the token is wrong; {needed}" if given.strip() else needed)


def _check_encoding(scope: Scope) -> None:
    """Starlette puts U+FFFD for bytes such as those of caf%E9, which would garble a name."""
    try:
        unquote_to_bytes(scope["raw_path"] + b"?" + scope["query_string"]).decode()
    except UnicodeDecodeError as error:
        raise HTTPException(422, "the address is not percent-encoded UTF-8, in which é is %C3%A9") from error


def _host_name(header: str) -> str | None:
    try:
        return urlsplit(f"//{header}").hostname
    except ValueError:
        return None


async def _whole_body(headers: Headers, receive: Receive) -> Receive:
    """Read the body up to the size limit, and return a `receive` that replays it. Serve itself has no limit."""
    too_large = HTTPException(413, f"the body is larger than the limit of {MAX_BODY >> 20} MB")
    if int(headers.get("content-length", 0)) > MAX_BODY:
        raise too_large
    body, more = bytearray(), True
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            while more:
                message = await receive()
                if message["type"] != "http.request":
                    raise HTTPException(400, "the client left before the body was whole")
                body += message.get("body", b"")
                more = message.get("more_body", False)
                if len(body) > MAX_BODY:
                    raise too_large
    except TimeoutError as error:
        raise HTTPException(408, f"the body did not arrive within {_BODY_SECONDS} seconds") from error
    pending: list[Message] = [{"type": "http.request", "body": bytes(body)}]

    async def replay() -> Message:
        return pending.pop() if pending else await receive()

    return replay
