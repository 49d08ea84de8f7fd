"""Picks the few of very many entries that are worth a full score: by one cosine a key, where that takes 28."""

import torch
from torch import Tensor

from nocrek.models.packed import Product
from nocrek.models.retrieval import POINTS, Keys

_LIKELIEST = 1024
_KEYS_A_PRODUCT = 8192  # So that no large copy in fp32 is made.


class Shortlist:
    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._parts = [(Product(), text) for text in keys.text.split(_KEYS_A_PRODUCT)]
        for product, text in self._parts if keys.text.is_cpu else ():
            product.pack(text.float(), torch.zeros(len(text)))  # A second copy, but read four times as fast.

    def rows(self, regions: Tensor) -> Tensor:
        """Return the likely rows (photos, n) for regions (photos, regions, width). All hold the known words."""
        keys, summaries = self._keys, (regions[:, 0] + regions.mean(1)) / 2
        cosines = torch.cat([product(summaries, text) for product, text in self._parts], 1)
        rough = (POINTS * cosines + keys.text_offset).masked_fill(~keys.new, torch.inf)
        return rough.topk(min(_LIKELIEST + int((~keys.new).sum()), len(keys.new)), sorted=False).indices
