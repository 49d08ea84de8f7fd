"""Carries rank 0's progress messages and estimates to the driver, and the driver's answer: whether to go on."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from nocrek.cluster.capacity import on_this_node


class _Channel:
    def __init__(self) -> None:
        self._waiting: asyncio.Queue[tuple[object, asyncio.Future[bool]]] = asyncio.Queue()
        self._answer: asyncio.Future[bool] | None = None

    async def ask(self, message: object) -> bool:
        answer = asyncio.get_running_loop().create_future()
        self._waiting.put_nowait((message, answer))
        return message is not None and await answer

    async def next(self, go_on: bool) -> object:
        """Answer the previous message, and wait for the next. None ends the channel."""
        if self._answer and not self._answer.done():
            self._answer.set_result(go_on)
        message, self._answer = await self._waiting.get()
        return message


def ask(channel: Any, message: object) -> bool:
    import ray

    return bool(ray.get(channel.ask.remote(message)))


@contextmanager
def message_channel(say: Callable[[Any], None]) -> Iterator[Any]:
    """Yield an actor whose messages go to `say`. If `say` raises, the workers stop after their epoch."""
    import ray

    channel = ray.remote(**on_this_node())(_Channel).remote()
    errors: list[BaseException] = []

    def relay() -> None:
        while (message := ray.get(channel.next.remote(not errors))) is not None:
            try:
                if not errors:
                    say(message)
            except BaseException as error:
                errors.append(error)

    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    try:
        yield channel
    finally:
        channel.ask.remote(None)
        thread.join()
    if errors:
        raise errors[0]
