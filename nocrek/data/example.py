"""One photo of a prepared split."""

from dataclasses import dataclass, field

from torch import Tensor


@dataclass(frozen=True)
class Example:
    id: str
    captions: list[str]
    tags: list[str]
    regions: Tensor
    """(regions, width) in fp16."""
    boxes: list[list[float]] = field(default_factory=list)
    """Empty, or the corners of each tag."""
    detected: list[str] = field(default_factory=list)
    domain: str = ""
