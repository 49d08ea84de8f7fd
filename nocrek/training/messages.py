"""How a run's first worker speaks to the driver, and hears whether to go on."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from nocrek.cluster.capacity import on_this_node


class _Channel:
    def __init__(self) -> None:
        self._waiting: asyncio.Queue[tuple[str | None, asyncio.Future[bool]]] = asyncio.Queue()
        self._answer: asyncio.Future[bool] | None = None

    async def ask(self, message: str | None) -> bool:
        answer = asyncio.get_running_loop().create_future()
        self._waiting.put_nowait((message, answer))
        return message is not None and await answer

    async def next(self, go_on: bool) -> str | None:
        """Answers the message before."""
        if self._answer and not self._answer.done():
            self._answer.set_result(go_on)
        message, self._answer = await self._waiting.get()
        return message


def ask(line: Any, message: str) -> bool:
    import ray

    return bool(ray.get(line.ask.remote(message)))


@contextmanager
def message_channel(say: Callable[[str], None]) -> Iterator[Any]:
    """Its messages go to `say`. If that raises, the workers stop after their epoch, and the error is raised here."""
    import ray

    line = ray.remote(**on_this_node())(_Channel).remote()
    errors: list[BaseException] = []

    def relay() -> None:
        while (message := ray.get(line.next.remote(not errors))) is not None:
            try:
                if not errors:
                    say(message)
            except BaseException as error:
                errors.append(error)

    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    try:
        yield line
    finally:
        line.ask.remote(None)
        thread.join()
    if errors:
        raise errors[0]
