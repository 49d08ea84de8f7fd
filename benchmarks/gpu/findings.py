"""What a part of the GPU check is given, and what it reports."""

from dataclasses import dataclass

import torch
from torch import Tensor

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Setup:
    device: torch.device
    size: str
    """A key of `synthetic.SIZES`."""
    batch: int
    """Photos in a timed step."""
    rounds: int
    workers: int
    """ZeRO's processes, each with a GPU of its own."""
    encoder: str | None
    """A SigLIP checkpoint, or None for random weights."""


@dataclass(frozen=True)
class Finding:
    """A measured value. With a `limit` it is a check, which passes if the value is at most that."""

    name: str
    value: float
    limit: float | None = None

    @property
    def passed(self) -> bool:
        return self.limit is None or self.value <= self.limit  # NaN fails.


class Skipped(Exception):
    """This machine lacks what a part needs."""


def relative_error(found: Tensor, expected: Tensor) -> float:
    found, expected = found.detach().cpu().float(), expected.detach().cpu().float()
    return float((found - expected).square().sum().sqrt() / expected.square().sum().sqrt())
