"""Sends an export, and bounds what downloads that stall can hold.

Serve takes a reply as fast as it is sent, and holds whatever the client has not read. So only a few exports are
under way at once, and a large one counts until its client has hung up.
"""

import asyncio
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from nocrek.errors import Unavailable

MAX_DOWNLOADS = 2
_WAIT_SECONDS = 20
_STALL_SECONDS = 3600
_CHUNK = 1 << 20


class Download(Response):
    """`write` makes the file, once one of the `slots` is free."""

    def __init__(
        self, write: Callable[[str], Awaitable[object]], slots: asyncio.Semaphore, name: str, media_type: str
    ) -> None:
        super().__init__(headers={"Content-Disposition": f'attachment; filename="{name}"'}, media_type=media_type)
        self._write, self._slots = write, slots

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await asyncio.wait_for(self._slots.acquire(), _WAIT_SECONDS)
        except TimeoutError as error:
            raise Unavailable(f"{MAX_DOWNLOADS} exports are being downloaded; try again soon") from error
        try:
            if await self._send_file(send) > _CHUNK:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_STALL_SECONDS):
                        while (await receive())["type"] != "http.disconnect":
                            pass
            await send({"type": "http.response.body"})
        finally:
            self._slots.release()

    async def _send_file(self, send: Send) -> int:
        with tempfile.TemporaryDirectory(prefix="nocrek-export-") as folder:
            path = Path(folder, "export")
            await self._write(str(path))
            size = path.stat().st_size
            # With these, a client knows when it has everything, and hangs up.
            self.headers.update({"Content-Length": str(size), "Connection": "close"})
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            with path.open("rb") as file:
                while chunk := await asyncio.to_thread(file.read, _CHUNK):
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
            return size
