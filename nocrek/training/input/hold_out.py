"""Sets some of the training photos aside for validation, without copying the shards."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nocrek.data.example import Example
from nocrek.data.shards import Split, read_shard

FEWEST_HELD_OUT = 10
"""CIDEr weighs words by how few photos have them, so with fewer photos it means nothing."""
_MOST_HELD_OUT = 500


@dataclass(frozen=True)
class Subset(Split):
    """Some of a split's photos."""

    rows: dict[str, np.ndarray]
    """Their rows, by the name of the shard."""

    def __len__(self) -> int:
        return sum(map(len, self.rows.values()))

    def captions(self) -> Iterator[str]:
        return (caption for example in self.examples() for caption in example.captions)

    def shards(self) -> Iterator[list[Example]]:
        for name, rows in self.rows.items():
            examples = read_shard(self.folder / name, self.manifest.shards[name])
            yield [examples[row] for row in rows]

    def part(self, index: int, parts: int) -> "Subset":
        """Take one of `parts` about equal parts."""
        numbers = np.array_split(np.arange(len(self)), parts)[index]
        return _subset(self, np.isin(np.arange(len(self)), numbers))


def shard_rows(split: Split) -> dict[str, np.ndarray]:
    """The rows that a split or a subset has of each shard."""
    if isinstance(split, Subset):
        return split.rows
    return {name: np.arange(size) for name, size in split.manifest.shards.items()}


def _subset(split: Split, chosen: np.ndarray) -> Subset:
    rows = shard_rows(split)
    masks = np.split(chosen, np.cumsum([len(numbers) for numbers in rows.values()])[:-1])
    kept = {name: numbers[mask] for (name, numbers), mask in zip(rows.items(), masks, strict=True) if mask.any()}
    return Subset(split.folder, split.manifest, kept)


def hold_out(split: Split, share: float) -> tuple[Split, Split | None]:
    """Divide a split at random into photos for training and for validation. A small one is not divided."""
    count = min(round(share * len(split)), _MOST_HELD_OUT)
    if count < FEWEST_HELD_OUT:
        return split, None
    # Not by the run's seed, so that runs and trials compare on the same photos.
    held = np.random.default_rng(0).permutation(len(split)) < count
    return _subset(split, ~held), _subset(split, held)
