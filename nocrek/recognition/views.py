"""A view: what recognition keeps of one box of a photo."""

import io
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import safetensors.torch
import torch
from PIL import Image
from torch import Tensor

from nocrek.recognition.prints import Print
from nocrek.vision.networks import CROP_SIDE

_PICTURE_SIDE = 320
_MOST_BLUR = 2
_HISTOGRAM_SIDE = 32
# The histogram's bins in OpenCV's Lab, and their widths. Lightness changes most with the light, so it counts least.
_BINS = torch.cartesian_prod(torch.linspace(20, 235, 4), torch.linspace(88, 188, 9), torch.linspace(78, 208, 11))
_BIN_WIDTHS = torch.tensor([50.0, 8.0, 8.0])
_FALLOFF = torch.exp(-((torch.linspace(-1, 1, _HISTOGRAM_SIDE) / 0.45) ** 2) / 2)  # The corners are background.


@dataclass(frozen=True, eq=False)
class View:
    siglip: Tensor
    """(width,): the mean of the crop's regions. Empty if only a few animals are looked for."""
    dino: Tensor
    """(width,): DINOv2's class token. Empty if no animal is looked for."""
    colours: Tensor
    """From `colour_histogram`."""
    picture: Tensor
    """The bytes of a small JPEG, which is a fifth of the size of its keypoints."""
    blur: Tensor
    """From `blur_of`."""


@dataclass(frozen=True, eq=False)
class ExampleViews:
    """The boxes of an example photo that may hold the thing, the likeliest first."""

    views: tuple[View, ...]
    priors: Tensor
    """(views,): the detector's score of each, less that of the first."""
    embeddings: Tensor
    """(views, width): the detector's embedding of each."""
    query: Tensor
    """(width,): its embedding of the kind."""

    def to_bytes(self) -> bytes:
        views = {f"{name}{n}": value for n, view in enumerate(self.views) for name, value in vars(view).items()}
        return safetensors.torch.save(
            views | {"priors": self.priors, "embeddings": self.embeddings, "query": self.query}
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> "ExampleViews":
        found = safetensors.torch.load(data)
        views = (View(*(found[f"{name}{n}"] for name in View.__annotations__)) for n in range(len(found["priors"])))
        return cls(tuple(views), found["priors"], found["embeddings"], found["query"])


def colour_histogram(crop: Image.Image) -> Tensor:
    """Return the square roots of a soft histogram, so that the cosine of two is their Bhattacharyya coefficient."""
    import cv2  # Here, so that a caption with nothing taught does not wait for it.

    lab = cv2.cvtColor(np.asarray(crop.resize((_HISTOGRAM_SIDE, _HISTOGRAM_SIDE))), cv2.COLOR_RGB2LAB)
    distances = torch.cdist(torch.from_numpy(lab).flatten(0, 1) / _BIN_WIDTHS, _BINS / _BIN_WIDTHS)
    counts = _FALLOFF.outer(_FALLOFF).flatten() @ (-distances.square() / 2).softmax(1)
    return (counts / counts.sum()).sqrt().half()


def blur_of(crop: Image.Image) -> Tensor:
    """Count how often the crop's side must be doubled to reach the encoders' input."""
    return torch.tensor(CROP_SIDE / (crop.width * crop.height) ** 0.5).log2().clamp(0, _MOST_BLUR)


def small_picture(crop: Image.Image) -> Tensor:
    size = (max(1, round(side * _PICTURE_SIDE / max(crop.size))) for side in crop.size)
    picture = crop.resize((next(size), next(size)), Image.Resampling.BICUBIC)
    picture.info.clear()
    picture.save(data := io.BytesIO(), "JPEG", quality=90)
    return torch.frombuffer(bytearray(data.getvalue()), dtype=torch.uint8)


@lru_cache(maxsize=256)
def print_of(view: View) -> Print:
    return Print.of(Image.open(io.BytesIO(view.picture.numpy().tobytes())))
