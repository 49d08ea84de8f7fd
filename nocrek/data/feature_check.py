"""Notices imported features that come from another detector than those of training, under the same name."""

from contextlib import suppress
from itertools import islice

import torch
from torch import Tensor

from nocrek.data.shards import Split
from nocrek.errors import NocrekError
from nocrek.vision.regions import appearance

_SAMPLED_PHOTOS = 64
_SCALE_RATIO = 3.0
_SHARE_GAP = 0.25
_STEADY, _UNRELATED = 0.8, 0.3  # correlations
_ADVICE = "They seem to come from another detector; prepare each detector's features with its own --feature-name"


def unlike_features(split: Split, train: Split) -> str | None:
    """Return a warning if two splits of imported features plainly differ in scale, sign or pattern."""
    if split.manifest.extractor.kind != "imported" or split.manifest.extractor != train.manifest.extractor:
        return None
    samples = _sample(split), _sample(train)
    regions = [torch.cat(photos) for photos in samples]
    sizes = [float(values.square().mean().sqrt()) for values in regions]
    negative = [float((values < 0).float().mean()) for values in regions]
    if max(sizes) > _SCALE_RATIO * min(sizes):
        cause = "their values are about {:.2g} in size, against {:.2g}".format(*sizes)
    elif abs(negative[0] - negative[1]) > _SHARE_GAP:
        cause = "{:.0%} of their values are negative, against {:.0%}".format(*negative)
    elif all(map(_has_pattern, samples)) and _correlation(*(values.mean(0) for values in regions)) < _UNRELATED:
        cause = "other channels are active"
    else:
        return None
    return f"the features in {split.folder} are unlike those in {train.folder}: {cause}. {_ADVICE}"


def unlike_training(split: Split) -> str | None:
    """Compare a split with the split "train" beside it, if there is one."""
    with suppress(NocrekError):  # Scoring a split needs no other.
        return unlike_features(split, Split.open(split.folder.parent, "train"))
    return None


def unlike_model(split: Split, photo_mean: Tensor) -> str | None:
    """Compare imported features with the mean (width,) of those that a model was trained on."""
    if split.manifest.extractor.kind != "imported":
        return None
    photos = _sample(split)
    regions = torch.cat(photos)
    mean, trained = regions.mean(0), photo_mean.float().cpu()
    if mean.shape != trained.shape:
        return None
    # A mean is never larger than the values, but may be far smaller where their signs cancel.
    too_small = trained.norm() > _SCALE_RATIO * regions.norm(dim=1).mean()
    too_large = bool((regions >= 0).all()) and mean.norm() > _SCALE_RATIO * trained.norm()
    unrelated = _has_pattern(photos) and _correlation(mean, trained) < _UNRELATED
    if too_small or too_large or unrelated:
        return f"the features in {split.folder} are unlike those of the split that the model was trained on. {_ADVICE}"
    return None


def _sample(split: Split) -> list[Tensor]:
    """The first photos' regions (boxes, width), without padding and positions."""
    examples, spec = islice(split.examples(), _SAMPLED_PHOTOS), split.manifest.extractor
    return [appearance(photo.regions[photo.regions.any(-1)], spec).float() for photo in examples]


def _has_pattern(photos: list[Tensor]) -> bool:
    """Whether two halves of the photos agree on which channels are high, so that the pattern is the detector's."""
    return len(photos) >= 16 and _correlation(*(torch.cat(photos[n::2]).mean(0) for n in (0, 1))) > _STEADY


def _correlation(first: Tensor, second: Tensor) -> float:
    return float(torch.corrcoef(torch.stack([first, second]))[0, 1])
