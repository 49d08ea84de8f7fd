"""Runs batches on a replica's cores."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")
_MOST_LANES = 4


def _use_threads(count: int) -> None:
    torch.get_num_threads()  # Torch sets up each thread on first use, which would undo the next line.
    torch.set_num_threads(count)


class Lanes:
    """A lone request gets all the cores. Under load, each part of a batch gets cores of its own.

    Threads that share an operation wait for each other, so whenever one of Ray's processes takes a core, all stop.
    """

    def __init__(self, threads: int) -> None:
        self._count, self._running = min(threads, _MOST_LANES), 0
        self.whole = ThreadPoolExecutor(1, initializer=_use_threads, initargs=(threads,))
        self._parts = ThreadPoolExecutor(self._count, initializer=_use_threads, initargs=(threads // self._count,))

    async def run(self, work: Callable[[list[T]], list[R]], items: list[T], on_cpu: bool) -> list[R]:
        split = on_cpu and self._count > 1 and (self._running or len(items) >= self._count)
        pool, size = (self._parts, -(-len(items) // self._count)) if split else (self.whole, len(items))
        self._running += 1
        try:
            jobs = [pool.submit(work, items[start : start + size]) for start in range(0, len(items), size)]
            return [result for part in await asyncio.gather(*map(asyncio.wrap_future, jobs)) for result in part]
        finally:
            self._running -= 1
