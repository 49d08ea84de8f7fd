"""Runs batches on a replica's cores."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from nocrek.common.hardware import use_threads

T = TypeVar("T")
R = TypeVar("R")
_MOST_LANES = 4


class Lanes:
    """Thread pools that divide a replica's cores.

    A lone request runs in `whole`, on all cores. Under load a batch is split, and each part gets cores of its own.
    That is faster, because threads that share an operation all wait whenever one of Ray's processes takes a core.
    """

    def __init__(self, threads: int) -> None:
        self._count, self._running = min(threads, _MOST_LANES), 0
        self.whole = ThreadPoolExecutor(1, initializer=use_threads, initargs=(threads,))
        self._parts = ThreadPoolExecutor(self._count, initializer=use_threads, initargs=(threads // self._count,))

    async def run(self, work: Callable[[list[T]], list[R]], items: list[T], on_cpu: bool) -> list[R]:
        """Call `work` on the items, whole or in parts, and return its results in their order."""
        split = on_cpu and self._count > 1 and (self._running or len(items) >= self._count)
        parts = -(-self._count // 2) if self._running else self._count  # A search is cheaper in a larger part.
        pool, size = (self._parts, -(-len(items) // parts)) if split else (self.whole, len(items))
        self._running += 1
        try:
            jobs = [pool.submit(work, items[start : start + size]) for start in range(0, len(items), size)]
            return [result for part in await asyncio.gather(*map(asyncio.wrap_future, jobs)) for result in part]
        finally:
            self._running -= 1
