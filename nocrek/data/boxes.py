"""The features of annotated boxes, from the regions that a split already holds."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from nocrek.data.example import Example
from nocrek.vision.regions import appearance, corners_of, overlaps
from nocrek.vision.spec import ExtractorSpec

_LEAST_OVERLAP = 0.4


def box_features(examples: Iterable[Example], spec: ExtractorSpec) -> Iterator[tuple[str, Tensor]]:
    """Each box's class, with the feature of the region that fits it best. Boxes that none fits are left out."""
    for example in examples:
        if example.boxes:
            fits, regions = overlaps(torch.tensor(example.boxes), corners_of(example.regions, spec)).max(1)
            for tag, fit, region in zip(example.tags, fits.tolist(), regions.tolist(), strict=True):
                if fit >= _LEAST_OVERLAP:
                    yield tag, appearance(example.regions[region], spec).float()


def drawn_features(
    examples: Iterable[Example], spec: ExtractorSpec, most: int, seed: int = 0
) -> dict[str, list[Tensor]]:
    """For each class, up to `most` of its boxes' features, drawn evenly in one pass."""
    generator = torch.Generator().manual_seed(seed)
    drawn: dict[str, list[tuple[float, Tensor]]] = {}
    for tag, feature in box_features(examples, spec):
        kept = drawn.setdefault(tag, [])
        kept.append((float(torch.rand((), generator=generator)), feature))
        kept[:] = sorted(kept, key=lambda pair: pair[0])[:most]
    return {tag: [feature for _, feature in kept] for tag, kept in sorted(drawn.items())}


def tags_by_size(example: Example) -> list[str]:
    """The annotated objects, the largest first."""
    areas = [(x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in example.boxes] or [0.0] * len(example.tags)
    return [tag for _, tag in sorted(zip(areas, example.tags, strict=True), key=lambda pair: -pair[0])]
