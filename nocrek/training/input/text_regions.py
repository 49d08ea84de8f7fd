"""Makes up regions for captions that have no photo, so that they train a model as photos do.

A ridge regression, fitted on the real photos, maps the captions' embedding to the regions that are likely. To those is
added what the map misses of a similar real photo. Without that noise, the model would learn to read details that no
photo's features hold.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from statistics import median_high

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from nocrek.data.example import Example
from nocrek.data.shards import Split
from nocrek.data.texts import embed_captions
from nocrek.training.objectives.packing import generators
from nocrek.vision.extractors import Extractor

_MAX_PHOTOS = 4096
_NEIGHBOURS = 100
_RIDGES = (0.03, 0.1, 0.3, 1, 3, 10, 30)


@dataclass(frozen=True)
class RegionMap:
    text_mean: Tensor
    """(width,)"""
    region_mean: Tensor
    """(regions, width)"""
    matrix: Tensor
    """(width, regions * width)"""
    texts: Tensor
    """(photos, width): the real photos' captions, as centred unit vectors."""
    residuals: Tensor
    """(photos, regions, width) in fp16: what the map misses of each real photo when it is fitted without that one."""

    @classmethod
    def fit(cls, texts: Tensor, regions: Tensor) -> "RegionMap":
        """Fit to real photos: the embeddings of their captions (photos, width), and their regions."""
        text_mean, region_mean = texts.float().mean(0), regions.float().mean(0)
        x, y = texts.float() - text_mean, regions.float() - region_mean
        # Texts and photos share a space, so the map is drawn towards a multiple of the identity, not towards zero.
        gains = torch.einsum("pw,prw->r", x, y) / x.square().sum().clamp(min=1e-9)
        y = (y - gains[:, None] * x[:, None]).flatten(1)
        u, s, vt = torch.linalg.svd(x, full_matrices=False)
        projected, width = u.T @ y, x.shape[1]

        def left_out(ridge: float, columns: slice) -> Tensor:
            kept = u * (s**2 / (s**2 + ridge))
            leverage = (kept * u).sum(1, keepdim=True) + 1 / len(x)
            return (y[:, columns] - kept @ projected[:, columns]) / (1 - leverage).clamp(min=1e-3)

        ridge = min(_RIDGES, key=lambda ridge: float(left_out(ridge, slice(width)).square().sum()))
        matrix = vt.T * (s / (s**2 + ridge)) @ projected + torch.kron(gains[None], torch.eye(width))
        residuals = left_out(ridge, slice(None)).view_as(regions).half()
        return cls(text_mean, region_mean, matrix, normalize(x, dim=-1), residuals)

    def __call__(self, examples: Sequence[Example], seed: Sequence[int]) -> list[Example]:
        """Give examples of a text split regions. Each one's noise follows from `seed` and its id."""
        x = torch.stack([example.regions[0] for example in examples]).float() - self.text_mean
        nearest = (x @ self.texts.T).topk(min(_NEIGHBOURS, len(self.texts))).indices
        rngs = generators(examples, (*seed, 1))  # Other numbers than those that the step draws with this seed.
        drawn = torch.stack([photos[rng.integers(len(photos))] for photos, rng in zip(nearest, rngs, strict=True)])
        likely = (x @ self.matrix).view(len(x), *self.region_mean.shape) + self.region_mean
        regions = normalize(likely + self.residuals[drawn], dim=-1).half()
        return [replace(example, regions=made_up) for example, made_up in zip(examples, regions, strict=True)]


def fit_region_map(texts: Split, train: Split, extractor: Extractor, seed: int) -> RegionMap:
    """Fit to a sample of the train split. Its photos get as many captions as the texts' groups tend to have."""
    count = median_high(len(example.captions) for example in next(texts.shards()))
    sample = list(compress(train.examples(), np.random.default_rng(seed).permutation(len(train)) < _MAX_PHOTOS))
    vectors = embed_captions(extractor, [example.captions[:count] for example in sample])
    return RegionMap.fit(vectors, torch.stack([example.regions for example in sample]))
