"""Timing two ways of doing one thing, and what is reported of it."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import torch


@dataclass(frozen=True)
class Comparison:
    work: str
    unit: str
    ours: float
    baseline: float
    details: dict[str, float] = field(default_factory=dict)

    @property
    def ratio(self) -> float:
        return self.ours / self.baseline


def median_seconds(*works: Callable[[], object], rounds: int) -> list[float]:
    """Time each work. They take turns, so that a change in load affects all alike. A first round is not counted."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(rounds + 1):
        for own, work in zip(times, works, strict=True):
            started = time.perf_counter()
            work()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            own.append(time.perf_counter() - started)
    return [statistics.median(own[1:]) for own in times]
