"""What one entry looks like, learned from its own example photos and counter-examples with no training run."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from nocrek.recognition.whitening import Whitening

# The threshold is a line in the examples' agreement: (base, slope). A class must let in members that were not shown.
_PARTICULAR_LINE, _CLASS_LINE = (0.15, 0.68), (0.27, 0.22)
_AGREEMENT_RANGE = (0.35, 0.78)  # A burst of near copies must not ask for another copy.
_ONE_PHOTO_AGREEMENT = 0.5
_LEAST_ROOM = 0.1  # Counter-examples leave the threshold this far below the agreement.
_SAMPLED_REGIONS = 5  # The whole photo and its quarters.
_MOST_SAMPLED_PHOTOS = 16
_RIDGE = 0.025


def ridge_weights(classes: Sequence[Tensor]) -> Tensor:
    """Fit a ridge classifier to each class's samples (n, width). Returns (width, classes). All classes weigh alike."""
    samples, sizes = torch.cat(list(classes)).float(), torch.tensor([len(own) for own in classes])
    targets = torch.eye(len(classes)).repeat_interleave(sizes, 0)
    penalties = _RIDGE * sizes.repeat_interleave(sizes)
    weights: Tensor = samples.T @ torch.linalg.solve(samples @ samples.T + penalties.diag(), targets)
    return weights


def _stacked(photos: Sequence[Tensor]) -> Tensor:
    """Stack photos (regions, width). One with fewer regions than the others repeats its own."""
    most = max(map(len, photos))
    return torch.stack([photo[torch.arange(most) % len(photo)] for photo in photos]).float()


def _shared_regions(cells: Tensor) -> Tensor:
    """In each of the photos (n, regions, width), find the region that agrees best with the other photos."""
    best = torch.einsum("aiw,bjw->aibj", cells, cells).amax(3)
    return (best * (1 - torch.eye(len(cells)))[:, None]).sum(2).argmax(1)


def _samples(cells: Tensor, points: Tensor) -> Tensor:
    """Choose the vectors that stand for photos in a ridge classifier. Of many photos, one each is enough."""
    regions = _SAMPLED_REGIONS if len(cells) <= _MOST_SAMPLED_PHOTOS else 0
    return torch.cat([points, cells[:, :regions].flatten(0, 1)])


@dataclass(frozen=True, eq=False)
class Appearance:
    views: Tensor
    """(photos, width): the thing in each example, as the encoder gives it. The other vectors are whitened."""
    key: Tensor
    """(width,): the mean of the views."""
    agreement: float
    """The median cosine of an example with the key of the other examples."""
    closest_stranger: float
    """The highest cosine of a counter-example with the key."""
    samples: Tensor
    """(n, width): what tells it from its rivals."""
    contrast: Tensor | None
    """(width,): positive on the examples, and negative on the counter-examples. None if there are none."""
    nouns: tuple[str, ...] = ()
    """The common nouns that describe the examples, the best first."""
    particular: bool = True
    """Whether the entry means this very thing or product, and not a class."""

    @property
    def threshold(self) -> float:
        """The cosine with the key at which a region is as likely to show this entry as not."""
        base, slope = _PARTICULAR_LINE if self.particular else _CLASS_LINE
        return max(base + slope * self.agreement, min(self.closest_stranger, self.agreement - _LEAST_ROOM))

    @classmethod
    def learn(cls, photos: Sequence[Tensor], others: Sequence[Tensor], whiten: Whitening) -> "Appearance":
        """Learn from the regions (regions, width) of each example and of each counter-example."""
        regions, each = _stacked(photos), torch.arange(len(photos))
        cells = whiten(regions)
        # The shared region drops most of the background. The whole photo keeps the shape of the thing.
        views = (regions[:, 0] + regions[each, _shared_regions(cells)]) / 2
        points = whiten(views)
        key, samples = normalize(points.sum(0), dim=0), _samples(cells, points)
        agreement = _ONE_PHOTO_AGREEMENT
        if len(photos) > 1:
            left_out = torch.linalg.vecdot(cells, keys_without_each(points)[:, None]).amax(1)
            agreement = float(left_out.quantile(0.5).clamp(*_AGREEMENT_RANGE))
        closest, contrast = torch.zeros(1), None
        if others:
            strangers = whiten(_stacked(others))
            closest, where = (strangers @ key).max(1)
            weights = ridge_weights([samples, _samples(strangers, strangers[torch.arange(len(others)), where])])
            contrast = weights[:, 0] - weights[:, 1]
        return cls(normalize(views, dim=-1).half(), key, agreement, float(closest.max()), samples.half(), contrast)


def keys_without_each(points: Tensor) -> Tensor:
    """For each of the whitened views (photos, width), make the key of the other photos."""
    return normalize(points.sum(0) - points, dim=-1)
