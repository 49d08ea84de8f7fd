"""How a long import tells its progress."""

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

from tqdm import tqdm

T = TypeVar("T")


class Progress(Protocol):
    def __call__(self, items: Sequence[T], stage: str) -> Iterable[T]:
        """Pass the items on, and count them."""


def progress_bar(items: Sequence[T], stage: str) -> Iterable[T]:
    """Show a bar on a terminal, once the work has taken two seconds."""
    return iter(tqdm(items, stage, delay=2, leave=False, disable=None))
