"""How a long import tells its progress."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tqdm import tqdm

Progress = Callable[[Sequence[Any], str], Iterable[Any]]
"""Takes the items of a stage and its title. Passes the items on, and counts them."""


def progress_bar(items: Sequence[Any], stage: str) -> Iterable[Any]:
    """Show a bar on a terminal, once the work has taken two seconds."""
    return iter(tqdm(items, stage, delay=2, leave=False, disable=None))
