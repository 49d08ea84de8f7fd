"""A photo's random numbers, and its captions as one row of tokens.

Each photo draws from its own generator, so a batch gives the same gradient however it is divided among workers
and micro-batches.
"""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from nocrek.data.example import Example
from nocrek.decoding.lexicon import END

Generators = Sequence[np.random.Generator]


def generators(examples: Sequence[Example], seed: Sequence[int]) -> Generators:
    """Make a generator for each photo, from `seed` and the photo's id."""
    return [np.random.default_rng([*seed, zlib.crc32(example.id.encode())]) for example in examples]


def uniform(rngs: Generators, shape: Sequence[int], device: torch.device) -> Tensor:
    """Draw numbers in [0, 1) as (photos, *shape), each photo's from its own generator."""
    return torch.from_numpy(np.stack([rng.random(shape, np.float32) for rng in rngs])).to(device)


def stacked(examples: Sequence[Example], device: torch.device) -> Tensor:
    """Stack the examples' regions as (photos, regions, width) in fp32. A copy from pinned memory does not block."""
    return torch.stack([example.regions.to(device, non_blocking=True) for example in examples]).float()


def some_captions(example: Example, most: int, rng: np.random.Generator) -> list[str]:
    return [example.captions[choice] for choice in rng.permutation(len(example.captions))[:most]]


class Packed(NamedTuple):
    """Each photo's captions, one after another in a padded row. Every tensor is (photos, n)."""

    inputs: Tensor
    positions: Tensor
    targets: Tensor
    captions: Tensor
    """Which of the photo's captions the token belongs to."""
    real: Tensor


def pack(captions: Sequence[Sequence[Sequence[int]]], positions: int, device: torch.device) -> Packed:
    """Pack each photo's captions, given as target tokens, for next-token prediction."""
    rows = [
        [
            (*triple, number, 1)
            for number, tokens in enumerate(per_photo)
            for triple in zip([END, *tokens], range(positions), tokens, strict=False)
        ]
        for per_photo in captions
    ]
    *columns, real = pad_sequence([torch.tensor(row) for row in rows], batch_first=True).to(device).unbind(-1)
    return Packed(columns[0], columns[1], columns[2], columns[3], real.bool())


def smoothed_loss(logits: Tensor, targets: Tensor, counted: Tensor, smoothing: float) -> Tensor:
    """Cross-entropy with label smoothing, averaged over each photo's counted tokens and then over photos.

    `logits` is (photos, n, tokens), and `targets` and `counted` are (photos, n).
    """
    log_probs = logits.log_softmax(-1)
    right = log_probs.gather(-1, targets[..., None])[..., 0]
    # Empty slots and replaced words have no probability, and get none from smoothing. A photo's tokens share them.
    anything = log_probs.masked_fill(logits[:, :1].isneginf(), 0).mean(-1)
    losses = -torch.lerp(right, anything, smoothing).masked_fill(~counted, 0)
    return (losses.sum(1) / counted.sum(1)).mean()
