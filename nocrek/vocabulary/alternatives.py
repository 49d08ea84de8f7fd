"""Tells which entries are other words for one thing in a photo, as "dog" and "beagle" or "apple" and "plum" are."""

from collections.abc import Sequence

import torch
from torch import Tensor

from nocrek.models.retrieval import POINTS
from nocrek.vocabulary.vocabulary import Vocabulary

_ALIKE = 0.28  # Two entries whose keys have more than this cosine, and that both fit a photo, mean one thing.
_ALIKE_TO_SUBJECT = 0.15  # Less will do for the best word that the model knows, which is most often the same thing.


def alternatives(vocabulary: Vocabulary, row: int, rows: Sequence[int], subject: int | None = None) -> list[int]:
    """List those of a photo's best `rows` whose keys are so like this row's that they may mean the same thing."""
    keys = [segment.keys.token[place].float() for segment, place in map(vocabulary.locate, (row, *rows))]
    return [
        other
        for other, key in zip(rows, keys[1:], strict=True)
        if other != row and key @ keys[0] > (_ALIKE_TO_SUBJECT if other == subject else _ALIKE)
    ]


def best_lead(vocabulary: Vocabulary, regions: Tensor, row: int, rival: int) -> float:
    """Return the most points by which an entry beats a rival in any of a photo's regions (regions, width).

    Where each of two entries leads somewhere, there are two things.
    """
    ours, theirs = (segment.keys.text[place].float() for segment, place in map(vocabulary.locate, (row, rival)))
    return POINTS * float(torch.mv(regions, ours - theirs).max())


def deficits(keys: Tensor, scores: Tensor) -> Tensor:
    """Return the points (photos, entries) by which each entry trails its best alternative, or 0 if it has none.

    `keys` are (photos, entries, width), and `scores` (photos, entries) may be -inf.
    """
    behind = (scores[:, None] - scores[..., None]).nan_to_num(0, 0, 0).clamp(min=0)
    return (behind * (keys @ keys.mT > _ALIKE)).amax(2)
