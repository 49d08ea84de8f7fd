"""A photo on its way to a caption: its regions from the first pass, and its pixels for a closer look."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from PIL.Image import Image

    from nocrek.vision.extractors import Extractor

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as shares of the upright photo."""
WHOLE: Box = (0.0, 0.0, 1.0, 1.0)
MOST_DECODERS = 4  # This bounds the memory that huge photos take.
_decoding = threading.Semaphore(MOST_DECODERS)


@dataclass(eq=False)
class Photo:
    """Features from shards have regions alone. A photo that was just opened has no regions until the first pass."""

    regions: Tensor = field(default_factory=lambda: torch.empty(0))
    """(regions, width) in fp16, as shards hold them."""
    tags: Sequence[str] = ()
    """The class of each object that the extractor detected, the surest first."""
    load: "Callable[[], Image] | None" = None
    """Decodes the photo again. A batch of full-size photos would not fit in memory, so they are not kept."""
    reduced: "Image | None" = None
    """The photo at the size that the extractor reads, until the first pass has run."""
    looks: dict[str, Tensor] = field(default_factory=dict)
    """What recognition has computed from the pixels, by its own keys. With these, a later run needs no pixels."""
    sha256: str = ""
    """The digest of the photo's file, if it is known."""
    _pixels: "Image | None" = field(default=None, init=False, repr=False)

    @classmethod
    def open(cls, load: "Callable[[], Image]", extractor: "Extractor") -> "Photo":
        """Decode a photo for the first pass. Raises NocrekError if it can't be read."""
        return cls(load=load, reduced=extractor.reduce(load()))

    def crop(self, box: Box = WHOLE) -> "Image":
        """Cut a box from the full-size photo, which then stays in memory until `release`."""
        assert self.load, "features from shards have no pixels"
        with _decoding:
            self._pixels = pixels = self._pixels or self.load()
        left, top, right, bottom = (share * side for share, side in zip(box, 2 * pixels.size, strict=True))
        left, top = min(int(left), pixels.width - 1), min(int(top), pixels.height - 1)
        return pixels.crop((left, top, max(math.ceil(right), left + 1), max(math.ceil(bottom), top + 1)))

    def release(self) -> None:
        self._pixels = None


def first_pass(photos: Sequence[Photo], extractor: "Extractor") -> None:
    """Give regions and tags to the photos that have none yet, in one batch."""
    if waiting := {photo: photo.reduced for photo in photos if photo.reduced}:
        for photo, regions, tags in zip(waiting, *extractor.scenes(list(waiting.values())), strict=True):
            photo.regions, photo.tags, photo.reduced = regions, tags, None
