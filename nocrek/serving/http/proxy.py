"""Middleware for Serve's HTTP proxy, which is the only process that reads from the clients' sockets."""

import asyncio

from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nocrek.serving.http.gate import refusal
from nocrek.serving.settings import IMPORT_PATH, LARGE_BODY, MAX_BODY

ENVIRONMENT = {"RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": f"{__name__}.middleware"}
"""Makes a proxy load this module. cluster/serve.yaml repeats it."""
_SHARES = 2 * MAX_BODY // LARGE_BODY


def middleware() -> list[Middleware]:
    return [Middleware(Throttle)]


class Throttle:
    """Leaves large bodies unread until there is memory for them. By itself, Serve reads every body at once.

    A request takes one share for each full 4 MB, so smaller ones never wait. The queue bounds their number.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app, self._shares, self._turn = app, asyncio.Semaphore(_SHARES), asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].startswith("/-/"):  # The proxy would answer these itself, without the token.
            return await refusal(404, "Not Found")(scope, receive, send)
        declared, size, held, is_open = int(Headers(scope=scope).get("content-length", 0)), 0, 0, True

        def release() -> None:
            nonlocal held, is_open
            for _ in range(held):
                self._shares.release()
            held, is_open = 0, False

        async def throttled() -> Message:
            nonlocal size, held
            if is_open and not held and max(declared, size) >= LARGE_BODY:
                async with self._turn:  # Or two requests could each hold a part of what both need.
                    while is_open and held < min(declared or MAX_BODY, MAX_BODY) // LARGE_BODY:
                        await self._shares.acquire()
                        held += 1
                if not is_open:  # It was answered while it waited.
                    release()
            message = await receive()
            size += len(message.get("body", b""))
            if scope["path"] == IMPORT_PATH and not message.get("more_body"):
                release()  # An import waits for its turn on disk.
            return message

        try:
            await self._app(scope, throttled, send)
        finally:
            release()
