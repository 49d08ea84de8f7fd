"""NOC-REK's masked words, and the text that its step 1 reads."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nocrek.decoding.lexicon import END
from nocrek.models.nocrek import ABSENT, MASK, NetworkConfig
from nocrek.training.objectives.packing import Packed, pack


def choose_masked(length: int, share: float, most: int, rng: np.random.Generator) -> list[int]:
    """Choose the places to mask: `share` of them, at least one and at most `most`."""
    return sorted(rng.choice(length, min(most, max(1, round(share * length))), replace=False).tolist())


def masked(tokens: Sequence[int], share: float, most: int, rng: np.random.Generator) -> list[int]:
    places = choose_masked(len(tokens), share, most, rng)
    return [MASK if place in places else token for place, token in enumerate(tokens)]


def pack_masked(
    captions: Sequence[Sequence[list[int]]], shown: Sequence[Sequence[list[int]]], positions: int, device: torch.device
) -> Packed:
    """Pack captions for masked-word training. `shown` is the input, and the loss counts where it has a mask."""
    packed = pack([[[*tokens, END] for tokens in per_photo] for per_photo in captions], positions, device)
    inputs = pack([[[*tokens, END] for tokens in per_photo] for per_photo in shown], positions, device).inputs
    return Packed(inputs, packed.positions, packed.inputs, packed.captions, packed.real & (inputs == MASK))


def step_one_text(caption: Sequence[int], tags: Sequence[int], config: NetworkConfig) -> Tensor:
    """Make step 1's text (L + N,): a masked caption and the tags, each cut or filled to its length."""
    parts = zip((caption, tags), config.step_one_text, strict=True)
    return torch.tensor([token for tokens, size in parts for token in [*tokens, *[ABSENT] * size][:size]])
