"""Which photos each worker trains on, and when. It follows from the seed alone, so a run can resume at any step."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_SHUFFLE_WINDOW = 2048

Span = tuple[int, int]
"""A number of workers, and the steps that they took within one epoch."""


@dataclass(frozen=True)
class Share:
    """What is left of an epoch for one worker."""

    pieces: list[tuple[int, np.ndarray]]
    """Pairs of a shard's number and the rows to take from it, in the order in which they are read."""
    order: np.ndarray
    """order[n] is the place, among the rows as read, of the nth photo to train on. It is shuffled within a window."""


@dataclass(frozen=True)
class Order:
    """Deals the photos of each epoch to the workers."""

    shard_sizes: Sequence[int]
    batch_size: int
    steps: int
    """The steps in one epoch. To fill the last batch, the epoch's first photos come twice."""
    seed: int

    def share(self, epoch: int, spans: Sequence[Span], rank: int) -> Share:
        """Find the photos of an epoch that the worker `rank` has yet to train on. All workers get equally many.

        `spans` has an item for each number of workers that has trained on this epoch, the current one last.
        """
        rng, starts = np.random.default_rng([self.seed, epoch]), np.cumsum([0, *self.shard_sizes])
        shards = rng.permutation(len(self.shard_sizes))
        rows = np.concatenate([starts[shard] + rng.permutation(self.shard_sizes[shard]) for shard in shards])
        rows = np.resize(rows, self.steps * self.batch_size)
        for workers, taken in spans:
            # Each worker gets one run of what is left, so that only the shards at its ends are read twice.
            runs = rows.reshape(workers, -1)
            turns = np.arange(runs.shape[1]) + _SHUFFLE_WINDOW * rng.random(runs.shape)
            order = turns.argsort(1)[:, taken * self.batch_size // workers :]
            left = np.sort(order, 1)
            rows = np.take_along_axis(runs, left, 1)
        own = rows[rank]
        shard_of = np.searchsorted(starts, own, "right") - 1
        groups = np.split(np.arange(len(own)), np.flatnonzero(np.diff(shard_of)) + 1)
        pieces = [(int(shard_of[group[0]]), own[group] - starts[shard_of[group]]) for group in groups if len(group)]
        return Share(pieces, np.searchsorted(left[rank], order[rank]))
