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
    target: float
    """For ours / baseline."""
    details: dict[str, float] = field(default_factory=dict)
    conditions_hold: bool = True
    """What the target asks beyond the ratio."""

    @property
    def ratio(self) -> float:
        return self.ours / self.baseline

    @property
    def met(self) -> bool:
        return self.ratio >= self.target and self.conditions_hold


def median_seconds(*works: Callable[[], object], rounds: int) -> list[float]:
    """They take turns, so that a change in the machine's load meets all alike. A first round warms them up."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(rounds + 1):
        for own, work in zip(times, works, strict=True):
            started = time.perf_counter()
            work()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            own.append(time.perf_counter() - started)
    return [statistics.median(own[1:]) for own in times]
