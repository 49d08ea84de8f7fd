"""Compares the print on two crops, such as two cartons of one brand, which a single vector can't tell apart.

Keypoints (RootSIFT) and a homography lay one crop over the other. Twins share a layout, so that works for them too.
What tells them apart is whether the colours then agree place by place.
OpenCV is slow to import, so each function imports it only when a print is needed.
"""

from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

_KEYPOINTS = 500
_CONTRAST = 0.02  # Half of SIFT's default, since shelves are dim and photos of them are blurred.
_RATIO = 0.85  # Lowe's ratio test.
_SIDE = 64  # Crops are laid over each other at this size.
_TOLERANCE = 1.6  # pixels of that size
_LEAST_INLIERS = 8
_LEAST_OVERLAP = 0.15
_BRIGHTNESS = 0.05  # It counts for little beside colour, but it is all that black and white print has.
_CORE = np.zeros((_SIDE, _SIDE), bool)  # The margins of a box are mostly background.
_CORE[5:-5, 10:-10] = True


class Print(NamedTuple):
    points: np.ndarray
    """(n, 2), in the thumbnail's pixels."""
    descriptors: Tensor
    """(n, 128), of unit length."""
    thumbnail: np.ndarray

    @classmethod
    def of(cls, crop: Image.Image) -> "Print":
        import cv2

        sift = cv2.SIFT.create(_KEYPOINTS, contrastThreshold=_CONTRAST)
        keypoints, found = sift.detectAndCompute(np.asarray(crop.convert("L")), None)
        points = np.array([keypoint.pt for keypoint in keypoints]).reshape(-1, 2) / crop.size * _SIDE
        descriptors = np.sqrt(found / found.sum(1, keepdims=True).clip(1)) if keypoints else np.zeros((0, 128))
        thumbnail = np.asarray(crop.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC), np.float32)
        return cls(points.astype(np.float32), torch.from_numpy(descriptors), thumbnail)


def _homography(example: Print, seen: Print) -> np.ndarray | None:
    """Find the map from the seen crop to the example, if enough keypoints agree on one."""
    import cv2

    if min(len(example.points), len(seen.points)) < _LEAST_INLIERS:
        return None
    cosines, nearest = (seen.descriptors @ example.descriptors.T).topk(2)
    if (clear := (1 - cosines[:, 0] < _RATIO**2 * (1 - cosines[:, 1])).numpy()).sum() < _LEAST_INLIERS:
        return None
    sources, targets = seen.points[clear], example.points[nearest[:, 0].numpy()[clear]]
    matrix, inliers = cv2.findHomography(sources, targets, cv2.USAC_FAST, _TOLERANCE, maxIters=1000)
    if matrix is None:
        return None
    # Many keypoints in one place can agree on a map that is nonsense.
    places = (len(np.unique(points[inliers[:, 0] > 0].round(), axis=0)) for points in (sources, targets))
    return matrix if min(places) >= _LEAST_INLIERS else None


def _colours(image: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """List the shown pixels' colours, free of the light's own colour, as one centred vector of unit length."""
    import cv2

    pixels = cv2.GaussianBlur(image, (0, 0), 1)[shown]
    pixels = pixels / pixels.mean(0).clip(1) + 0.15  # The offset keeps the noise of dark pixels from counting.
    sums = pixels.sum(1, keepdims=True)
    values = np.concatenate([pixels / sums, _BRIGHTNESS * sums / 3], 1)
    centred: np.ndarray = (values - values.mean(0)).ravel()
    return centred / max(float(np.square(centred).sum()) ** 0.5, 1e-6)


def print_agreement(example: Print, seen: Print) -> float | None:
    """Return the correlation of the two crops' colours once they are aligned, or None if they can't be."""
    import cv2

    if (matrix := _homography(example, seen)) is None:
        return None
    shown = _CORE & (cv2.warpPerspective(np.ones((_SIDE, _SIDE), np.float32), matrix, (_SIDE, _SIDE)) > 0.99)
    if shown.mean() < _LEAST_OVERLAP:
        return None
    aligned = cv2.warpPerspective(seen.thumbnail, matrix, (_SIDE, _SIDE), borderMode=cv2.BORDER_REPLICATE)
    return float((_colours(example.thumbnail, shown) * _colours(aligned, shown)).sum())
