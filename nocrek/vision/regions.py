"""A detector's boxes as the fixed number of regions that models read."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from nocrek.vision.spec import BOX_VALUES, ROIS, ExtractorSpec

SAME_BOX = 0.5  # The IoU from which two boxes are of one thing.
_INSIDE = 0.7  # The share of a box that must lie in another for it to be a part of that.


class Scenes(NamedTuple):
    regions: Tensor
    """(photos, regions, width) in fp16, exactly as shards hold them."""
    detected: list[list[str]]
    """The class of each detected object, surest first."""


def as_regions(features: Tensor, corners: Tensor) -> Tensor:
    """The first 50 boxes, filled up with rows of zeros, which models mask."""
    corners = corners.clamp(0, 1)
    rows = torch.cat([features, corners, corners[:, 2:] - corners[:, :2]], 1)[:ROIS]
    return torch.nn.functional.pad(rows, (0, 0, 0, ROIS - len(rows))).half()


def appearance(regions: Tensor, spec: ExtractorSpec) -> Tensor:
    """Drop the box values from regions (..., width), if they have any."""
    return regions[..., :-BOX_VALUES] if spec.has_boxes else regions


def whole_photo(regions: Tensor, spec: ExtractorSpec) -> Tensor:
    """Reduce regions (..., regions, width) to one vector for each photo: a grid's first, or the mean of the boxes."""
    if spec.grids:
        return appearance(regions[..., 0, :], spec)
    return appearance(regions, spec).sum(-2) / regions.any(-1).sum(-1, keepdim=True).clamp(min=1)


def corners_of(regions: Tensor, spec: ExtractorSpec) -> Tensor:
    """Return the corners (regions, 4) of one photo's regions, as fractions of the photo."""
    if spec.has_boxes:
        return regions[:, -BOX_VALUES:-2].float()
    cells = [(x / n, y / n, (x + 1) / n, (y + 1) / n) for n in spec.grids for y in range(n) for x in range(n)]
    return torch.tensor(cells)


def overlaps(first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union (n, m) of corners (n, 4) and (m, 4)."""
    first = first[:, None]
    shared = (first[..., 2:].minimum(second[:, 2:]) - first[..., :2].maximum(second[:, :2])).clamp(min=0).prod(-1)
    areas = [(boxes[..., 2:] - boxes[..., :2]).prod(-1) for boxes in (first, second)]
    return shared / (areas[0] + areas[1] - shared).clamp(min=1e-9)


def nested(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether most of one box lies in the other, so that they may be a part and the whole of one thing."""
    boxes = torch.tensor([first, second])
    shared = (boxes[:, 2:].amin(0) - boxes[:, :2].amax(0)).clamp(min=0).prod()
    return bool(shared > _INSIDE * (boxes[:, 2:] - boxes[:, :2]).prod(1).min())
