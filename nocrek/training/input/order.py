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
    text_shards: int = 0
    """How many of the shards, the last ones, hold captions without photos."""
    text_shares: Sequence[float] = ()
    """For each epoch, the part of it that they make up."""

    def _rows(self, epoch: int, starts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """List an epoch's rows, numbered through all shards, in the order in which they are read."""
        size, photo_shards = self.steps * self.batch_size, len(self.shard_sizes) - self.text_shards

        def shuffled(shards: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            order = rng.permutation(shards)
            return np.concatenate([starts[shard] + rng.permutation(self.shard_sizes[shard]) for shard in order])

        photos = shuffled(np.arange(photo_shards), rng)
        if not self.text_shards:
            return np.resize(photos, size)
        # Each epoch goes on in the texts where the last one stopped, so none comes twice before all have come once.
        *before, count = (int(share * size) for share in self.text_shares[:epoch])
        texts = shuffled(np.arange(photo_shards, len(self.shard_sizes)), np.random.default_rng(self.seed))
        parts = np.resize(photos, size - count), texts.take(sum(before) + np.arange(count), mode="wrap")
        run = max(self.shard_sizes)  # They take turns by whole shards, more or less, so that few are read twice.
        turns = [(np.arange(len(part)) // run + 0.5) / max(1, -(-len(part) // run)) for part in parts]
        return np.concatenate(parts)[np.concatenate(turns).argsort(kind="stable")]

    def share(self, epoch: int, spans: Sequence[Span], rank: int) -> Share:
        """Find the photos of an epoch that the worker `rank` has yet to train on. All workers get equally many.

        `spans` has an item for each number of workers that has trained on this epoch, the current one last.
        """
        rng, starts = np.random.default_rng([self.seed, epoch]), np.cumsum([0, *self.shard_sizes])
        rows = self._rows(epoch, starts, rng)
        for workers, taken in spans:
            # Each worker gets one run of what is left, so that only the shards at its ends are read twice.
            runs = rows.reshape(workers, -1)
            turns = np.arange(runs.shape[1]) + _SHUFFLE_WINDOW * rng.random(runs.shape)
            order = turns.argsort(1)[:, taken * self.batch_size // workers :]
            left = np.sort(order, 1)
            rows = np.take_along_axis(runs, left, 1)
        dealt = rows[rank]
        shard_of = np.searchsorted(starts, dealt, "right") - 1
        groups = np.split(np.arange(len(dealt)), np.flatnonzero(np.diff(shard_of)) + 1)
        pieces = [(int(shard_of[group[0]]), dealt[group] - starts[shard_of[group]]) for group in groups if len(group)]
        return Share(pieces, np.searchsorted(left[rank], order[rank]))
