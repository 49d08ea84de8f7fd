"""Proposes boxes in a photo and describes their crops. Examples go the same way, so their background isn't learned."""

from collections.abc import Callable, Collection, Sequence
from functools import cache

import torch
from PIL.Image import Image
from torch import Tensor

from nocrek.knowledge.entry import digest
from nocrek.language.word_lists import MASS_NOUNS
from nocrek.recognition.appearance import Individual
from nocrek.recognition.config import CONFIG
from nocrek.recognition.views import ExampleViews, View, blur_of, colour_histogram, small_picture
from nocrek.vision.extractors import Extractor
from nocrek.vision.networks import CROP_SIDE, DETECTOR_SIDE, Networks, Objects, squashed
from nocrek.vision.photo import Box, Photo
from nocrek.vision.regions import SAME_BOX, overlaps

VERSION = "look-2"
"""In the keys of all that is cached from here. Raise it with any change to the results."""

_shared_networks = cache(Networks)  # They take a gigabyte, so a process's pipelines share them.


def _distinct(boxes: Tensor, scores: Tensor, most: int) -> list[int]:
    """Suppress the boxes that overlap a better one. Returns the places of the rest with a finite score, best first."""
    kept: list[int] = []
    scores = scores.clone()
    while len(kept) < most and scores.max().isfinite():
        kept.append(best := int(scores.argmax()))
        scores[overlaps(boxes[best, None], boxes)[0] >= SAME_BOX] = scores[best] = -torch.inf
    return kept


def as_box(corners: Tensor) -> Box:
    left, top, right, bottom = corners.tolist()
    return left, top, right, bottom


def _kept(photo: Photo, key: str, compute: Callable[[], Tensor]) -> Tensor:
    if (key := f"{VERSION}/{key}") not in photo.looks:
        photo.looks[key] = compute()
    return photo.looks[key]


class SecondLook:
    """What it computes of a photo stays in `photo.looks`, so the same question needs no pixels again."""

    def __init__(self, extractor: Extractor, device: torch.device, precision: str) -> None:
        self._extractor = extractor
        self._networks = _shared_networks(device, device.type == "cpu" and precision in ("auto", "int8"))

    def _objects(self, photo: Photo) -> Objects:
        return self._networks.objects(squashed(photo.crop(), DETECTOR_SIDE))

    def view(self, photo: Photo, box: Box, encoders: Collection[str] = ("siglip", "dino")) -> View:
        def part(name: str, describe: Callable[[Image], Tensor]) -> Tensor:
            return _kept(photo, f"{box}/{name}", lambda: describe(photo.crop(box)))

        def by_siglip(crop: Image) -> Tensor:
            return self._extractor.scenes([crop]).regions[0].float().mean(0).half()

        def by_dino(crop: Image) -> Tensor:
            return self._networks.token(squashed(crop, CROP_SIDE))

        return View(
            part("siglip", by_siglip) if "siglip" in encoders else torch.empty(0),
            part("dino", by_dino) if "dino" in encoders else torch.empty(0),
            part("colours", colour_histogram),
            part("picture", small_picture),
            part("blur", blur_of),
        )

    def example(self, photo: Photo, kind: str) -> ExampleViews:
        """Describe the boxes of an example photo that may hold a thing of this kind."""
        # Asked for "juice", the detector finds the picture of a glass on the carton.
        query = self._networks.query(f"{kind} package" if kind.lower().rpartition(" ")[2] in MASS_NOUNS else kind)
        objects = self._objects(photo)
        areas = (objects.boxes[:, 2:] - objects.boxes[:, :2]).prod(1).clamp(min=1e-4)
        scores = objects.logits(query[None])[:, 0] + CONFIG.size_weight * areas.log()
        scores -= scores.max()
        places = _distinct(
            objects.boxes, scores.masked_fill(scores < -CONFIG.example_margin, -torch.inf), CONFIG.most_example_boxes
        )
        views = tuple(self.view(photo, as_box(objects.boxes[place])) for place in places)
        return ExampleViews(views, scores[places], objects.embeddings[places], query)

    def proposals(self, photo: Photo, sought: Sequence[Individual]) -> list[Box]:
        """List the boxes that may hold any of these things, the most promising first."""
        queries, embeddings, colours = map(torch.stack, zip(*(thing.hints for thing in sought), strict=True))

        def propose() -> Tensor:
            objects = self._objects(photo)
            likeness = objects.embeddings @ embeddings.T  # (objects, sought)
            scores = objects.logits(queries) + CONFIG.likeness_weight * likeness
            best = scores.amax(0)
            least = (best - CONFIG.margin).clamp(min=CONFIG.least_score)
            # Half of each thing's best score is taken off, since some kinds score higher than others in any photo.
            scores = (scores - best / 2).masked_fill(scores < least, -torch.inf)
            if not (places := _distinct(objects.boxes, scores.amax(1), CONFIG.most_boxes)):
                return torch.empty(0, 4)
            # On a shelf, all boxes score alike. Their colours are a cheap hint.
            seen = torch.stack([colour_histogram(photo.crop(as_box(objects.boxes[place]))) for place in places])
            promise = (scores[places] + CONFIG.likeness_weight * seen.float() @ colours.T).amax(1)
            return objects.boxes[places][promise.argsort(descending=True, stable=True)]

        return list(map(as_box, _kept(photo, digest(torch.cat([queries, embeddings]).numpy().tobytes()), propose)))
